"""PAML's fast paths, the literal model and OWL-ViT, from a JPEG file to boxes, in turns.

    python -m benchmarks.speed

It needs an idle machine, about 10 GB of memory, and 2 GB in --work, where its exports are kept.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import EXAMPLES, FURTHER, KNOWN, Case, Contender, Turn

NAMES = {
    "fp32": "PyTorch",
    "bf16": "PyTorch, bf16",
    "onnx": "ONNX",
    "onnx-int8": "ONNX, int8",
    "literal": "Literal",
    "owl-vit": "OWL-ViT",
}
OTHER_KINDS = "bf16", "onnx", "onnx-int8"
ROUNDS = 9
PATIENCE = 15  # seconds: a case that has taken this long in all is not repeated
PHOTO_SIZE = 512

Turns = dict[str, dict[Case, list[Turn]]]  # by the contender's name


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process stays small, since its children would inherit its peak memory."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


class Lane(NamedTuple):
    contender: Contender
    process: ProcessPoolExecutor


def race(lanes: Mapping[str, Lane], cases: Sequence[Case]) -> Turns:
    turns: Turns = defaultdict(lambda: defaultdict(list))
    for number in range(ROUNDS):
        print(f"{', '.join(map(str, cases))}: round {number + 1} of {ROUNDS}", file=sys.stderr)
        for case, (name, (contender, process)) in product(cases, lanes.items()):
            if sum(turn.seconds for turn in turns[name][case]) < PATIENCE:
                time.sleep(0.03)  # until the last contender's threads stop spinning
                turns[name][case] += [
                    process.submit(contenders.take_turn, contender, case).result()
                ]
    return turns


def median(turns: list[Turn]) -> float:
    return statistics.median(turn.seconds for turn in turns)


def format_times(turns: list[Turn]) -> str:
    least, most = (pick(1000 * turn.seconds for turn in turns) for pick in (min, max))
    spread = f"{least:,.0f}-{most:,.0f}" if len(turns) > 1 else "once"
    return f"{1000 * median(turns):,.0f} ({spread})"


def print_table(title: str, turns: Turns) -> None:
    cases = [f"Phrases: {case}" if isinstance(case, int) else case for case in turns["fp32"]]
    print(f"\n| {title}: median ms (least-most) |", " | ".join(cases), "| Peak MB |")
    print("|---" * (len(cases) + 2) + "|")
    for kind, by_case in turns.items():
        cells = map(format_times, by_case.values())
        peak = max(turn.peak_mb for taken in by_case.values() for turn in taken)
        print(f"| {NAMES[kind]} |", " | ".join(cells), f"| {peak:,.0f} |")
    print(flush=True)


def measure(model: str, folder: Path, ours: list[str], is_brief: bool) -> None:
    has_literal = apart(contenders.has_grid, folder)  # the paper describes no other
    others = ["literal"] * has_literal + ["owl-vit"] * (model != "paper")
    plain = "literal" if has_literal else "fp32"
    with ExitStack() as stack:
        lanes = {
            kind: Lane(Contender(kind, folder), stack.enter_context(new_process()))
            for kind in ours + others
        }
        turns = race(lanes, [8] if is_brief else [1, 8, 64])
        print_table(model, turns)
        for kind in ours:
            taken, first = turns[kind][8], turns[plain][8]
            ratios = (f"{median(turns[o][8]) / median(taken):.1f}x {NAMES[o]}" for o in others)
            gap = np.abs(np.subtract(taken[0].boxes, first[0].boxes)).max() / PHOTO_SIZE
            print(f"{NAMES[kind]}, 8 phrases: {', '.join(ratios)}; {gap:.0e} from {NAMES[plain]}")
        if model != "paper" and not is_brief:
            print_table(model, race({kind: lanes[kind] for kind in ours}, (1, FURTHER, 640)))
        if not (has_literal or is_brief):
            print_table(model, race({"fp32": lanes["fp32"]}, [*KNOWN, EXAMPLES]))


def whole_command(folder: Path, model: str | Path, **variables: str) -> Turn:
    arguments = "ground", str(folder / "photo.jpg"), "the woman", "--model", str(model)
    start = time.perf_counter()
    command, environment = [sys.executable, "-m", "paml", *arguments], os.environ | variables
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"paml {' '.join(arguments)} failed")
    return Turn(time.perf_counter() - start, contenders.megabytes(usage), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=["base", "small", "paper"], help="or folders"
    )
    parser.add_argument("--work", type=Path, default=Path("runs/speed"))
    parser.add_argument("--brief", action="store_true", help="time only a photo with 8 phrases")
    parser.add_argument("--kinds", nargs="*", choices=OTHER_KINDS, help="to time beside fp32")
    args = parser.parse_args()
    machine, has_bf16 = apart(contenders.describe_machine)
    print(f"{machine}. One {PHOTO_SIZE} x {PHOTO_SIZE} JPEG, up to {ROUNDS} rounds.")
    kinds = ["fp32", *(OTHER_KINDS[not has_bf16 :] if args.kinds is None else args.kinds)]
    for model in args.models:
        folder = apart(contenders.prepare, model, args.work, kinds)
        measure(model, folder, kinds, args.brief)
        if model != "paper" and not args.brief:
            int8 = "base-int8" if model == "base" else folder / "onnx-int8"
            runs = {"fp32": model, "onnx-int8": int8}
            turns: Turns = {kind: {"paml ground": []} for kind in runs}
            for kind in [*runs] * 3:
                turns[kind]["paml ground"].append(whole_command(folder, runs[kind]))
            print_table(f"{model}, as a whole process", turns)
        if model == "base" and not args.brief:
            with tempfile.TemporaryDirectory() as empty:
                first = whole_command(folder, "base-int8", PAML_CACHE=empty)
            print(f"The first use of base-int8: {first.seconds:.1f} s, {first.peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
