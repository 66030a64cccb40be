"""`ResizeAndPad` as a transformers image processor, with tensors at both ends."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import BaseImageProcessor, BatchFeature

from .errors import PamlError
from .resize_and_pad import ResizeAndPad, Size
from .suppression import (
    ANSWERS,
    CANDIDATES,
    OUTPUTS,
    Prediction,
    choose_threshold,
    is_crowded,
    keep,
    warn_of_crowd,
)

ALBEF_MEAN = (0.48145466, 0.4578275, 0.40821073)
ALBEF_STD = (0.26862954, 0.26130258, 0.27577711)


class PamlImageProcessor(ResizeAndPad, BaseImageProcessor):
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
        ResizeAndPad.__init__(self, image_size, do_pad, image_mean, image_std)

    def preprocess(
        self, images: Any, return_tensors: str | None = "pt", size: int | None = None
    ) -> BatchFeature:
        return BatchFeature(self.at(size).fit(images), return_tensors)

    def to_labels(self, targets_xyxy: Any, size: Size) -> list[Tensor]:
        """Turn one photo's pixel boxes into the model's, (targets, 4) for each phrase.

        A phrase has a box, a list of boxes, or None for an absent object.
        """
        labels = []
        for target in targets_xyxy:
            corners = np.array([] if target is None else _as_lists(target), np.float32)
            is_boxes = corners.size == 0 or (corners.ndim <= 2 and corners.shape[-1] == 4)
            corners = corners.reshape(-1, 4) if is_boxes else corners
            if not (is_boxes and np.isfinite(corners).all() and _have_area(corners)):
                boxes = corners.tolist()
                raise PamlError(f"boxes {boxes} must be pixel x0, y0, x1, y1, with an area")
            labels.append(torch.from_numpy(self.from_pixels(corners, size)))
        return labels

    def post_process_object_detection(
        self,
        outputs: Any,
        threshold: float | None = None,
        target_sizes: Any = None,
        all_instances: bool = False,
    ) -> list[dict[str, Any]]:
        """Return one dict a photo: `boxes` in pixel xyxy, `scores`, and phrase indices as `labels`.

        Boxes are in the upright photo's own pixels, unless `target_sizes` gives other sizes.
        """
        threshold = float(choose_threshold(threshold, all_instances, self))
        sizes = _as_sizes(outputs.get("photo_sizes"))
        targets = _as_sizes(target_sizes) or sizes
        sizes = sizes or targets
        if not sizes or len(targets) != len(sizes):
            raise PamlError("target_sizes needs one (height, width) a photo")
        boxes, scores = CANDIDATES if all_instances else ANSWERS
        results = []
        for own, size, target in zip(by_photo(outputs, len(sizes)), sizes, targets, strict=True):
            if target == size[::-1]:  # PIL reports a rotated phone photo's size as stored
                target = size
            if all_instances and is_crowded(own, self.instance_threshold or 0).any():
                warn_of_crowd()
            proposals = self.to_pixels(own[boxes], size, target), own[scores]
            kinds = own.get("kind_embeddings")
            kept = keep(*proposals, threshold, all_instances, self.instance_threshold, kinds)
            found = {"boxes": kept.boxes_xyxy, "scores": kept.scores, "labels": kept.labels}
            results.append({name: torch.from_numpy(array) for name, array in found.items()})
        return results


def by_photo(outputs: Any, num_photos: int, names: Iterable[str] = OUTPUTS) -> list[Prediction]:
    given = (name for name in names if outputs.get(name) is not None)
    arrays = {name: outputs[name].detach().cpu().float().numpy() for name in given}
    if (photo_index := outputs.get("photo_index")) is None:
        photo_index = torch.arange(len(arrays["scores"])) % num_photos
    index = photo_index.cpu().numpy()
    return [{k: array[index == n] for k, array in arrays.items()} for n in range(num_photos)]


def _as_lists(values: Any) -> Any:
    """Numbers may come in lists, arrays or tensors, at any depth."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(map(_as_lists, values)) if isinstance(values, list | tuple) else float(values)


def _have_area(boxes_xyxy: np.ndarray) -> bool:
    return bool((boxes_xyxy[:, :2] < boxes_xyxy[:, 2:]).all())


def _as_sizes(sizes: Any) -> list[Size]:
    return [] if sizes is None else [(int(height), int(width)) for height, width in sizes]


PamlImageProcessor.register_for_auto_class()
