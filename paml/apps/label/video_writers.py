"""Videos' labels as our JSON Lines, or as MOTChallenge's text."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.files import write_json_lines
from ..track.interpolation import FrameRows
from .clips import Clip, output_paths
from .labels import Labels

FramesOf = Callable[[Clip], Iterator[FrameRows]]


def write_jsonl(labels: Labels, clips: Sequence[Clip], frames: FramesOf, path: Path) -> None:
    def rows(clip: Clip) -> Iterator[dict[str, Any]]:
        video = str(PurePosixPath(labels.to_photos, clip.name))
        for frame in frames(clip):
            place = {"video": video, "frame": frame.number, "time": frame.time}
            yield from (place | row | labels.origin for row in frame.rows)

    write_json_lines(path, (row for clip in clips for row in rows(clip)))


def write_mot(_: Labels, clips: Sequence[Clip], frames: FramesOf, path: Path) -> None:
    """A file for each video. Frames count from 1, and the last three columns are unused."""
    for clip, own in zip(clips, output_paths(clips, path, ".txt"), strict=True):
        own.parent.mkdir(parents=True, exist_ok=True)
        with own.open("w", encoding="ascii", newline="\n") as file:
            for frame in frames(clip):
                for row in frame.rows:
                    x0, y0, x1, y1 = row["box"]
                    box = ",".join(f"{value:.2f}" for value in (x0, y0, x1 - x0, y1 - y0))
                    ids = f"{frame.number + 1},{row['track_id']}"
                    file.write(f"{ids},{box},{row['score']:.6f},-1,-1,-1\n")


VIDEO_WRITERS = {"jsonl": write_jsonl, "mot": write_mot}
