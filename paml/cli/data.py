"""`paml data`: check annotations, or look at them, before training."""

import argparse
from pathlib import Path

from ..corpora import BOX_FORMATS, ReadOptions


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of every command that reads a corpus."""
    group = parser.add_argument_group("reading annotations")
    group.add_argument(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="the photos' folder, where it is not beside the annotations",
    )
    group.add_argument(
        "--box-format",
        choices=BOX_FORMATS,
        metavar="FORMAT",
        help=f"how your own data gives boxes: {', '.join(BOX_FORMATS)} (default: pixel xyxy)",
    )
    group.add_argument(
        "--skip-bad-rows",
        action="store_true",
        help="leave out rows with a bad box or no phrase, instead of stopping",
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(args.images, args.box_format, args.skip_bad_rows)


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    pass
