"""Masks as boolean arrays and as COCO's run-length encoding. This needs only NumPy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..processing.tiles import Window

Rle = dict[str, Any]  # `size`, as height and width, and `counts`, down each column in turn

# A count is written five bits to a character, the lowest first.
FIRST_CHARACTER, SIGN, MORE = 48, 0x10, 0x20
MOST_BITS = 35


class Patch(NamedTuple):
    """A part of a mask that holds all of its pixels. size: the photo's width and height."""

    pixels: np.ndarray
    left: int
    top: int
    size: tuple[int, int]

    @classmethod
    def of(cls, mask: np.ndarray | Rle) -> "Patch":
        """The smallest one."""
        if isinstance(mask, dict):
            height, width = mask["size"]
            ends = np.cumsum(read_counts(mask))
            pixels, left = _columns(ends[: len(ends) // 2 * 2], height)
        else:
            (height, width), pixels, left = mask.shape, mask, 0
        if not (rows := np.flatnonzero(pixels.any(1))).size:
            return cls(np.zeros((0, 0), bool), 0, 0, (width, height))
        band = pixels[rows[0] : rows[-1] + 1]
        first, last = np.flatnonzero(band.any(0))[[0, -1]].tolist()
        return cls(band[:, first : last + 1], left + first, int(rows[0]), (width, height))

    @property
    def window(self) -> Window:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    def to_array(self, out: np.ndarray | None = None) -> np.ndarray:
        """The rest of the array is never written, and so takes no memory. out: all zeros."""
        out = np.zeros(self.size[::-1], bool) if out is None else out
        x0, y0, x1, y1 = self.window
        out[y0:y1, x0:x1] = self.pixels
        return out

    def to_rle(self) -> Rle:
        turned = Patch(self.pixels.T, self.top, self.left, self.size[::-1])
        return {"size": [*turned.size], "counts": write_counts(turned.runs())}

    def runs(self) -> list[int]:
        """The lengths of the runs outside and inside by turns, along each row of the photo."""
        width, height = self.size
        y, x = np.nonzero(np.diff(np.pad(self.pixels, [(0, 0), (1, 1)])))
        edges, times = np.unique((y + self.top) * width + x + self.left, return_counts=True)
        edges = edges[(times == 1) & (edges < width * height)]  # a run may go on in the next row
        return np.diff(edges, prepend=0, append=width * height).tolist()


def pixel_window(box_xyxy: Sequence[float], size: Sequence[int]) -> Window:
    """The photo's pixels whose centres are in the box, and at least one."""
    x0, y0, x1, y1 = map(round, box_xyxy)
    width, height = size
    x0, y0 = min(max(x0, 0), width - 1), min(max(y0, 0), height - 1)
    return x0, y0, min(max(x1, x0 + 1), width), min(max(y1, y0 + 1), height)


def area(mask: Rle) -> int:
    return sum(read_counts(mask)[1::2])


def write_counts(counts: Sequence[int]) -> str:
    """From the fourth on, a count is given as its difference from the last but one."""
    text = bytearray()
    for place, count in enumerate(counts):
        rest, has_more = count - (counts[place - 2] if place > 2 else 0), True
        while has_more:
            rest, bits = divmod(rest, MORE)
            has_more = rest != (-1 if bits & SIGN else 0)
            text.append(FIRST_CHARACTER + bits + MORE * has_more)
    return text.decode()


def read_counts(mask: Rle) -> list[int]:
    """They may be text or a list. Raises a ValueError unless they cover the mask exactly."""
    (height, width), counts = mask["size"], mask["counts"]
    if isinstance(counts, str | bytes):
        counts = _from_text(counts.encode() if isinstance(counts, str) else counts)
    if not all(type(n) is int and n >= 0 for n in counts) or sum(counts) != height * width:
        raise ValueError(f"its mask's counts do not add up to {width} x {height} pixels")
    return counts


def _from_text(text: bytes) -> list[int]:
    counts: list[int] = []
    count = shift = 0
    for bits in (character - FIRST_CHARACTER for character in text):
        count, shift = count + (bits % MORE << shift), shift + 5
        if not bits & MORE or shift == MOST_BITS:
            count -= 1 << shift if bits & SIGN else 0
            counts.append(count + (counts[-2] if len(counts) > 2 else 0))
            count = shift = 0
    return counts


def _columns(edges: np.ndarray, height: int) -> tuple[np.ndarray, int]:
    """The columns from the first edge to the last, and the number of the first."""
    first, end = (edges[0] // height, -(-edges[-1] // height)) if edges.size else (0, 0)
    lengths = np.diff(edges, prepend=first * height, append=end * height)
    pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return pixels.reshape(-1, height).T, int(first)
