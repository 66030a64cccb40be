"""Do captions name a photo's main object? It reads those that `paml evaluate` saved.

paml evaluate --model captioner --data instances_val.json --save-predictions captions.jsonl
python -m benchmarks.naming instances_val.json captions.jsonl
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from paml.captioning.hallucination import Mentions
from paml.core.files import read_json

MIN_AREA_SHARE = 0.25
LEFT_OUT = ("person", "dining table")


def main_objects(instances: Path) -> dict[str, str]:
    """Each photo's largest box's class, if it fills MIN_AREA_SHARE and is not LEFT_OUT."""
    coco, boxes = read_json(instances), defaultdict(list)
    classes = {each["id"]: each["name"] for each in coco["categories"]}
    for each in coco["annotations"]:
        *_, width, height = each["bbox"]
        boxes[each["image_id"]].append((width * height, classes[each["category_id"]]))
    found = {}
    for photo in coco["images"]:
        area, name = max(boxes[photo["id"]], default=(0, ""))
        if area >= MIN_AREA_SHARE * photo["width"] * photo["height"] and name not in LEFT_OUT:
            found[Path(photo["file_name"]).name] = name
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path, help="COCO's boxes")
    parser.add_argument("captions", type=Path)
    args = parser.parse_args()
    rows = map(json.loads, args.captions.read_text("utf-8").splitlines())
    captions = {Path(row["image"]).name: row["caption"] for row in rows}
    objects = main_objects(args.instances)
    named = sum(bool(Mentions([name])(captions[photo])) for photo, name in objects.items())
    print(f"The main object is named in {named / len(objects):.1%} of {len(objects)} photos.")


if __name__ == "__main__":
    main()
