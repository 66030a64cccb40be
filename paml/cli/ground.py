"""`paml ground`: one photo, some phrases, their boxes."""

import argparse
import json
import logging
import math
from pathlib import Path
from typing import Any

from ..example import example_photo
from .arguments import add_model_arguments, add_precision_argument, fraction

logger = logging.getLogger(__name__)

EXAMPLE = "example"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("ground", help="find what phrases refer to in a photo")
    parser.add_argument("image", help=f"a photo's path, or '{EXAMPLE}' for a photo of an astronaut")
    parser.add_argument("phrases", nargs="+", metavar="phrase", help="quote one of several words")
    parser.add_argument("--json", action="store_true", help="print a list of phrase, box and score")
    parser.add_argument("--out", type=Path, metavar="PICTURE", help="draw the boxes in this file")
    parser.add_argument(
        "--threshold", type=fraction, default=0.0, help="leave out boxes with a lower score"
    )
    add_model_arguments(parser)
    add_precision_argument(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from processing.photos import load_photo

    from ..drawing import check_picture_name, draw_boxes, save_picture
    from ..errors import PamlError
    from ..inference.grounder import Grounder

    path = _photo_path(args.image)
    photo = load_photo(path)  # before the slow imports, so that a typing slip shows at once
    if args.out:
        check_picture_name(args.out)
        if args.out.exists() and args.out.samefile(path):
            raise PamlError(f"{args.out}: this is the photo itself. Choose another name for --out.")

    ground = Grounder.load(args.model, args.device, args.precision)
    found = ground(photo, args.phrases, args.threshold)
    if not all(math.isfinite(number) for row in found for number in (*row["box"], row["score"])):
        raise PamlError(f"{args.model or 'the model'}: its output is not numbers, so it is damaged")
    if args.json:
        print(json.dumps(found))
    else:
        for row in found:
            corners = ", ".join(f"{value:.0f}" for value in row["box"])
            print(f"{row['phrase']}: [{corners}], score {row['score']:.2f}")
    if left_out := len(args.phrases) - len(found):
        logger.info("%d of %d scored under %g", left_out, len(args.phrases), args.threshold)
    if args.out:
        labels = [f"{row['phrase']} {row['score']:.2f}" for row in found]
        save_picture(draw_boxes(photo, [row["box"] for row in found], labels), args.out)


def _photo_path(name: str) -> Path:
    if name == EXAMPLE and not Path(name).is_file():
        return example_photo()
    return Path(name)
