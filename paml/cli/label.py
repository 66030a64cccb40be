"""`paml label`: the same phrases in every photo of a folder, or in the frames of videos."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..apps.label import FORMATS, VAL_SHARE
from ..core.errors import PamlError, show
from .arguments import (
    add_all_argument,
    add_batch_size_argument,
    add_crops_argument,
    add_grounder_arguments,
    add_phrases_argument,
    add_threshold_argument,
    check_mask_arguments,
    fraction,
    load_grounder,
    positive_integer,
)

if TYPE_CHECKING:
    from ..apps.label.labeller import Labeller, ShotsOf
    from ..apps.label.summary import Summary
    from ..apps.track.queries import Query

BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "coco"}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "label", help="pseudo-label a folder of photos, or videos, with bounding boxes"
    )
    add = parser.add_argument
    add(
        "source",
        type=Path,
        help="a video file, or a folder of photos or videos, and its subfolders",
    )
    add_phrases_argument(parser)
    add("--out", type=Path, required=True, metavar="FILE", help="a file, or for YOLO a folder")
    add("--format", choices=FORMATS, help="default: jsonl, coco or mot, for .jsonl, .json or .txt")
    add(
        "--val-share",
        type=fraction,
        metavar="SHARE",
        help=f"of a YOLO set's photos, for its val split (default: {VAL_SHARE})",
    )
    add_crops_argument(parser)
    how_many = parser.add_mutually_exclusive_group()
    add_all_argument(how_many, "label every instance (the default, where the model has them)")
    how_many.add_argument("--best", action="store_true", help="label at most one box a phrase")
    add_threshold_argument(parser)
    add_batch_size_argument(parser)
    add_grounder_arguments(parser, "also label each object's mask")
    add = parser.add_argument_group("for videos").add_argument
    add("--track", action="store_true", help="follow each object, and give its rows a track_id")
    add("--every", type=positive_integer, metavar="N", help="label every Nth frame (default: 1)")
    add(
        "--draw",
        type=Path,
        metavar="FILE.mp4",
        help="also write a copy with the boxes drawn, or for a folder of videos a folder of them",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.label.sources import find_media, is_video

    check_mask_arguments(args)
    is_plain = args.out.name and ".." not in args.out.parts and not args.out.is_symlink()
    out = args.out if is_plain else Path(os.path.realpath(args.out))
    by_suffix = BY_SUFFIX | {".txt": "mot"} if args.track else BY_SUFFIX
    layout, is_file = args.format or by_suffix.get(out.suffix.lower()), is_video(args.source)
    makes_folder = layout == "yolo" or (layout == "mot" and not is_file)
    if not (layout or is_file or args.track):
        raise PamlError(f"{args.out}: end it in .jsonl, or in .json for COCO, or pass --format")
    if layout == "mot" and not args.track:
        raise PamlError("MOTChallenge's format holds tracks. Add --track.")
    if layout == "mot" and args.masks and not (args.draw or args.crops):
        raise PamlError("MOTChallenge's format holds no masks. End --out in .jsonl.")
    if args.val_share is not None and (layout != "yolo" or args.val_share == 1):
        raise PamlError("--val-share is a share under 1, and is for --format yolo")
    if layout and out.is_dir() and not makes_folder:
        raise PamlError(f"{args.out}: this is a folder. Name a file to write.")
    if Path(os.path.realpath(out)) == Path.cwd() or os.path.ismount(out):
        raise PamlError(f"{args.out}: this folder cannot be replaced. Name a new one inside it.")
    if args.crops:
        from ..apps.crops import check_crop_folder

        check_crop_folder(args.crops, [out, args.draw])

    kinds = ["videos"] if args.track or args.every or args.draw else ["photos", "videos"]
    kind, names = ("videos", []) if is_file else find_media(args.source, kinds, left_out=[out])
    if kind == "photos":
        _label_photos(args, out, str(layout), names)
    elif layout not in ("jsonl", "mot"):
        raise PamlError(
            f"{args.out}: a video's boxes are JSON Lines, since the other formats need photos. "
            "End it in .jsonl, or with --track pass --format mot."
        )
    elif makes_folder and out.suffix.lower() == ".txt":
        raise PamlError(f"{args.out}: each video gets a file. Name a folder, with --format mot.")
    else:
        _label_videos(args, out, layout, names)


def _label_photos(args: argparse.Namespace, out: Path, layout: str, names: list[str]) -> None:
    from ..apps.label.label_studio import config_path

    beside = config_path(out) if layout == "label-studio" else None
    # Not the folder itself, in which the labels may lie. A run knows its own, and spares all else.
    inputs = [args.source / name for name in names]
    with _labelling(args, out, beside, inputs) as (labeller, thresholds, _):
        labeller.label(names, args.batch_size)
        shots = partial(labeller.shots, names, thresholds)
        labeller.segment(shots)
        if labeller.ranks.is_main:
            val_share = VAL_SHARE if args.val_share is None else args.val_share
            _report(args, "photo", labeller.write(names, layout, thresholds, val_share), {})
            _save_crops(args.crops, labeller, shots)


def _label_videos(args: argparse.Namespace, out: Path, layout: str, names: list[str]) -> None:
    """names: those in a folder, or none where the source is the video."""
    from ..apps.label.clips import Clip, open_clips
    from ..apps.label.video_copy import check_copies
    from ..apps.label.video_labeller import VideoLabeller
    from ..core.progress import plural

    if args.track:
        import_module("trackers")  # a missing extra shows before the work, and not after it
    if args.draw:
        check_copies(args.draw, as_folder=bool(names))
    clips = open_clips(args.source, names) if names else [Clip(args.source)]
    inputs = [args.source / name for name in names] or [args.source]
    with _labelling(args, out, args.draw, inputs) as (labeller, thresholds, queries):
        videos = VideoLabeller(labeller, clips, args.every or 1, queries)
        videos.label(args.batch_size)
        shots = partial(videos.shots, thresholds)
        labeller.segment(shots)
        if labeller.ranks.is_main:
            summary = videos.write(layout, thresholds, args.draw)
            _report(args, "frame", summary, videos.num_objects)
            _save_crops(args.crops, labeller, shots)
            if names:
                show(f"{len(clips):,} of {plural(len(names), 'video')} read")


@contextmanager
def _labelling(
    args: argparse.Namespace, out: Path, beside: Path | None, inputs: list[Path]
) -> Iterator[tuple["Labeller", dict[str, float], list["Query"]]]:
    """Claim the outputs, and load the model. Yield the labeller, thresholds and what to track."""
    from ..apps.distinct_phrases import distinct_phrases
    from ..apps.label.labeller import Labeller
    from ..apps.track.queries import further_phrases, plan_queries
    from ..core.outputs import claim
    from ..core.ranks import launched_ranks

    with (
        launched_ranks(args.device) as ranks,
        claim([args.out, beside, args.crops], inputs, ranks) as claimed,
    ):
        ground = load_grounder(args, claimed, ranks.device)
        phrases = distinct_phrases(ground, args.phrases)
        # To follow even one object, a tracker must see the others.
        all_instances = args.all_instances or (
            ground.has_instances and (args.track or not args.best)
        )
        queries = plan_queries(ground, phrases, args.best) if args.track else []
        subjects = further_phrases(queries)
        thresholds = ground.thresholds([*phrases, *subjects], args.threshold, all_instances)
        # Weaker boxes continue a track, and tell Label Studio which photos are in doubt.
        least = 0 if args.track or args.format == "label-studio" else min(thresholds.values())
        asked = all_instances, subjects, args.masks, least
        labeller = Labeller(ground, args.source, phrases, out, ranks, *asked)
        yield labeller, thresholds, queries


def _save_crops(folder: Path | None, labeller: "Labeller", shots: "ShotsOf") -> None:
    from ..core.progress import plural

    if folder:
        show(f"{folder}: {plural(labeller.save_crops(shots, folder), 'crop')}")


def _report(
    args: argparse.Namespace, noun: str, summary: "Summary", objects: dict[str, int]
) -> None:
    """objects: how many each phrase has, where they were tracked."""
    from ..core.progress import plural

    left_out = f", {summary.unreadable:,} unreadable" if summary.unreadable else ""
    labelled = plural(summary.boxes.total(), "model-labelled box", "es")
    masks = ", with masks," * args.masks
    show(f"{args.out}: {labelled}{masks} on {plural(summary.photos, noun)}{left_out}")
    for phrase, count in summary.boxes.items():
        tracked = f"{plural(objects[phrase], 'object')} in " if objects else ""
        show(f"{phrase}: {tracked}{plural(count, 'box', 'es')}")
    show(f"{plural(summary.empty, noun)} with no box")
