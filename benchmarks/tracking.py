"""IDF1 and CPU time of `paml label --track`, on a video with MOTChallenge's true tracks.

python -m benchmarks.tracking VIDEO GT.txt [--every N...] [--expression PHRASE] [--model MODEL]
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from trackers.eval import box_iou, compute_identity_metrics

from paml import Grounder
from paml.cli import main as paml
from paml.core.errors import PamlError, run_command


def track(video: Path, phrase: str, every: int, out: Path) -> float:
    """Return the process's CPU seconds."""
    start = time.process_time()
    if paml(["label", str(video), phrase, "--track", "--every", str(every), "--out", str(out)]):
        raise PamlError(f"{video}: it was not labelled")
    return time.process_time() - start


def read_rows(path: Path) -> np.ndarray:
    """The frame, the id and an xywh box. A row with a 0 after those does not count."""
    rows = np.loadtxt(path, delimiter=",", ndmin=2) if path.stat().st_size else np.empty((0, 7))
    return rows[(rows[:, 6:7] != 0).all(1), :6]


def idf1(truth: np.ndarray, found: np.ndarray) -> float:
    frames = np.union1d(truth[:, 0], found[:, 0])
    pairs = [(truth[truth[:, 0] == each], found[found[:, 0] == each]) for each in frames]
    true_ids, ids = ([rows[:, 1].astype(int) for rows in own] for own in zip(*pairs, strict=True))
    ious = [box_iou(true[:, 2:], own[:, 2:], "xywh") for true, own in pairs]
    return 100 * compute_identity_metrics(true_ids, ids, ious)["IDF1"]


def describe_followed(truth: np.ndarray, found: np.ndarray) -> str:
    """Which true objects the rows lie on, at an IoU of 0.5."""
    hits: Counter[int] = Counter()
    for row in found:
        own = truth[truth[:, 0] == row[0]]
        if len(own) and (ious := box_iou(own[:, 2:6], row[None, 2:6], "xywh")).max() >= 0.5:
            hits[int(own[ious.argmax(), 1])] += 1
    shares = (f"{n} of the {sum(truth[:, 1] == key)} of object {key}" for key, n in hits.items())
    return f"{len(found)} boxes, on these frames: {', '.join(shares) or 'none'}"


def report(args: argparse.Namespace, folder: Path) -> None:
    truth, start = read_rows(args.truth), time.process_time()
    ground = Grounder.load(args.model)
    print(f"Loading: {time.process_time() - start:.1f} s of CPU, which the times below leave out")
    with patch.object(Grounder, "load", lambda *_: ground):
        for every in args.every:
            seconds = track(args.video, args.phrase, every, out := folder / f"{every}.txt")
            print(
                f"--every {every}: IDF1 {idf1(truth, read_rows(out)):.1f}, {seconds:.1f} s of CPU"
            )
        if args.expression:
            track(args.video, args.expression, args.every[-1], out := folder / "expression.txt")
            found = read_rows(out)
            print(f"{args.expression}, --every {args.every[-1]}: {describe_followed(truth, found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--phrase", default="person")
    parser.add_argument("--every", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--expression", help="one object to follow, at the last --every")
    parser.add_argument("--model")
    with TemporaryDirectory() as folder:
        report(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    sys.exit(run_command(main))
