"""The one way to save a picture."""

from pathlib import Path
from typing import Any

from PIL import Image

from .errors import PamlError
from .files import buffered_write


def save_picture(picture: Image.Image, path: str | Path, **options: Any) -> None:
    """Write it whole or not at all, in the format that the suffix names. `options` are Pillow's."""
    with buffered_write(path) as file:
        try:
            picture.save(file, **options)
        except (OSError, ValueError, RuntimeError) as error:  # as for one that is too wide
            cause = f"this format cannot hold the picture ({error})"
            raise PamlError(f"{path}: {cause}. End it in .png.") from None
