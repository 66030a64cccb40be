"""The five rows of the captioner paper's Table 1, and how a benchmark trains one."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

import train_accelerate

ROWS: dict[str, dict[str, Any]] = {
    "Oscar": {"position_encoding": "none"},
    "+ DETR": {"position_encoding": "sine"},
    **{
        f"+ iRPE ({on.upper()})": {"position_encoding": "irpe", "irpe_on": on}
        for on in ("q", "qk", "qkv")
    },
}


def add_row_arguments(parser: argparse.ArgumentParser, seeds: list[int]) -> None:
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=[*ROWS], metavar="ROW")
    add("--seeds", type=int, nargs="+", default=seeds, help="default: %(default)s")
    add("--irpe-lr-multiplier", type=float, default=100.0, help="default: %(default)s")


def run_flags(args: argparse.Namespace, row: str, seed: int) -> list[str]:
    has_tables = ROWS[row]["position_encoding"] == "irpe"
    return [f"--seed={seed}", *[f"--irpe-lr-multiplier={args.irpe_lr_multiplier}"] * has_tables]


def train(*flags: object) -> None:
    """Standard output is for the table."""
    with redirect_stdout(sys.stderr):
        if status := train_accelerate.main(list(map(str, flags))):
            sys.exit(status)
