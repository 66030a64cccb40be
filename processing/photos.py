"""Open any photo as a person would see it: upright, 8-bit sRGB, on a white background."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from .errors import PamlError
from .photo_sources import name_of, resolve

MAX_PIXELS = 150_000_000
OVERSHOOT = 1.5  # bicubic resampling stays under this multiple of white
NORMALISED_REACH = 8  # pixels divided by a standard deviation stay under this
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
JPEGS = ("JPEG", "MPO")  # a phone's JPEG with a depth map or a gain map opens as MPO
MIN_REDUCED_SIDE = 720  # pixels: below this, reduced decoding saves too little to be worth a change
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")

File = str | os.PathLike[str] | IO[bytes]

# Pillow opens a 16-bit TIFF in which zero is white only if it is little-endian.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def load_photo(source: Any) -> Image.Image:
    """Return a photo as an upright RGB image.

    source: a path, an http(s) URL, base64, bytes, a file object, a PIL image, a NumPy array or a
        tensor, alone or as a batch of one.
    """
    return load_reduced(source, None)[0]


def load_reduced(source: Any, side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Return a photo, and its whole upright width and height.

    A large JPEG is decoded at a half, a quarter or an eighth, where its edges still reach `side`.
    """
    if len(batch := as_photo_list(source)) != 1:
        raise PamlError(f"this takes one photo, not a batch of {len(batch):,}")
    source = resolve(batch[0])
    if isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        with _opened(source) as image:
            if side and image.format in JPEGS:
                size = _upright_size(image)
                image.draft(None, (max(side, MIN_REDUCED_SIDE),) * 2)
                return _as_displayed(image), size
            photo = _as_displayed(image)
    else:
        photo = _from_memory(source)
    return photo, photo.size


def _from_memory(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        with _naming_faults(name_of(source)):
            _check_size(*source.size)
            return _as_displayed(source)
    if hasattr(source, "shape"):
        with _naming_faults("the photo"):
            return _as_displayed(_from_array(source))
    raise PamlError(
        "a photo is a path, a URL, base64, bytes, a file, a PIL image, an array or a tensor, "
        f"not {type(source).__name__}"
    )


def as_photo_list(images: Any) -> list[Any]:
    """Accept one photo, a list of them, or a stack."""
    is_many = isinstance(images, list | tuple) or getattr(images, "ndim", None) == 4
    return list(images) if is_many else [images]


def photo_size(file: File) -> tuple[int, int]:
    """Return the upright photo's width and height, from its header. Text is only ever a path."""
    with _opened(file) as image:
        return _upright_size(image)


def is_plain(file: File) -> bool:
    """Whether any tool shows it as we do: it is stored upright, and is no HEIC by another name."""
    with _opened(file) as image:
        return _orientation(image) in (None, 1) and image.format != "HEIF"


def _upright_size(image: Image.Image) -> tuple[int, int]:
    width, height = image.size
    # Pillow turns a TIFF as it opens it.
    turned = image.format != "TIFF" and _orientation(image) in QUARTER_TURNS
    return (height, width) if turned else (width, height)


def _orientation(image: Image.Image) -> int | None:
    return image.getexif().get(ExifTags.Base.Orientation)


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    with _naming_faults(name_of(file)), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS decides
        if (head := _head(file)) == b"":
            raise ValueError("the file is empty")
        if head and head[4:].startswith(HEIF_BRANDS) and b"avif" not in head:
            _add_heic_reader()
        with Image.open(file) as image:
            _check_size(*image.size)
            yield image


def _head(file: File) -> bytes | None:
    """A file's first bytes. A pipe's are left for Pillow, since it gives them only once."""
    if not isinstance(file, str | os.PathLike):
        file.seek(0)
        return file.read(32)
    if not os.path.isfile(file):
        return None
    with open(file, "rb") as opened:
        return opened.read(32)


def _add_heic_reader() -> None:
    try:  # by name, or transformers would demand it of everyone who loads this from the Hub
        import_module("pillow_heif").register_heif_opener()
    except ModuleNotFoundError:
        raise ValueError(
            "HEIC needs an extra. Run: pip install pillow-heif, or in PAML's folder: "
            'pip install ".[heic]"'
        ) from None


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise PamlError(f"{name}: no such file") from None
    except UnidentifiedImageError:
        raise PamlError(f"{name}: not an image in a known format, such as JPEG") from None
    except Image.DecompressionBombError:
        raise PamlError(f"{name}: over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({error})"
        raise PamlError(f"{name}: {cause}") from None
    except ValueError as error:
        raise PamlError(f"{name}: {error}") from None
    except Exception as error:  # Pillow's decoders raise all sorts on a damaged file
        raise PamlError(f"{name}: damaged ({error})") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise ValueError("it has no pixels")


def _as_displayed(image: Image.Image) -> Image.Image:
    profile, tags = image.info.get("icc_profile"), getattr(image, "tag_v2", {})
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        clear = values == image.info.get("transparency", np.nan)
        image = Image.fromarray(np.where(clear, np.uint8(255), _deep_grey(values, tags)))
    if image.has_transparency_data:
        straight = image.convert("LA") if image.mode == "La" else image
        backdrop = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(backdrop, straight.convert("RGBA")).convert("RGB")
    if profile:
        image = _to_srgb(image, profile)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # so that loading the result again changes nothing
    return image


def _deep_grey(values: np.ndarray, tiff_tags: Any) -> np.ndarray:
    """Above 8 bits, Pillow gives a TIFF's numbers as stored, whatever its tags say they mean."""
    bits = tiff_tags.get(TiffImagePlugin.BITSPERSAMPLE, (0,))[0]
    if bits == 12:
        values = values / np.float32(4095)
    elif bits == 32 and tiff_tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1:
        values = values.view(np.uint32)
    grey = _to_8_bits(values)
    is_zero_white = tiff_tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    return 255 - grey if is_zero_white else grey


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Apply an embedded colour profile. Like a viewer, ignore one that is broken."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return image
        target = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image


def _from_array(source: Any) -> Image.Image:
    is_tensor = hasattr(source, "detach")
    if is_tensor:
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    array = np.asarray(source)
    if array.ndim == 3:
        first, last = array.shape[0] <= 4, array.shape[2] <= 4
        if first and (is_tensor or not last):
            array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"shape {array.shape} is not a height, a width and up to 4 channels")
    _check_size(array.shape[1], array.shape[0])
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    return Image.fromarray(_to_8_bits(array))


def _to_8_bits(array: np.ndarray) -> np.ndarray:
    """Scale from the type's range, or where that says nothing, from the least range that fits."""
    if array.dtype == np.uint8:
        return array
    low, high = float(array.min()), float(array.max())
    is_float = array.dtype.kind == "f"
    if not (high < np.inf and (low >= 0 or (is_float and _is_ringing(array, low, high)))):
        raise ValueError(f"its values run from {low:g} to {high:g}; pass unnormalised pixels")
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        white = 65535.0
    elif array.dtype.kind in "fb" and high < OVERSHOOT:
        white = 1.0
    else:
        white = 255.0 if high < (255 * OVERSHOOT if is_float else 256) else max(65535.0, high)
    return (array.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)


def _is_ringing(array: np.ndarray, low: float, high: float) -> bool:
    """Resampling dips a little below 0 beside edges. Normalising puts much of a photo there."""
    if OVERSHOOT <= high < NORMALISED_REACH or low < high * (1 - OVERSHOOT):
        return False
    below, above = (part.sum(dtype=float) for part in (array.clip(max=0), array.clip(min=0)))
    return bool(-below < above / 4)
