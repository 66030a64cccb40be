"""The formats that the demo takes. Pillow knows more, and runs one of them, EPS, as a program."""

from pathlib import Path

from PIL import Image
from pillow_heif import register_heif_opener

from ...core.errors import PamlError

FORMATS = {"JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM"}
ADVICE = "Choose a photo such as a JPEG, PNG, WebP or HEIC."

Image.init()
register_heif_opener()


def check_format(path: Path) -> None:
    try:
        Image.open(path, formats=[name for name in Image.ID if name in FORMATS]).close()
    except Image.DecompressionBombError:
        return  # the reader names the limit
    except Exception:  # Pillow raises all sorts
        raise PamlError(f"{path.name}: not an image that the demo can open. {ADVICE}") from None
