"""`Fitting` as a transformers image processor, with tensors at both ends."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import BaseImageProcessor, BatchFeature

from .errors import PamlError
from .fitting import Fitting, Size

ALBEF_MEAN = (0.48145466, 0.4578275, 0.40821073)
ALBEF_STD = (0.26862954, 0.26130258, 0.27577711)


class PamlImageProcessor(Fitting, BaseImageProcessor):
    model_input_names: ClassVar = ["pixel_values", "pixel_mask", "photo_sizes"]

    def __init__(
        self,
        image_size: int = 256,
        do_pad: bool = True,
        image_mean: Sequence[float] = ALBEF_MEAN,
        image_std: Sequence[float] = ALBEF_STD,
        **kwargs: Any,
    ) -> None:
        BaseImageProcessor.__init__(self, **kwargs)
        Fitting.__init__(self, image_size, do_pad, image_mean, image_std)

    def preprocess(self, images: Any, return_tensors: str | None = "pt") -> BatchFeature:
        return BatchFeature(self.fit(images), return_tensors)

    def to_labels(self, boxes_xyxy: Any, size: Size) -> Tensor:
        """Turn one photo's pixel boxes into the model's. None, an absent object, gives zeros."""
        present = np.array([box is not None for box in boxes_xyxy], bool)
        rows = [[0.0] * 4 if box is None else list(map(float, box)) for box in boxes_xyxy]
        corners = np.array(rows, np.float32).reshape(-1, 4)
        if not (np.isfinite(corners).all() and (corners[:, :2] < corners[:, 2:])[present].all()):
            raise PamlError(f"boxes {corners.tolist()} must be pixel x0, y0, x1, y1, with an area")
        return torch.from_numpy(self.from_pixels(corners, size))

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
        boxes, scores = (outputs[name].detach().cpu().float() for name in ("pred_boxes", "scores"))
        photo_index = outputs.get("photo_index")
        if photo_index is None:
            photo_index = torch.arange(len(scores)) % len(sizes)

        results = []
        for photo, (size, target) in enumerate(zip(sizes, targets, strict=True)):
            if target == size[::-1]:  # PIL reports a rotated phone photo's size as stored
                target = size
            rows = photo_index.cpu() == photo
            boxes_xyxy = torch.from_numpy(self.to_pixels(boxes[rows].numpy(), size, target))
            kept = (~(scores[rows] < threshold)).nonzero()[:, 0]
            results.append(
                {"boxes": boxes_xyxy[kept], "scores": scores[rows][kept], "labels": kept}
            )
        return results


def _as_sizes(sizes: Any) -> list[Size]:
    return [] if sizes is None else [(int(height), int(width)) for height, width in sizes]


PamlImageProcessor.register_for_auto_class()
