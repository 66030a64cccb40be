"""Arguments that several subcommands share."""

import argparse

from ..inference import PRECISIONS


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


def fraction(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return value
