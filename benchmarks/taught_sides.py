"""Do spatial words work on the classes that a model was taught?

    python -m benchmarks.taught_sides DATA --model DETECTOR [--split val]

Each class in a photo is asked for as "the left fish", and so on for the other three sides, where
one instance is clearly the outermost. A class's only instance is right for every side.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from paml import Grounder, ReadOptions
from paml.core.errors import run_command
from paml.data.held_out import load_test_split
from paml.grounding.evaluation.overlap import HIT, box_ious

SIDES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}  # an axis and a sign
MIN_GAP = 0.1  # of the photo, between the outermost centre and the next


def outermost(boxes: np.ndarray, size: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / size
    for side, (axis, sign) in SIDES.items():
        places = sign * centres[:, axis]
        if (places <= places.min() + MIN_GAP).sum() == 1:
            yield side, boxes[places.argmin()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    ground = Grounder.load(args.model, "cpu")
    corpus = load_test_split(args.data, args.split, ReadOptions(skip_bad_rows=True))
    instances = defaultdict(list)
    hits: dict[str, list[bool]] = defaultdict(list)
    for row in corpus.rows.to_list():
        if row["box"]:
            instances[row["image"], row["width"], row["height"], row["phrase"]].append(row["box"])
    for (path, *size, name), boxes in tqdm(instances.items(), leave=False, mininterval=5):
        if targets := dict(outermost(np.array(boxes), np.array(size))):
            phrases = [f"the {side} {name}" for side in targets]
            found = [row["box"] for row in ground(path, phrases, 0, split_lists=False)]
            ious = box_ious(np.array(found), np.stack([*targets.values()]), np.array([size]))
            hits["one instance" if len(boxes) == 1 else "several instances"] += list(ious > HIT)
    for group, own in hits.items():
        print(f"Acc@0.5 with {group}: {100 * np.mean(own):.1f}, on {len(own)} phrases")


if __name__ == "__main__":
    sys.exit(run_command(main))
