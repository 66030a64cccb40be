"""`paml label`: the same phrases in every photo of a folder, or in the frames of a video."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..apps.label import FORMATS, VAL_SHARE
from ..core.errors import PamlError, show
from .arguments import (
    add_all_argument,
    add_batch_size_argument,
    add_model_arguments,
    add_phrases_argument,
    add_precision_argument,
    add_size_argument,
    add_threshold_argument,
    add_tiles_argument,
    fraction,
    positive_integer,
)

if TYPE_CHECKING:
    from ..apps.label.labeller import Labeller

BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "coco"}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "label", help="pseudo-label a folder of photos, or a video, with bounding boxes"
    )
    add = parser.add_argument
    add("source", type=Path, help="a folder, whose subfolders are walked too, or a video file")
    add_phrases_argument(parser)
    add("--out", type=Path, required=True, metavar="FILE", help="a file, or for YOLO a folder")
    add("--format", choices=FORMATS, help="default: jsonl for FILE.jsonl, and coco for FILE.json")
    add(
        "--val-share",
        type=fraction,
        metavar="SHARE",
        help=f"of a YOLO set's photos, for its val split (default: {VAL_SHARE})",
    )
    how_many = parser.add_mutually_exclusive_group()
    add_all_argument(how_many, "label every instance (the default, where the model has them)")
    how_many.add_argument("--best", action="store_true", help="label at most one box a phrase")
    add_threshold_argument(parser)
    add_model_arguments(parser)
    add_size_argument(parser)
    add_tiles_argument(parser)
    add_precision_argument(parser)
    add_batch_size_argument(parser)
    add = parser.add_argument_group("for a video").add_argument
    add("--every", type=positive_integer, metavar="N", help="label every Nth frame (default: 1)")
    add("--draw", type=Path, metavar="FILE.mp4", help="also write a copy with the boxes drawn")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.label.sources import is_video

    is_plain = args.out.name and ".." not in args.out.parts and not args.out.is_symlink()
    out = args.out if is_plain else Path(os.path.realpath(args.out))
    layout = args.format or BY_SUFFIX.get(out.suffix.lower())
    if (has_frames := is_video(args.source)) and layout != "jsonl":
        raise PamlError(
            f"{args.out}: a video's boxes are JSON Lines, since the other formats need photos. "
            "End it in .jsonl, and leave out --format."
        )
    if not layout:
        raise PamlError(f"{args.out}: end it in .jsonl, or in .json for COCO, or pass --format")
    if args.val_share is not None and (layout != "yolo" or args.val_share == 1):
        raise PamlError("--val-share is a share under 1, and is for --format yolo")
    if out.is_dir() and layout != "yolo":
        raise PamlError(f"{args.out}: this is a folder. Name a file to write.")
    if Path(os.path.realpath(out)) == Path.cwd() or os.path.ismount(out):
        raise PamlError(f"{args.out}: this folder cannot be replaced. Name a new one inside it.")
    if has_frames:
        _label_video(args, out)
    else:
        _label_folder(args, out, layout)


def _label_folder(args: argparse.Namespace, out: Path, layout: str) -> None:
    from ..apps.label.label_studio import config_path
    from ..apps.label.sources import find_photos

    if args.every or args.draw:
        raise PamlError(f"{args.source}: this is a folder, and --every and --draw are for a video")
    names = find_photos(args.source, left_out=[out])
    beside = config_path(out) if layout == "label-studio" else None
    # Not the folder itself, in which the labels may lie. A run knows its own, and spares all else.
    inputs = [args.source / name for name in names]
    with _labelling(args, out, beside, inputs) as (labeller, threshold):
        labeller.label(names, args.batch_size)
        if labeller.ranks.is_main:
            val_share = VAL_SHARE if args.val_share is None else args.val_share
            _report(args.out, "photo", *labeller.write(names, layout, threshold, val_share))


def _label_video(args: argparse.Namespace, out: Path) -> None:
    from ..apps.label.video import Video
    from ..apps.label.video_labeller import VideoLabeller

    if args.draw and (args.draw.suffix.lower() != ".mp4" or args.draw.is_dir()):
        raise PamlError(f"{args.draw}: the copy is an MP4 file. Name one that ends in .mp4.")
    video = Video(args.source)
    with _labelling(args, out, args.draw, [args.source]) as (labeller, threshold):
        frames = VideoLabeller(labeller, video, args.every or 1)
        frames.label(args.batch_size)
        if labeller.ranks.is_main:
            _report(args.out, "frame", *frames.write(threshold, args.draw))


@contextmanager
def _labelling(
    args: argparse.Namespace, out: Path, beside: Path | None, inputs: list[Path]
) -> Iterator[tuple["Labeller", float]]:
    """Claim the outputs and load the model. Yield the labeller and the threshold."""
    from ..apps.distinct_phrases import distinct_phrases
    from ..apps.label.labeller import Labeller
    from ..core.downloads import on_disk
    from ..core.outputs import claim
    from ..core.ranks import launched_ranks
    from ..grounding.grounder import Grounder

    with (
        launched_ranks(args.device) as ranks,
        claim([args.out, beside], [*inputs, on_disk(args.model)], ranks),
    ):
        ground = Grounder.load(args.model, ranks.device, args.precision, args.size, args.tiles)
        phrases = distinct_phrases(ground, args.phrases)
        all_instances = args.all_instances or (ground.has_instances and not args.best)
        threshold = ground.choose_threshold(args.threshold, all_instances)
        yield Labeller(ground, args.source, phrases, out, ranks, all_instances), threshold


def _report(out: Path, noun: str, count: int, boxes: int, unreadable: int) -> None:
    from ..core.progress import plural

    left_out = f", {unreadable:,} unreadable" if unreadable else ""
    show(f"{out}: {plural(boxes, 'model-labelled box', 'es')} on {plural(count, noun)}{left_out}")
