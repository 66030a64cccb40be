"""`paml label --all` against the bare model's rate, on small and large photos and many labels.

    python -m benchmarks.labelling [--model MODEL] [--counts 100 1000]

The bare model gets one label and photos that are decoded and resized already. It is timed before
and after each folder. Start-up, which is the time that a folder of one photo takes, is counted
apart. This needs an idle machine.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from benchmarks.contenders import Turn, describe_machine
from benchmarks.speed import apart, new_process, run_paml
from paml import Grounder
from paml.core.example import example_photo
from paml.grounding.lexicon import everyday_names
from paml.processing.photos import load_photo

SMALL, LARGE = (640, 480), (4000, 3000)
DISTINCT = 16  # the other files are links to these; nothing is cached by content
NOISE = 4  # a sensor's, without which an enlarged photo is a small file that decodes too fast


def labels(count: int) -> list[str]:
    return ["woman", *Random(0).sample(sorted({*everyday_names()} - {"woman"}), count - 1)]


def fill(folder: Path, count: int, size: tuple[int, int]) -> None:
    whole, rng = load_photo(example_photo()), np.random.default_rng(0)
    folder.mkdir()
    for number in range(min(count, DISTINCT)):
        left, top = rng.integers(100, size=2).tolist()
        pixels = np.asarray(whole.resize(size, box=(left, top, left + 400, top + 300)))
        noisy = pixels + NOISE * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        photo = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        photo.save(folder / f"{number}.jpg", quality=90)
    for number in range(DISTINCT, count):
        os.link(folder / f"{number % DISTINCT}.jpg", folder / f"{number}.jpg")


_loaded: dict[str, Grounder] = {}


def bare_seconds(model: str, folder: Path) -> float:
    """For one photo."""
    if model not in _loaded:
        _loaded[model] = Grounder.load(model, "cpu")
        _loaded[model](example_photo(), labels(1))
    ground = _loaded[model]
    items = [(ground.crop(folder / f"{number}.jpg"), labels(1)) for number in range(DISTINCT)]
    start = time.perf_counter()
    list(ground.each(items, all_instances=True))
    return (time.perf_counter() - start) / DISTINCT


def label(model: str, folder: Path, count: int, size: tuple[int, int], asked: int) -> Turn:
    apart(fill, folder, count, size)
    flags = "--all", "--model", model, "--device", "cpu", "--out", f"{folder}.json"
    return run_paml("label", str(folder), *labels(asked), *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="base")
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 1000])
    args = parser.parse_args()
    fewest = min(args.counts)
    cases = [*((n, SMALL, 1) for n in args.counts), (fewest, LARGE, 1), (fewest, SMALL, 80)]
    with tempfile.TemporaryDirectory() as scratch, new_process() as bare:
        apart(fill, photos := Path(scratch, "bare"), DISTINCT, SMALL)
        times = [bare.submit(bare_seconds, args.model, photos).result()]
        start = label(args.model, Path(scratch, "one"), 1, SMALL, 1).seconds
        print(f"{apart(describe_machine)[0]}. A folder of one photo takes {start:.1f} s.")
        print("| Photos | Pixels | Labels | Seconds | ms a photo | Share of bare | Peak MB |")
        print("|---" * 7 + "|")
        for number, (count, size, asked) in enumerate(cases):
            seconds, peak, _ = label(args.model, Path(scratch, str(number)), count, size, asked)
            times.append(bare.submit(bare_seconds, args.model, photos).result())
            each = (seconds - start) / (count - 1)
            share = statistics.mean(times[-2:]) / each
            cells = f"{seconds:.0f} | {1000 * each:.0f} | {share:.0%} | {peak:,.0f}"
            print(f"| {count:,} | {size[0]} x {size[1]} | {asked} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
