"""What tiles win back: detection in photos that are joined four at a time.

    python -m benchmarks.joined_photos DETECTION_DATA [--model MODEL]

`paml evaluate --all` gives the metrics of the same photos alone.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from paml import Grounder
from paml.core.batching import batched
from paml.core.progress import progress
from paml.data import ReadOptions
from paml.grounding.evaluation.detection import Detections, DetectionTruth, load_detection_truth
from paml.processing.photos import load_photo


def join(truth: DetectionTruth, folder: Path) -> DetectionTruth:
    """Each photo lies in the top left corner of its quarter, at its own size."""
    moved: dict[str, tuple[str, list[int]]] = {}
    for number, paths in enumerate(batched(truth.photos, 4)):
        photos, joined = list(map(load_photo, paths)), str(folder / f"{number}.png")
        width, height = np.max([photo.size for photo in photos], 0).tolist()
        sheet = Image.new("RGB", (2 * width, 2 * height))
        for place, (path, photo) in enumerate(zip(paths, photos, strict=True)):
            sheet.paste(photo, corner := (place % 2 * width, place // 2 * height))
            moved[path] = joined, [*corner, *corner]
        sheet.save(joined, compress_level=1)
    boxes, crowds = (
        [(moved[path][0], name, np.add(box, moved[path][1]).tolist()) for path, name, box in rows]
        for rows in (truth.boxes, truth.crowds)
    )
    sheets = list(dict.fromkeys(joined for joined, _ in moved.values()))
    return replace(truth, photos=sheets, boxes=[*boxes], crowds=[*crowds])


def report(label: str, ground: Grounder, truth: DetectionTruth) -> None:
    found = [
        (path, *row.values())
        for path in progress(truth.photos, label, "photos")
        for row in ground(path, truth.classes, 0, all_instances=True, split_lists=False)
    ]
    result = Detections(truth, found).result
    print(f"{label}: AP {result.ap:.1f}, AP50 {result.ap50:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="base")
    args = parser.parse_args()
    truth = load_detection_truth(args.data, None, ReadOptions())
    whole = Grounder.load(args.model, "cpu", tiles=False)
    with tempfile.TemporaryDirectory() as folder:
        joined = join(truth, Path(folder))
        report("Joined, with tiles", Grounder(whole.backend, tiles=True), joined)
        report("Joined", whole, joined)


if __name__ == "__main__":
    main()
