"""The one way to save a picture."""

from pathlib import Path
from typing import Any

from PIL import Image

from .errors import PamlError
from .files import buffered_write

MAX_JPEG_SIDE = 65_500  # pixels


def photo_suffix_for(size: tuple[int, int]) -> str:
    """JPEG's, unless it cannot hold a photo of this size."""
    return ".jpg" if max(size) <= MAX_JPEG_SIDE else ".png"


def save_picture(picture: Image.Image, path: str | Path, **options: Any) -> None:
    """Write it whole or not at all, in the format that the suffix names. `options` are Pillow's."""
    with buffered_write(path) as file:
        try:
            picture.save(file, **options)
        except (OSError, ValueError, RuntimeError) as error:  # as for one that is too wide
            cause = f"this format cannot hold the picture ({error})"
            raise PamlError(f"{path}: {cause}. End it in .png.") from None
