"""The `paml` command. Each subcommand imports what it needs only when it runs."""

import argparse
import atexit
import gc
from collections.abc import Sequence

from ..core.errors import run_command
from . import (
    caption,
    convert_albef,
    data,
    demo,
    evaluate,
    explain,
    export,
    ground,
    index,
    label,
    reproduce,
    search,
)

SUBCOMMANDS = (
    ground,
    caption,
    demo,
    label,
    index,
    search,
    explain,
    evaluate,
    reproduce,
    export,
    data,
    convert_albef,
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="paml", description="Visual grounding: a photo and a phrase in, a box out."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for subcommand in SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    args = parser.parse_args(argv)
    atexit.register(gc.freeze)  # a last collection would take a second, and free nothing of use
    return run_command(lambda: args.run(args))
