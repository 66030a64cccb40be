"""The time a photo of `paml caption --ground`, against `paml caption`, with the models loaded.

python -m benchmarks.grounded_captions PHOTO...
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.contenders import describe_machine
from paml.apps.grounded_captions import GroundedCaptioner
from paml.cli.caption import BATCH_SIZE
from paml.core.batching import batched
from paml.processing.photos import load_photo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=int, help="default: the models' own")
    args = parser.parse_args()
    both = GroundedCaptioner.load(device="cpu", size=args.size)
    cases: dict[str, Callable[[list[Any]], Iterable[Any]]] = {
        "paml caption": both.captioner.each,
        "paml caption --ground": both.batch,
    }
    backend: Any = both.grounder.backend
    times = defaultdict(list)
    for _ in range(args.rounds):
        backend.phrases.kept.clear()  # or later rounds would find their phrases embedded
        for name, run in cases.items():
            start = time.perf_counter()
            for batch in batched(args.photos, BATCH_SIZE):
                list(run(list(map(load_photo, batch))))
            times[name].append(1000 * (time.perf_counter() - start) / len(args.photos))

    print(f"{describe_machine()[0]}. {len(args.photos)} photos, median of {args.rounds} rounds.")
    print("| | ms a photo | Ratio |\n|---|---|---|")
    medians = {name: statistics.median(own) for name, own in times.items()}
    for name, median in medians.items():
        print(f"| `{name}` | {median:.0f} | {median / medians['paml caption']:.2f} |")


if __name__ == "__main__":
    main()
