"""`paml caption`: a sentence for each photo, and on request a box for each thing that it names."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..captioning import BEAMS
from ..core.batching import batched
from ..core.errors import PamlError, show
from .arguments import (
    PHOTO_HELP,
    add_device_argument,
    add_regions_argument,
    add_size_argument,
    add_threshold_argument,
    only_paths,
    photo_file,
    positive_integer,
)

BATCH_SIZE = 8


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("caption", help="describe photos, and ground the description")
    add = parser.add_argument
    add("images", nargs="+", metavar="image", help=PHOTO_HELP)
    add("--json", action="store_true", help="print a list of image and caption, and any phrases")
    add("--beams", type=positive_integer, default=BEAMS, help="1 is greedy (default: %(default)s)")
    add(
        "--no-name-objects",
        dest="name_objects",
        action="store_false",
        help="let the detector neither check the caption nor add its names",
    )
    add("--ground", action="store_true", help="also find a bounding box for each noun phrase")
    add("--out", type=Path, metavar="PICTURE", help="ground, and draw the boxes in this file")
    add("--grounding-model", metavar="MODEL", help="for --ground (default: base)")
    add_threshold_argument(parser)
    add_size_argument(parser)
    add("--model", help="a folder or a Hub id (default: the built-in captioner)")
    add_device_argument(parser)
    add_regions_argument(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.drawing import check_picture_name
    from ..core.downloads import on_disk
    from ..core.outputs import claim
    from ..processing.photos import photo_size

    photos = list(map(photo_file, args.images))
    for photo in photos:  # before the slow imports, so that a typing slip shows at once
        photo_size(photo)
    paths = only_paths(photos)
    if args.regions and paths != photos:
        raise PamlError("--regions goes by each photo's file name. Save the photos as files.")
    if args.out:
        check_picture_name(args.out)
    elif not args.ground and (args.grounding_model or args.threshold):
        raise PamlError("--grounding-model and --threshold need --ground")
    models = on_disk(args.model or "captioner"), on_disk(args.grounding_model)
    with claim([args.out], [*paths, *models, args.regions]):
        _caption(args, photos)


def _caption(args: argparse.Namespace, sources: list[Path | IO[bytes]]) -> None:
    from ..apps.drawing import contact_sheet, draw_found, format_found
    from ..apps.grounded_captions import GroundedCaptioner
    from ..captioning.captioner import Captioner
    from ..captioning.regions.files import RegionFiles, check_source
    from ..core.pictures import save_picture
    from ..processing.photo_sources import name_of
    from ..processing.photos import load_photo

    ground = None
    if args.ground or args.out:
        ground = GroundedCaptioner.load(args.model, args.grounding_model, args.device, args.size)
    captioner = ground.captioner if ground else Captioner.load(args.model, args.device, args.size)
    check_source(captioner.model.detector is not None, args.regions)
    width = captioner.model.config.region_size
    files = RegionFiles(args.regions, only_paths(sources)) if args.regions else None

    def captioned() -> Iterator[tuple[Any, tuple[str, list[Any]]]]:
        """Each photo is decoded once, and only one batch is held."""
        for batch in batched(sources, BATCH_SIZE):
            photos = list(map(load_photo, batch))
            regions = files.read_each(only_paths(batch), width) if files else None
            options = args.beams, regions, args.name_objects
            if ground:
                answers = ground.batch(photos, *options, args.threshold)
            else:
                answers = ((each, []) for each in captioner.each(photos, BATCH_SIZE, *options))
            yield from zip(photos, answers, strict=True)

    records, pictures = [], []
    for name, (photo, (caption, found)) in zip(args.images, captioned(), strict=True):
        records.append({"image": name, "caption": caption} | ({"phrases": found} if ground else {}))
        if not args.json:
            heading = f"{name_of(name)}: {caption}" if len(sources) > 1 else caption
            show("\n".join([heading, *(f"  {format_found(row)}" for row in found)]))
        if args.out:
            pictures.append(draw_found(photo, found, caption, as_tile=len(sources) > 1))
    if args.json:
        show(json.dumps(records))
    if args.out:
        save_picture(contact_sheet(pictures) if len(sources) > 1 else pictures[0], args.out)
