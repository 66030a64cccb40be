"""Arguments that several subcommands share."""

import argparse
from pathlib import Path

from ..example import example_photo
from ..inference import PRECISIONS

EXAMPLE = "example"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a folder or a Hub id (default: the shipped model)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_precision_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="auto is the fastest that the hardware has (default: %(default)s)",
    )


def add_threshold_argument(parser: argparse.ArgumentParser, default: float = 0.0) -> None:
    parser.add_argument(
        "--threshold",
        type=fraction,
        default=default,
        help="leave out boxes with a lower score (default: %(default)s)",
    )


def add_batch_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size",
        type=positive_integer,
        default=8,
        metavar="N",
        help="photos at once in each process (default: %(default)s)",
    )


def add_regions_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--regions",
        type=Path,
        metavar="FOLDER",
        help="for a captioner with no detector: NAME.npz for each photo NAME.jpg",
    )


def photo_path(name: str) -> Path:
    return example_photo() if name == EXAMPLE and not Path(name).is_file() else Path(name)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def fraction(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return value
