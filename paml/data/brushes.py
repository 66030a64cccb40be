"""Label Studio's brush masks: the bytes of an RGBA picture, packed as runs in a stream of bits.

The header has their number, the bits in each, and four widths for a run's length. A run says
whether it repeats one value, which width it uses and its length, and then has its values.
"""

from collections.abc import Sequence

import numpy as np

from ..processing.photos import MAX_PIXELS
from .masks import Patch

CHANNELS = 4
WIDTHS = (3, 4, 8, 16)  # bits
LONGEST_RUN = 1 << WIDTHS[-1]


def write_brush(mask: Patch) -> list[int]:
    width, height = mask.size
    bits = [f"{width * height * CHANNELS:032b}{8 - 1:05b}", *(f"{n - 1:04b}" for n in WIDTHS)]
    for turn, pixels in enumerate(mask.runs()):
        for left in range(pixels * CHANNELS, 0, -LONGEST_RUN):
            bits.append(f"111{min(left, LONGEST_RUN) - 1:016b}{turn % 2 * 255:08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


def read_brush(packed: Sequence[int], size: Sequence[float]) -> Patch:
    """The pixels that are not transparent. size: the photo's width and height."""
    (width, height), stream = map(int, size), _Bits(packed)
    count, value_bits = stream.number(32), stream.number(5) + 1
    if count != width * height * CHANNELS or width * height > MAX_PIXELS or value_bits != 8:
        raise ValueError(f"its brush mask is not of a photo of {width} x {height} pixels")
    widths = [stream.number(4) + 1 for _ in WIDTHS]
    values, done = np.zeros(count, bool), 0
    while done < count:
        repeats = stream.number(1)
        length = stream.number(widths[stream.number(2)]) + 1
        run = stream.take(8 if repeats else 8 * length).reshape(-1, 8).any(1)
        values[done : done + length] = run
        done += length
    return Patch.of(values.reshape(height, width, CHANNELS)[..., -1])


class _Bits:
    def __init__(self, packed: Sequence[int]) -> None:
        self.left = np.unpackbits(np.array(packed, np.uint8))

    def take(self, count: int) -> np.ndarray:
        if count > len(self.left):
            raise ValueError("its brush mask is cut short")
        taken, self.left = self.left[:count], self.left[count:]
        return taken

    def number(self, count: int) -> int:
        return int((self.take(count) + ord("0")).tobytes(), 2)
