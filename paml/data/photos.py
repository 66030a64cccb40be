"""Make sure that the photos which annotations name are there, and that they open."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.errors import PamlError
from ..core.progress import progress
from ..processing.photos import load_photo, photo_size
from .boxes import Floats
from .photo_search import PhotoSearch

LAST_BYTES = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of a whole JPEG and a whole PNG


@dataclass
class Photos:
    """The named photos, in order. One that is missing or unreadable has a size of NaN."""

    paths: list[str]
    sizes: Floats
    missing: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # "name: cause"


def open_photos(names: Sequence[str], search: PhotoSearch) -> Photos:
    """Locate each photo and read its size."""
    photos = Photos([], np.full((len(names), 2), np.nan))
    for index, name in enumerate(progress(names, "Checking photos", "photos")):
        path = name and search.find(name)
        photos.paths.append(path)
        if path:
            try:
                photos.sizes[index] = _measure(path)
            except PamlError as error:
                photos.unreadable.append(str(error).replace(path, name))
        elif name:
            doubt = search.doubts.get(name)
            photos.missing.append(f"{name} ({doubt})" if doubt else name)
    return photos


def _measure(path: str) -> tuple[int, int]:
    """The upright size of a photo. It is decoded only if its file does not end as it should."""
    size = photo_size(path)
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 8))
        if not file.read().endswith(LAST_BYTES):
            load_photo(Path(path))
    return size
