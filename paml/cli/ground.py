"""`paml ground`: one photo, some phrases, their bounding boxes."""

import argparse
import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from ..core.errors import show
from .arguments import (
    PHOTO_HELP,
    add_all_argument,
    add_crops_argument,
    add_grounder_arguments,
    add_phrases_argument,
    add_threshold_argument,
    check_mask_arguments,
    load_grounder,
    only_paths,
    photo_file,
)

logger = logging.getLogger(__name__)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("ground", help="find a bounding box for each phrase in a photo")
    parser.add_argument("image", help=PHOTO_HELP)
    add_phrases_argument(parser)
    parser.add_argument("--json", action="store_true", help="print a list of phrase, box and score")
    parser.add_argument("--out", type=Path, metavar="PICTURE", help="draw the boxes in this file")
    add_crops_argument(parser)
    add_all_argument(parser, "give every instance of each phrase, and not one box")
    add_threshold_argument(parser)
    add_grounder_arguments(parser, "also give each object's mask, in --json, --out and --crops")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.crops import check_crop_folder, write_crops
    from ..apps.drawing import check_picture_name, draw_found, format_found, format_missing
    from ..apps.shots import Shot
    from ..core.outputs import claim
    from ..core.pictures import save_picture
    from ..processing.photo_sources import name_of
    from ..processing.photos import load_photo, photo_size

    check_mask_arguments(args)
    file = photo_file(args.image)
    photo_size(file)  # before the slow imports, so that a typing slip shows at once
    if args.out:
        check_picture_name(args.out)
    if args.crops:
        check_crop_folder(args.crops, [args.out])

    with claim([args.out, args.crops], only_paths([file])) as claimed:
        ground = load_grounder(args, claimed)
        phrases = ground.choose_phrases(args.phrases)
        all_instances = args.all_instances or args.phrases is None
        thresholds = ground.thresholds(phrases, args.threshold, all_instances)
        found = ground(file, phrases, args.threshold, all_instances, split_lists=False)
        if args.masks:
            found = ground.add_masks(file, found, as_rle=True)
        for line in [json.dumps(found)] if args.json else map(format_found, found):
            show(line)
        if missing := format_missing(thresholds, found):
            logger.info("%s. A lower --threshold gives weaker boxes.", missing)
        if args.out:
            save_picture(draw_found(load_photo(file), found), args.out)
        if args.crops:
            photo, name = load_photo(file), Path(name_of(file)).name or "photo"
            shot = Shot(name, hashlib.sha256(photo.tobytes()).hexdigest(), found, lambda: photo)
            write_crops([shot], phrases, args.crops)
