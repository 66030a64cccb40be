"""The picture for a model's card: a photo with that model's own answers."""

import io
from pathlib import Path

from ..core.downloads import locate
from ..kinds import kind_of
from ..processing.photos import load_photo
from .drawing import draw_found

LONG_EDGE = 1024


def draw_sample(model: str | None, path: Path, phrases: list[str] | None) -> bytes:
    """Return a JPEG of pixels alone: `load_photo` leaves behind all metadata, such as the place."""
    photo, folder = load_photo(path), locate(model)
    found, caption = kind_of(folder).load_card().answer(folder, photo, phrases)
    width = photo.width
    photo.thumbnail((LONG_EDGE, LONG_EDGE))
    found = [row | {"box": [value * photo.width / width for value in row["box"]]} for row in found]
    draw_found(photo, found, caption).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()
