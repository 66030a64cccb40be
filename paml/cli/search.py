"""`paml search`: the photos of an indexed folder that show a phrase, the best first."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from ..apps.search import TOP
from ..core.errors import show
from .arguments import (
    add_grounder_arguments,
    add_phrases_argument,
    add_threshold_argument,
    load_grounder,
    positive_integer,
)

logger = logging.getLogger(__name__)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("search", help="find the photos of a folder that show a phrase")
    add = parser.add_argument
    add("folder", type=Path, help="one that `paml index` has read")
    add_phrases_argument(parser)
    add(
        "--top",
        type=positive_integer,
        default=TOP,
        metavar="N",
        help="the most photos to give for each phrase (default: %(default)s)",
    )
    add("--json", action="store_true", help="print a list of image, phrase, box and score")
    add("--out", type=Path, metavar="PICTURE", help="draw a contact sheet in this file")
    add_threshold_argument(parser)
    add_grounder_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.distinct_phrases import distinct_phrases
    from ..apps.drawing import check_picture_name, format_found, format_missing
    from ..apps.search.catalogue import Catalogue, check_folder
    from ..apps.search.photo_index import PhotoIndex
    from ..apps.search.sheet import draw_results
    from ..core.outputs import claim
    from ..core.pictures import save_picture

    check_folder(args.folder)
    Catalogue.read(args.folder)  # before the model, so that a missing index shows at once
    if args.out:
        check_picture_name(args.out)

    with claim([args.out], [args.folder]) as claimed:
        index = PhotoIndex(ground := load_grounder(args, claimed), args.folder)
        phrases = distinct_phrases(ground, args.phrases)
        found = index.search(phrases, args.top, args.threshold)
        lines = (f"{_printable(row['image'])}: {format_found(row)}" for row in found)
        for line in [json.dumps(found)] if args.json else lines:
            show(line)
        if missing := format_missing(ground.thresholds(phrases, args.threshold, True), found):
            logger.info("%s. A lower --threshold gives weaker boxes.", missing)
        if args.out:
            save_picture(draw_results(found, args.folder), args.out)


def _printable(name: str) -> str:
    """A line break or a terminal's escape in a name is spelt out."""
    return name if name.isprintable() else repr(name)
