"""What there is to label: a video, or the photos in a folder and below it."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

from ...core.errors import PamlError
from ...data.layout import PHOTO_SUFFIXES

logger = logging.getLogger(__name__)

YOLO_MARK = ".labelled-by-paml"  # in a folder whose photos are only copies of others
NOT_A_VIDEO = "this is a photo. Name its folder, or use `paml ground`."


def is_video(source: Path) -> bool:
    """Tell a file that may be a video from a folder, and refuse what is neither."""
    if source.is_dir():
        return False
    if not source.is_file():
        cause = "not a folder or a file" if source.exists() else "no such folder or video"
        raise PamlError(f"{source}: {cause}. Name a folder of photos, or a video file.")
    if source.suffix.lower() in PHOTO_SUFFIXES:
        raise PamlError(f"{source}: {NOT_A_VIDEO}")
    if source.name.encode(errors="replace").decode() != source.name:
        raise PamlError(f"{str(source)!a}: its name is not valid Unicode")
    return True


def find_photos(folder: Path, left_out: Collection[Path] = ()) -> list[str]:
    """Sorted paths below the folder. Hidden ones are passed over, and a link is followed once."""
    visited = set(map(os.path.realpath, (folder, *left_out)))
    photos, others = [], []
    for parent, folders, files in os.walk(folder, onerror=_warn, followlinks=True):
        inside = [Path(parent, name) for name in sorted(folders) if not name.startswith(".")]
        folders.clear()
        for path in sorted(inside, key=os.path.islink):
            if os.path.realpath(path) not in visited and not os.path.exists(path / YOLO_MARK):
                visited.add(os.path.realpath(path))
                folders.append(path.name)
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            is_special = os.path.exists(path) and not os.path.isfile(path)  # a pipe would never end
            if path.suffix.lower() in PHOTO_SUFFIXES and not is_special:
                photos.append(path.relative_to(folder).as_posix())
            elif os.path.realpath(path) not in visited:
                others.append(path.name)
    if others:
        logger.info("Files that are not photos: %d, such as %s", len(others), min(others))
    if not photos:
        raise PamlError(f"{folder}: it holds no photos")
    return sorted(photos)


def _warn(error: OSError) -> None:
    logger.warning("%s: left out (%s)", error.filename, error.strerror)
