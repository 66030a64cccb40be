"""What the names of files and folders say about an export."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from .splits import split_of_folder

PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".mpo", ".pbm", ".pgm", ".ppm"),
}
INNER_FOLDERS = ("annotations", "labels", "images", "jpegimages")
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")  # of what systems and editors leave behind


def photo_suffix(name: str) -> str:
    """A name's suffix as it is written, or "" if that is no photo's."""
    return suffix if (suffix := os.path.splitext(name)[1]).lower() in PHOTO_SUFFIXES else ""


def entries(folder: Path, only_folders: bool = False) -> list[Path]:
    """What a person sees in a folder, if there is one."""
    return [folder / each.name for each in _scan(folder) if not only_folders or _is_folder(each)]


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """Files, and links that lead nowhere, so that those can be named as missing."""
    return [
        folder / each.name
        for each in _scan(folder)
        if suffixes is None or os.path.splitext(each.name)[1].lower() in suffixes
        if each.is_file(follow_symlinks=False) or os.path.isfile(each) or not os.path.exists(each)
    ]


def files_below(folder: Path, suffixes: Collection[str], depth: int = 20) -> Iterator[Path]:
    """The files down to a depth, the nearest first. A linked folder is followed once."""
    waiting, seen = deque([(folder, 0)]), set()
    while waiting:
        place, level = waiting.popleft()
        if os.path.isdir(place) and (real := os.path.realpath(place)) not in seen:
            seen.add(real)
            yield from files_in(place, suffixes)
            if level < depth:
                waiting += [(path, level + 1) for path in entries(place, only_folders=True)]


def split_folders(folder: Path) -> dict[str, list[Path]]:
    """The folders in a folder that are named after a split."""
    found: dict[str, list[Path]] = {}
    for path in entries(folder, only_folders=True):
        if split := split_of_folder(path.name):
            found.setdefault(split, []).append(path)
    return found


def export_name(folder: Path) -> str:
    """The name of the export that a folder is part of: aquarium, for aquarium/train/labels."""
    names = (path.name for path in (folder, *folder.parents[:2]))
    own = (name for name in names if name.lower() not in INNER_FOLDERS)
    return next((name for name in own if name and not split_of_folder(name)), folder.name)


def name_from(home: Path, photo: Path) -> str:
    """A photo's name in a row. A relative one lets --images stand in for `home`."""
    return (photo.relative_to(home) if photo.is_relative_to(home) else photo).as_posix()


def _scan(folder: Path) -> list[os.DirEntry[str]]:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return []
    with os.scandir(folder) as found:
        shown = [each for each in found if not each.name.startswith(HIDDEN_PREFIXES)]
    return sorted(shown, key=lambda each: each.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
