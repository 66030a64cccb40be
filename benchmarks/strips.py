"""What tiles win back in a strip: the quarters of two ImageNet mosaics, eight in a row.

    python -m benchmarks.strips IMAGENET_MOSAICS [--model MODEL] [--strips N] [--draw FOLDER]

A class is found if its box, with no flag, has an IoU above 0.5. The next strip's are absent.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.language import paste_quarter
from paml import Grounder, load_corpus
from paml.apps.drawing import draw_found
from paml.core.batching import batched
from paml.core.pictures import save_picture
from paml.core.progress import progress
from paml.grounding.evaluation.overlap import HIT, best_iou
from paml.processing.phrases import Grounded

Strip = tuple[Image.Image, dict[str, np.ndarray]]  # with each class's box


def join(rows: list[dict[str, Any]]) -> Strip:
    side = rows[0]["height"] // 2
    strip, boxes = Image.new("RGB", (side * len(rows), side)), {}
    for place, row in enumerate(rows):
        boxes[row["phrase"]] = paste_quarter(strip, row, (place * side, 0))
    return strip, boxes


def report(
    label: str, ground: Callable[..., Grounded], strips: list[Strip], folder: Path | None
) -> None:
    hits, strays = [], []
    for number, (photo, boxes) in enumerate(progress(strips, label, "strips")):
        absent = [name for name in strips[(number + 1) % len(strips)][1] if name not in boxes]
        rows = ground(photo, [*boxes, *absent], split_lists=False)
        found = {row["phrase"]: row["box"] for row in rows}
        hits += [n in found and best_iou(found[n], boxes[n], photo.size) > HIT for n in boxes]
        strays += [name in found for name in absent]
        if folder:
            save_picture(draw_found(photo, rows), folder / f"{label} {number}.jpg")
    left_out = f"{strays.count(False)} of {len(strays)} absent left out"
    print(f"{label}: {np.mean(hits):.0%} of {len(hits)} found, {left_out}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="base")
    parser.add_argument("--strips", type=int, help="only the first so many")
    parser.add_argument("--draw", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    groups = [rows for rows in batched(load_corpus(args.data).rows.to_list(), 8) if len(rows) == 8]
    strips = list(map(join, groups[: args.strips]))
    if args.draw:
        args.draw.mkdir(parents=True, exist_ok=True)
    ground = Grounder.load(args.model, "cpu")
    report("By default", ground, strips, args.draw)
    report("Best guess", partial(ground, threshold=0), strips, args.draw)
    report("No tiles", Grounder(ground.backend, tiles=False), strips, args.draw)


if __name__ == "__main__":
    main()
