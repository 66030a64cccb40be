"""A photo that is kept for later, whatever then becomes of its file, its URL or its array."""

import io
import os
from pathlib import Path
from typing import Any

from PIL import Image

from ..processing.photo_sources import name_of, resolve
from ..processing.photos import as_photo_list, load_photo, photo_size

HeldPhoto = io.BytesIO | Image.Image


def hold(source: Any) -> HeldPhoto:
    """A file is kept as its bytes, which are far fewer than its pixels."""
    source = resolve(batch[0]) if len(batch := as_photo_list(source)) == 1 else source
    is_path = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    if not (is_path or hasattr(source, "read")):
        return load_photo(source)
    photo_size(source)  # what is no photo is refused unread
    if not is_path:
        source.seek(0)
    held = io.BytesIO(Path(source).read_bytes() if is_path else source.read())
    held.name = name_of(source)
    return held
