"""What there is to label: a video, or the photos or videos in a folder and below it."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ...core.errors import PamlError
from ...data.layout import PHOTO_SUFFIXES

logger = logging.getLogger(__name__)

COPIES_MARK = ".labelled-by-paml"  # in a folder whose photos or videos are only copies of others
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts"),
)
SUFFIXES = {"photos": PHOTO_SUFFIXES, "videos": VIDEO_SUFFIXES}
NOT_A_VIDEO = "this is a photo. Name its folder, or use `paml ground`."


def is_video(source: Path) -> bool:
    """Tell a file that may be a video from a folder, and refuse what is neither."""
    if source.is_dir():
        return False
    if not source.is_file():
        cause = "not a folder or a file" if source.exists() else "no such folder or video"
        raise PamlError(f"{source}: {cause}. Name a folder, or a video file.")
    if source.suffix.lower() in PHOTO_SUFFIXES:
        raise PamlError(f"{source}: {NOT_A_VIDEO}")
    return True


def check_name(path: Path, name: str) -> None:
    """name: the part of the path that the outputs give, which are Unicode."""
    if name.encode(errors="replace").decode() != name:
        raise PamlError(f"{str(path)!a}: its name is not valid Unicode")


def find_photos(folder: Path, left_out: Collection[Path] = ()) -> list[str]:
    return find_media(folder, ["photos"], left_out)[1]


def find_media(
    folder: Path, kinds: Sequence[str], left_out: Collection[Path] = ()
) -> tuple[str, list[str]]:
    """The first of these kinds that the folder holds, and its files' sorted paths below it."""
    files = sorted(_walk(folder, left_out))
    for kind in kinds:
        if found := [name for name in files if Path(name).suffix.lower() in SUFFIXES[kind]]:
            own = set(map(os.path.realpath, left_out))
            others = [n for n in {*files} - {*found} if os.path.realpath(folder / n) not in own]
            if others:
                logger.info("Files that are not %s: %d, such as %s", kind, len(others), min(others))
            return kind, found
    raise PamlError(f"{folder}: it holds no {' or '.join(kinds)}")


def _walk(folder: Path, left_out: Collection[Path]) -> Iterator[str]:
    """Hidden files and folders are passed over, and a link is followed once."""
    visited = set(map(os.path.realpath, (folder, *left_out)))
    for parent, folders, files in os.walk(folder, onerror=_warn, followlinks=True):
        inside = [Path(parent, name) for name in sorted(folders) if not name.startswith(".")]
        folders.clear()
        for path in sorted(inside, key=os.path.islink):
            if os.path.realpath(path) not in visited and not os.path.exists(path / COPIES_MARK):
                visited.add(os.path.realpath(path))
                folders.append(path.name)
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            if os.path.isfile(path) or not os.path.exists(path):  # a pipe would never end
                yield path.relative_to(folder).as_posix()


def _warn(error: OSError) -> None:
    logger.warning("%s: left out (%s)", error.filename, error.strerror)
