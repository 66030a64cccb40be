"""What a user can choose for a model card, in `paml export` and in `push_to_hub.py`."""

import argparse
import re
from typing import TYPE_CHECKING

from ..core.errors import PamlError
from .arguments import photo_path

if TYPE_CHECKING:
    from ..hub.card_edits import Choices


def add_card_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model card, which keeps these for the next time")
    group.add_argument("--data-name", metavar="NAME", help="what to call your training data")
    group.add_argument(
        "--license",
        type=licence_id,
        metavar="ID",
        help="of the weights, as the Hub names it: such as apache-2.0, cc-by-nc-4.0 or other",
    )
    group.add_argument(
        "--sample",
        type=photo_path,
        metavar="PHOTO",
        help="show this photo with the model's boxes, and without its metadata",
    )
    group.add_argument(
        "--sample-phrase",
        action="append",
        metavar="PHRASE",
        help="what to find in it; repeat it for several (default: the model's own classes)",
    )


def has_choices(args: argparse.Namespace) -> bool:
    return any((args.data_name, args.license, args.sample, args.sample_phrase))


def read_choices(args: argparse.Namespace) -> "Choices":
    from ..apps.card_sample import draw_sample
    from ..hub.card_edits import Choices

    if args.sample_phrase and not args.sample:
        raise PamlError("--sample-phrase needs a photo. Add --sample PHOTO.")
    sample = args.sample and draw_sample(args.model, args.sample, args.sample_phrase)
    return Choices(args.data_name, args.license, sample)


def licence_id(text: str) -> str:
    """The Hub takes "CC BY 4.0" only as cc-by-4.0."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", name := "-".join(text.lower().split())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a licence's id, such as mit or other")
    return name
