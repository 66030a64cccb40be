"""What a user gets with no flag, beside the best guesses that the other benchmarks score.

python -m benchmarks.no_flag --label DETECTION_DATA --resave FLICKR [--model MODEL]
"""

import argparse
import io
import random
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np

from benchmarks.behaviour import by_photo
from paml import Grounder, ReadOptions
from paml.core.english import BASIC_COLOURS
from paml.core.errors import run_command
from paml.core.progress import progress
from paml.data.held_out import load_test_split
from paml.grounding.evaluation.detection import Detections, load_detection_truth
from paml.processing.photos import load_photo

CLASSES, PHOTOS, ABSENT = 10, 60, 3
WORDINGS = "{name}", "the {colour} {name}", "{colour} {name}", "the {name} next to the {other}"
QUALITY, MOVE = 95, 0.1


def report_labels(ground: Grounder, data: str) -> None:
    """The boxes that `paml label` writes for the commonest classes."""
    truth = load_detection_truth(data, None, ReadOptions())
    names = [name for name, _ in Counter(box[1] for box in truth.boxes).most_common(CLASSES)]
    boxes, crowds = ([b for b in own if b[1] in names] for own in (truth.boxes, truth.crowds))
    truth = replace(truth, classes=names, boxes=boxes, crowds=crowds)
    found = [
        (path, *row.values())
        for path in progress(truth.photos, "Labelling", "photos")
        for row in ground(path, names, all_instances=True)
    ]
    result = Detections(truth, found, threshold=0).result
    print(
        f"{truth.describe()}: F1 {result.f1}, precision {result.precision}, recall {result.recall}"
    )


def report_absent(ground: Grounder, data: str) -> None:
    """Each photo is asked for classes that it lacks, in each of `WORDINGS`."""
    truth, rng = load_detection_truth(data, None, ReadOptions()), random.Random(0)
    boxed: dict[str, list[bool]] = {wording: [] for wording in WORDINGS}
    for path in progress(truth.photos, "Asking for absent classes", "photos"):
        present = sorted({name for own, name, _ in truth.boxes + truth.crowds if own == path})
        photo = ground.encode(path)
        for name in rng.sample([name for name in truth.classes if name not in present], ABSENT):
            words = {"name": name, "colour": rng.choice(sorted(BASIC_COLOURS))}
            words["other"] = rng.choice(present or ["person"])
            phrases = [wording.format(**words) for wording in WORDINGS]
            found = {row["phrase"] for row in ground(photo, phrases, split_lists=False)}
            for wording, phrase in zip(WORDINGS, phrases, strict=True):
                boxed[wording].append(phrase in found)
    for wording, own in boxed.items():
        print(f"{wording!r}, of an absent class: {np.mean(own):.1%} of {len(own)} get a box")


def report_resaved(ground: Grounder, data: str) -> None:
    photos, moves = by_photo(load_test_split(data, None, ReadOptions()).rows.to_list()), []
    for path, rows in progress([*islice(photos.items(), PHOTOS)], "Saving again", "photos"):
        phrases = list(dict.fromkeys(row["phrase"] for row in rows))
        load_photo(path).save(copy := io.BytesIO(), "JPEG", quality=QUALITY)
        both = [ground(each, phrases, 0, split_lists=False) for each in (path, copy.getvalue())]
        moves += [abs(a["score"] - b["score"]) for a, b in zip(*both, strict=True)]
    share = np.mean(np.array(moves) > MOVE)
    print(f"Saved again at quality {QUALITY}: {share:.1%} of {len(moves)} scores move by {MOVE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", metavar="DATA")
    parser.add_argument("--resave", metavar="DATA", help=f"its first {PHOTOS} photos are used")
    parser.add_argument("--model", help="default: base")
    args = parser.parse_args()
    ground = Grounder.load(args.model, "cpu")
    if args.label:
        report_labels(ground, args.label)
        report_absent(ground, args.label)
    if args.resave:
        report_resaved(ground, args.resave)


if __name__ == "__main__":
    sys.exit(run_command(main))
