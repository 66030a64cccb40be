"""`paml explain`: pictures of how the model came to its boxes."""

import argparse
import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..core.errors import PamlError, show
from .arguments import PHOTO_HELP, add_model_arguments, photo_file

logger = logging.getLogger(__name__)

PICTURES = ("features.png", "stages.png", "bank.png", "prototypes.png")
MAX_PHRASES = 8


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "explain", help="draw a PCA of the features, the attention and the prototypes"
    )
    add = parser.add_argument
    add("image", help=PHOTO_HELP)
    add("phrases", nargs="+", metavar="phrase", help=f"up to {MAX_PHRASES}; each gets a row")
    add("--out", type=Path, default="explanation", metavar="DIR", help="default: %(default)s")
    add(
        "--prototype",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="show the regions nearest to this one (default: the commonest in the boxes)",
    )
    add("--photos", type=Path, metavar="FOLDER", help="look for those regions here too")
    add_model_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..processing.photos import load_photo, photo_size

    photo_size(file := photo_file(args.image))  # before the slow imports
    if isinstance(file, Path):
        _explain(args, file)
        return
    with TemporaryDirectory() as folder:  # the pictures know each photo by its path
        load_photo(file).save(path := Path(folder, "photo.png"), compress_level=1)
        _explain(args, path)


def _explain(args: argparse.Namespace, path: Path) -> None:
    from ..apps.label.sources import find_photos
    from ..core.downloads import on_disk
    from ..core.outputs import claim

    if args.out.is_file():
        raise PamlError(f"{args.out}: this is a file. Name a folder for the pictures.")
    others = [args.photos / n for n in find_photos(args.photos, [args.out])] if args.photos else []

    pictures = [args.out / name for name in PICTURES]
    with claim(pictures, [path, *others, on_disk(args.model)]):
        from ..apps.explain.explain import explain
        from ..grounding.grounder import Grounder

        ground = Grounder.load(args.model, args.device, tiles=False)
        if len(phrases := ground.choose_phrases(args.phrases)) > MAX_PHRASES:
            raise PamlError(f"{len(phrases)} phrases do not fit a picture. Give {MAX_PHRASES}.")
        stale = pictures.copy()
        for picture in explain(ground, path, phrases, args.out, args.prototype, others):
            show(picture)
            stale.remove(picture)
        for picture in filter(Path.exists, stale):
            logger.warning("%s is of an earlier run, and not of this model", picture)
