"""Does a model's score mean what it says, and at which threshold is an object absent?

python -m benchmarks.behaviour FLICKR30K_ENTITIES [--split val] [--photos N]
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from tqdm import tqdm

from paml import Grounder
from paml.core.english import singular
from paml.core.errors import run_command
from paml.data import Corpus, load_corpus
from paml.grounding.evaluation.overlap import HIT, box_ious
from paml.grounding.expressions import generate
from paml.grounding.expressions.vocabulary import words_of

BINS = 10
# A second set of absent phrases, which owes nothing to the rule that makes the training rows.
OBJECTS = ("airplane", "banana", "boat", "bus", "cat", "dog", "giraffe", "guitar", "horse", "pizza")


def auroc(present: np.ndarray, absent: np.ndarray) -> float:
    """The chance that a present phrase outscores an absent one. A tie counts half."""
    ordered = np.sort(absent)
    below = np.searchsorted(ordered, present, "left") + np.searchsorted(ordered, present, "right")
    return float(below.mean() / 2 / len(absent))


def calibration_error(scores: np.ndarray, hits: np.ndarray) -> float:
    """The gap between score and accuracy in ten equal bins, weighted by their counts."""
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, scores - hits)).sum() / len(scores))


def by_photo(rows: Iterable[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["image"]].append(row)
    return groups


def report_scores(ground: Grounder, corpus: Corpus, photos: int | None) -> None:
    rows = [{**row, "set": "present"} for row in corpus.rows.to_list()]
    for own in by_photo(rows).values():
        said = set(map(singular, words_of(" ".join(row["caption"] or "" for row in own))))
        rows += [
            {**own[0], "phrase": f"the {o}", "set": "objects"} for o in OBJECTS if o not in said
        ]
    rows += [{**row, "set": "borrowed"} for row in generate(corpus, 0, 5).rows.to_list()]
    chosen = set(corpus.photos[:photos])
    rows = [row for row in rows if row["image"] in chosen]
    for path, own in tqdm(by_photo(rows).items(), "Scores", leave=False, mininterval=5):
        guesses = ground(path, [row["phrase"] for row in own], 0, split_lists=False)
        for row, found in zip(own, guesses, strict=True):
            row.update(score=found["score"], found=found["box"])

    def column(name: str, of: str = "present") -> np.ndarray:
        return np.array([row[name] for row in rows if row["set"] == of])

    scores, sizes = column("score"), np.column_stack([column("width"), column("height")])
    hits = box_ious(column("found"), column("box"), sizes) > HIT
    print(f"Expected calibration error: {calibration_error(scores, hits):.3f}")
    for name, title in (("borrowed", "other photos' phrases"), ("objects", "ten common objects")):
        absent = column("score", name)
        print(f"AUROC against {len(absent)} absent, {title}: {auroc(scores, absent):.3f}")
    thresholds = np.arange(1, 20)[:, None] / 20
    kept, refused = (scores[hits] >= thresholds).mean(1), (absent < thresholds).mean(1)
    for [least], keeps, refuses in zip(thresholds, kept, refused, strict=True):
        print(f"Threshold {least}: keeps {keeps:.0%} of hits, refuses {refuses:.0%} of objects")
    print(f"The two are nearest to equal at {thresholds[np.abs(kept - refused).argmin(), 0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", help="default: base")
    parser.add_argument("--photos", type=int, help="only the first so many")
    args = parser.parse_args()
    ground, corpus = Grounder.load(args.model), load_corpus(args.data, args.split)
    print(corpus.describe())
    report_scores(ground, corpus, args.photos)


if __name__ == "__main__":
    sys.exit(run_command(main))
