"""Cover a photo with overlapping tiles. This needs no torch.

A window is a part of the photo, as pixel xyxy. The first of a photo's windows is the whole of it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from .photos import load_reduced
from .resize_and_pad import ResizeAndPad

OVERLAP = 0.25  # of a tile's side
TILE_SIDE = 864  # pixels, unless that would give a photo fewer than 2 tiles or far more than 12
MOST_IN_A_ROW, MOST_TILES = 16, 64
STRIP_ASPECT = 2.25  # a longer photo is a strip. A phone's screen is not.
# Things are as large as a strip is narrow, so its tiles overlap more.
STRIP_TILE_ASPECT, STRIP_OVERLAP = 4 / 3, 0.5

Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Crops:
    """A photo's windows at the model's size, which take little memory however large it was.

    num_in_strip: how many windows, from the second on, are the tiles along a strip.
    source: the photo, reduced, where a crowd may yet need tiles.
    """

    windows: list[Window]
    photos: list[Image.Image]
    num_in_strip: int = 0
    source: Image.Image | None = None

    def cut(self, fit: ResizeAndPad, windows: list[Window]) -> list[Image.Image]:
        assert self.source is not None
        return [_cut(fit, self.source, self.windows[0], window) for window in windows]


def crop(fit: ResizeAndPad, source: Any, tiles: bool | None) -> Crops:
    """tiles: always, never, or with None as the model was trained, or else where they are needed.

    A model with no `threshold` cannot tell a tile that lacks the object, and gets none unasked.
    """
    tiles = fit.tiles if tiles is None else tiles
    photo, (width, height) = load_reduced(source, None if tiles else fit.image_size)
    whole, *finer = windows_of(width, height, bool(tiles))
    adapts = tiles is not False and fit.threshold is not None
    strip = strip_windows(width, height) if adapts else []
    if strip and tiles:
        finer = _grid(whole, min(width, height) / _length_of(2))
    photos = [_cut(fit, photo, whole, window) for window in (whole, *strip, *finer)]
    crops = Crops([whole, *strip, *finer], photos, len(strip))
    if not adapts or fit.instance_threshold is None:
        return crops
    factor = min(photo.size) // (2 * fit.image_size)
    return replace(crops, source=photo.reduce(factor) if factor > 1 else photo)


def windows_of(width: int, height: int, tiles: bool) -> list[Window]:
    """The whole photo, and with `tiles` those that show small objects."""
    whole = 0, 0, width, height
    side = max(TILE_SIDE, math.sqrt(width * height) / 2.75)
    side = min(side, max(width, height) / _length_of(2))
    return [whole, *_grid(whole, side)] if tiles else [whole]


def strip_windows(width: int, height: int) -> list[Window]:
    """One row of tiles, in order, or none if the photo is not a strip."""
    short, long = sorted((width, height))
    if long <= STRIP_ASPECT * short:
        return []
    spans = _spans(0, long, STRIP_TILE_ASPECT * short, STRIP_OVERLAP, MOST_TILES)
    return [(a, 0, b, height) if width > height else (0, a, width, b) for a, b in spans]


def quarters(window: Window) -> list[Window]:
    x0, y0, x1, y1 = window
    return _grid(window, max(x1 - x0, y1 - y0) / _length_of(2))


def _grid(window: Window, side: float) -> list[Window]:
    left, top, right, bottom = window
    columns, rows = _spans(left, right, side), _spans(top, bottom, side)
    tiles = dict.fromkeys((x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns)
    return [tile for tile in tiles if tile != window]


def _spans(
    low: int, high: int, side: float, overlap: float = OVERLAP, most: int = MOST_IN_A_ROW
) -> list[tuple[int, int]]:
    """As few equal spans as cover the range, with none much longer than `side`."""
    count = math.ceil(((high - low) / side - overlap) / (1 - overlap) - 0.1)
    count = min(max(count, 1), most)
    span = (high - low) / _length_of(count, overlap)
    starts = (low + number * span * (1 - overlap) for number in range(count))
    return [(math.floor(start), min(high, math.ceil(start + span))) for start in starts]


def _length_of(count: int, overlap: float = OVERLAP) -> float:
    """The length of a row of tiles, in tiles."""
    return count - (count - 1) * overlap


def _cut(fit: ResizeAndPad, photo: Image.Image, whole: Window, window: Window) -> Image.Image:
    """`photo` may be smaller than `whole` says."""
    x0, y0, x1, y1 = window
    if window != whole:
        x, y = photo.width / whole[2], photo.height / whole[3]
        photo = photo.crop((int(x0 * x), int(y0 * y), math.ceil(x1 * x), math.ceil(y1 * y)))
    return fit.resize(photo, (y1 - y0, x1 - x0))
