"""Each found object as a picture of its own, in a folder for its phrase."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from ..core.digests import value_digest
from ..core.errors import PamlError
from ..core.files import PARTIAL, remove
from ..core.pictures import save_picture
from ..data.masks import Patch, pixel_window
from .label.sources import COPIES_MARK
from .shots import Shot

CROPS_MARK = ".crops-by-paml"
NOT_IN_A_NAME = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]')
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # of Windows
MAX_NAME_BYTES = 120
CROP_NAME = re.compile(r"(.*-[0-9a-f]{8})(_\d+)+\.png", re.DOTALL)
CLEAR = 255, 255, 255, 0  # white, for a tool that drops the transparency


def check_crop_folder(folder: Path, other_outputs: Iterable[Path | None]) -> None:
    for other in filter(None, other_outputs):
        if (
            folder.resolve() in other.resolve().parents
            or other.resolve() in folder.resolve().parents
        ):
            raise PamlError(f"{folder}: the crops need a folder apart from {other}")
    if folder.is_file():
        raise PamlError(f"{folder}: this is a file. Name a folder for the crops.")
    if any(folder.glob("[!.]*")) and not (folder / CROPS_MARK).exists():
        raise PamlError(f"{folder}: it already holds files. Choose a new or empty folder.")


def write_crops(shots: Iterable[Shot], phrases: Sequence[str], folder: Path) -> int:
    """They replace the earlier crops of these files and phrases, and all others stay.

    Return their number.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for mark in CROPS_MARK, COPIES_MARK:
        (folder / mark).touch()
    homes, stems, written = _homes(folder, phrases), set(), set()
    for shot in shots:
        plain = _plain(str(PurePosixPath(shot.name).with_suffix("")))
        stems.add(stem := f"{plain}-{value_digest([shot.name, shot.digest])[:8]}")
        start = stem if shot.frame is None else f"{stem}_{shot.frame:06d}"
        photo, counts = shot.load() if shot.rows else Image.Image(), Counter[str]()
        for row in shot.rows:
            counts[phrase := row["phrase"]] += 1
            path = homes[phrase] / f"{start}_{row.get('track_id', counts[phrase])}.png"
            save_picture(cut_out(photo, row), path, compress_level=3)
            written.add(str(path))
    for path in [path for home in homes.values() for path in home.glob("*.png")]:
        is_ours = (parts := CROP_NAME.fullmatch(path.name)) and parts[1] in stems
        if (is_ours and str(path) not in written) or path.name.startswith(PARTIAL):
            remove(path)
    return len(written)


def cut_out(photo: Image.Image, row: dict[str, Any]) -> Image.Image:
    """The row's box, transparent outside any mask."""
    x0, y0, x1, y1 = window = pixel_window(row["box"], photo.size)
    if "mask" not in row:
        return photo.crop(window)
    patch, picture = Patch.of(row["mask"]), Image.new("RGBA", (x1 - x0, y1 - y0), CLEAR)
    place = patch.left - x0, patch.top - y0
    picture.paste(photo.crop(patch.window), place, Image.fromarray(patch.pixels))
    return picture


def _homes(folder: Path, phrases: Sequence[str]) -> dict[str, Path]:
    """A phrase that cannot be a folder's name as it is gets a mark of its own, to stay apart."""
    homes, namesakes = {}, Counter(phrase.casefold() for phrase in set(phrases))
    for phrase in phrases:
        name = _plain(phrase)
        is_fit = name == phrase and namesakes[phrase.casefold()] == 1
        homes[phrase] = folder / (name if is_fit else f"{name}-{value_digest(phrase)[:8]}")
    return homes


def _plain(text: str) -> str:
    name = NOT_IN_A_NAME.sub("_", text).encode()[-MAX_NAME_BYTES:].decode(errors="ignore")
    name = name.strip(". ")
    return f"_{name}" if DEVICES.fullmatch(name) or not name else name
