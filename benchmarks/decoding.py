"""The captioner's decoding with and without its KV cache, from the regions on, in turns.

python -m benchmarks.decoding
"""

import argparse
import statistics
import sys
import time
import timeit
from collections import defaultdict
from typing import Any

import torch

from benchmarks.contenders import describe_machine
from paml import Captioner
from paml.core.example import example_photo
from paml.processing.photos import load_photo

ROUNDS = 7
CASES = [(1, 1), (1, 5), (8, 1), (8, 5)]  # photos and beams


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the built-in captioner")
    captioner = Captioner.load(parser.parse_args().model, "cpu")
    model, whole = captioner.model, load_photo(example_photo())
    assert model.detector is not None
    photos = [whole.crop((20 * n, 10 * n, 512 - 15 * n, 512)) for n in range(8)]
    found = model.detector(captioner.processor(photos)["pixel_values"], model.config.max_regions)
    regions: dict[str, Any] = model.region_inputs(found)

    print(f"{describe_machine()[0]}. Median ms of {ROUNDS} rounds.")
    print("| Photos | Beams | Cached | Uncached | Ratio |\n|---|---|---|---|---|")
    for count, beams in CASES:
        inputs, times, ids = {k: v[:count] for k, v in regions.items()}, defaultdict(list), {}
        for use_cache in [True, False] * ROUNDS:
            start = time.perf_counter()
            ids[use_cache] = model.generate(**inputs, num_beams=beams, use_cache=use_cache)
            times[use_cache].append(1000 * (time.perf_counter() - start))
        if not torch.equal(ids[True], ids[False]):
            sys.exit(f"{count} photos, {beams} beams: the cache changes the tokens")
        cached, plain = (statistics.median(times[each]) for each in (True, False))
        print(f"| {count} | {beams} | {cached:.0f} | {plain:.0f} | {plain / cached:.1f} |")

    seconds = timeit.repeat(lambda: captioner(example_photo()), number=1, repeat=ROUNDS)
    print(f"From the file to a caption, detector included: {1000 * statistics.median(seconds):.0f}")


if __name__ == "__main__":
    main()
