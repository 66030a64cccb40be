"""Fit photos to the model's square input, and carry its boxes back. This needs no torch.

A size in this file is a (height, width), as elsewhere in transformers.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from .errors import PamlError
from .photos import as_photo_list, load_reduced

Size = tuple[int, int]


class ResizeAndPad:
    """With `do_pad`, the long edge is scaled to `image_size`, and the rest of the square is
    filled below or to the right. Without it, the photo is stretched.

    image_sizes: the sizes that the model takes, where it takes several.
    threshold: the default threshold for a phrase's best box. With None, every phrase gets one.
    instance_threshold: the default threshold for every instance, where the model can give them.
    tiles: whether the model was trained with tiles, and so gets them by default.
    skip_margin: how far the head may raise a name's logit from under the threshold, where that is
        known. Of many names, those that lie further under it are skipped.
    """

    image_sizes: list[int] | None = None
    threshold: float | None = None
    instance_threshold: float | None = None
    tiles: bool | None = None
    skip_margin: float | None = None

    def __init__(
        self, image_size: int, do_pad: bool, image_mean: Sequence[float], image_std: Sequence[float]
    ) -> None:
        self.image_size = image_size
        self.do_pad = do_pad
        self.image_mean = list(image_mean)
        self.image_std = list(image_std)

    def at(self, size: int | None) -> Self:
        """The same at another size, or with None at its own."""
        if size is None or size == self.image_size:
            return self
        if size not in (sizes := self.image_sizes or [self.image_size]):
            choice = "one of " + ", ".join(map(str, sizes)) if sizes[1:] else f"only {sizes[0]}"
            raise PamlError(f"this model's size is {choice} pixels, not {size!r}")
        resized = copy.copy(self)
        resized.image_size = int(size)
        return resized

    def fit(self, images: Any) -> dict[str, np.ndarray]:
        """Return `pixel_values`, the upright `photo_sizes`, and with padding a `pixel_mask`."""
        sources = as_photo_list(images)
        mean, std = np.array([self.image_mean, self.image_std], np.float32)[..., None, None]
        pixels = np.zeros((len(sources), 3, self.image_size, self.image_size), np.float32)
        sizes = []
        for canvas, source in zip(pixels, sources, strict=True):
            fitted, size = self.load(source)
            sizes.append(size)
            values = np.asarray(fitted).transpose(2, 0, 1).astype(np.float32, order="C")
            canvas[:, : fitted.height, : fitted.width] = (values / 255 - mean) / std
        return {"pixel_values": pixels, **self.layout(sizes)}

    def load(self, source: Any) -> tuple[Image.Image, Size]:
        """Return a photo at the model's scale, and its own size."""
        photo, (width, height) = load_reduced(source, self.image_size)
        return self.resize(photo, (height, width)), (height, width)

    def resize(self, photo: Image.Image, whole: Size | None = None) -> Image.Image:
        """Doing it twice changes nothing, so a loader can do it ahead of the model."""
        height, width = self.fitted_size(*whole or (photo.height, photo.width))
        return photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)

    def layout(self, sizes: Sequence[Size]) -> dict[str, np.ndarray]:
        """The inputs that follow from the photos' sizes alone."""
        inputs = {"photo_sizes": np.array(sizes, np.int64)}
        if self.do_pad:
            inputs["pixel_mask"] = np.zeros((len(sizes), self.image_size, self.image_size), bool)
            for mask, size in zip(inputs["pixel_mask"], sizes, strict=True):
                height, width = self.fitted_size(*size)
                mask[:height, :width] = True
        return inputs

    def fitted_size(self, height: int, width: int) -> Size:
        """The size of the part of the input that a photo takes up."""
        if not self.do_pad:
            return self.image_size, self.image_size
        scale = self.image_size / max(height, width)
        return max(1, round(height * scale)), max(1, round(width * scale))

    def to_pixels(self, boxes_cxcywh: np.ndarray, size: Size, target: Size) -> np.ndarray:
        """Turn the model's boxes on a photo of `size` into xyxy, inside a photo of `target`."""
        centre, half = boxes_cxcywh[..., :2], boxes_cxcywh[..., 2:] / 2
        corners = np.concatenate([centre - half, centre + half], -1)
        return (corners / self._extent(size)).clip(0, 1) * _edges(target)

    def from_pixels(self, boxes_xyxy: np.ndarray, size: Size) -> np.ndarray:
        corners = boxes_xyxy / _edges(size) * self._extent(size)
        low, high = corners[:, :2], corners[:, 2:]
        return np.concatenate([(low + high) / 2, high - low], -1)

    def _extent(self, size: Size) -> np.ndarray:
        return _edges(self.fitted_size(*size)) / self.image_size


def _edges(size: Size) -> np.ndarray:
    height, width = size
    return np.array([width, height, width, height], np.float32)
