"""Fit photos to the model's square input, and carry boxes there and back."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import BaseImageProcessor, BatchFeature

from .errors import PamlError
from .photos import as_photo_list, load_photo

ALBEF_MEAN = (0.48145466, 0.4578275, 0.40821073)
ALBEF_STD = (0.26862954, 0.26130258, 0.27577711)


class PamlImageProcessor(BaseImageProcessor):
    """With `do_pad`, the long edge is scaled to `image_size`, and the rest of the square is
    filled below or to the right. Without it, the photo is stretched.

    A size in this file is a (height, width), as elsewhere in transformers.
    """

    model_input_names: ClassVar = ["pixel_values", "pixel_mask", "photo_sizes"]

    def __init__(
        self,
        image_size: int = 256,
        do_pad: bool = True,
        image_mean: Sequence[float] = ALBEF_MEAN,
        image_std: Sequence[float] = ALBEF_STD,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_size = image_size
        self.do_pad = do_pad
        self.image_mean = list(image_mean)
        self.image_std = list(image_std)

    def preprocess(self, images: Any, return_tensors: str | None = "pt") -> BatchFeature:
        """Return `pixel_values`, the upright `photo_sizes`, and with padding a `pixel_mask`."""
        sources = as_photo_list(images)
        mean, std = np.array([self.image_mean, self.image_std], np.float32)
        pixels = np.zeros((len(sources), 3, self.image_size, self.image_size), np.float32)
        sizes = []
        for canvas, source in zip(pixels, sources, strict=True):
            photo = load_photo(source)
            sizes.append((photo.height, photo.width))
            height, width = self.fitted_size(*sizes[-1])
            fitted = photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
            values = (np.asarray(fitted, np.float32) / 255 - mean) / std
            canvas[:, :height, :width] = values.transpose(2, 0, 1)
        return BatchFeature({"pixel_values": pixels, **self.layout(sizes)}, return_tensors)

    def layout(self, sizes: Sequence[tuple[int, int]]) -> dict[str, np.ndarray]:
        """The inputs that follow from the photos' sizes alone."""
        inputs = {"photo_sizes": np.array(sizes, np.int64)}
        if self.do_pad:
            inputs["pixel_mask"] = np.zeros((len(sizes), self.image_size, self.image_size), bool)
            for mask, size in zip(inputs["pixel_mask"], sizes, strict=True):
                height, width = self.fitted_size(*size)
                mask[:height, :width] = True
        return inputs

    def fitted_size(self, height: int, width: int) -> tuple[int, int]:
        """The size of the part of the input that a photo takes up."""
        if not self.do_pad:
            return self.image_size, self.image_size
        scale = self.image_size / max(height, width)
        return max(1, round(height * scale)), max(1, round(width * scale))

    def to_labels(self, boxes_xyxy: Any, size: tuple[int, int]) -> Tensor:
        """Turn one photo's pixel boxes into the model's. None, an absent object, gives zeros."""
        absent = torch.tensor([box is None for box in boxes_xyxy], dtype=torch.bool)
        rows = [[0.0] * 4 if box is None else list(map(float, box)) for box in boxes_xyxy]
        corners = torch.tensor(rows).reshape(-1, 4)
        low, high = (corners / _edges(size) * self._extent(size)).chunk(2, -1)
        if not (corners.isfinite().all() and (low < high)[~absent].all()):
            raise PamlError(f"boxes {corners.tolist()} must be pixel x0, y0, x1, y1, with an area")
        return torch.cat([(low + high) / 2, high - low], -1)

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.0, target_sizes: Any = None
    ) -> list[dict[str, Any]]:
        """Return one dict a photo: `boxes` in pixel xyxy, `scores`, and phrase indices as `labels`.

        Boxes are in the upright photo's own pixels, unless `target_sizes` gives other sizes.
        """
        sizes = _as_sizes(outputs.get("photo_sizes"))
        targets = _as_sizes(target_sizes) or sizes
        sizes = sizes or targets
        if not sizes or len(targets) != len(sizes):
            raise PamlError("target_sizes needs one (height, width) a photo")
        centre, extent = outputs["pred_boxes"].detach().cpu().float().chunk(2, -1)
        corners = torch.cat([centre - extent / 2, centre + extent / 2], -1)
        scores = outputs["scores"].detach().cpu().float()
        photo_index = outputs.get("photo_index")
        if photo_index is None:
            photo_index = torch.arange(len(scores)) % len(sizes)

        results = []
        for photo, (size, target) in enumerate(zip(sizes, targets, strict=True)):
            if target == size[::-1]:  # PIL reports a rotated phone photo's size as stored
                target = size
            rows = photo_index.cpu() == photo
            boxes_xyxy = (corners[rows] / self._extent(size)).clamp(0, 1) * _edges(target)
            kept = (~(scores[rows] < threshold)).nonzero()[:, 0]
            results.append(
                {"boxes": boxes_xyxy[kept], "scores": scores[rows][kept], "labels": kept}
            )
        return results

    def _extent(self, size: tuple[int, int]) -> Tensor:
        return _edges(self.fitted_size(*size)) / self.image_size


def _edges(size: tuple[int, int]) -> Tensor:
    height, width = size
    return torch.tensor([width, height, width, height], dtype=torch.float32)


def _as_sizes(sizes: Any) -> list[tuple[int, int]]:
    return [] if sizes is None else [(int(height), int(width)) for height, width in sizes]


PamlImageProcessor.register_for_auto_class()
