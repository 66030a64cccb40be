"""Do captions name a photo's main object, and what does that do to CIDEr? With naming off and on.

python -m benchmarks.naming --instances instances_val.json --captions captions_test.jsonl FLICKR
"""

import argparse
from collections import defaultdict
from pathlib import Path

import torch

from paml import Captioner, ReadOptions
from paml.captioning.metrics import CaptionScores, tidy
from paml.core.batching import batched
from paml.core.files import read_json, write_json_lines
from paml.data.held_out import load_test_split

MIN_AREA_SHARE = 0.25
LEFT_OUT = ("person", "dining table")
DOGS = {"dog", "dogs", "puppy", "puppies"}

Captions = dict[str, tuple[str, str]]  # by photo, with naming off and on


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
            found[str(instances.parent / "images" / photo["file_name"])] = name
    return found


@torch.no_grad()
def caption(captioner: Captioner, paths: list[str]) -> Captions:
    model, processor = captioner.model, captioner.processor
    assert model.detector is not None
    found: Captions = {}
    for batch in batched(paths, 8):
        tokens = model.detector.detect(processor(batch)["pixel_values"])
        off, on = (
            processor.batch_decode(model.generate(tokens=tokens, name_objects=switch))
            for switch in (False, True)
        )
        found |= zip(batch, zip(off, on, strict=True), strict=True)
    return found


def report_naming(objects: dict[str, str], captions: Captions) -> None:
    is_named = [
        [name.split()[-1] in tidy(each).split() for each in captions[path]]
        for path, name in objects.items()
    ]
    off, on = (100 * sum(column) / len(objects) for column in zip(*is_named, strict=True))
    print(f"| The main object is named, % | {len(objects)} | {off:.1f} | {on:.1f} |")


def report_cider(title: str, references: dict[str, list[str]], captions: Captions) -> None:
    cells = []
    for column in zip(*(captions[path] for path in references), strict=True):
        scores = CaptionScores(column, list(references.values()))
        low, high = scores.intervals()["cider"] or (0, 0)
        cells.append(f"{scores.ciders.mean():.1f} ({low:.1f}-{high:.1f})")
    print(f"| CIDEr, {title} | {len(references)} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--instances", type=Path, help="COCO's boxes, with the photos in images/ beside the file")
    add("--captions", nargs="+", default=[], metavar="DATA")
    add("--split", default="test")
    add("--model", help="default: the built-in captioner")
    add("--size", type=int, help="default: the captioner's own")
    add("--save-captions", type=Path, metavar="FILE")
    args = parser.parse_args()
    captioner = Captioner.load(args.model, "cpu", args.size)
    captions: Captions = {}
    print("| | Photos | Naming off | Naming on |\n|---|---|---|---|")
    if args.instances:
        objects = main_objects(args.instances)
        captions |= caption(captioner, list(objects))
        report_naming(objects, captions)
    for data in args.captions:
        corpus = load_test_split(data, args.split, ReadOptions(), captions=True)
        references = defaultdict(list)
        for path, text in zip(corpus.column("image"), corpus.column("caption"), strict=True):
            references[path].append(text)
        captions |= caption(captioner, list(references))
        report_cider(Path(data).name, references, captions)
        others = {
            path: own
            for path, own in references.items()
            if DOGS.isdisjoint(tidy(" ".join(own)).split())
        }
        report_cider("those whose references have no dog", others, captions)
    if args.save_captions:
        rows = ({"image": path, "off": off, "on": on} for path, (off, on) in captions.items())
        write_json_lines(args.save_captions, rows)


if __name__ == "__main__":
    main()
