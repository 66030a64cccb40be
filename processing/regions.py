"""Precomputed regions, as a detector such as Mask R-CNN gives them, checked against their photo."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .errors import PamlError
from .resize_and_pad import Size

OVERHANG_FRACTION = 0.02  # the share of the photo by which a box may overhang


class CheckedRegions(NamedTuple):
    features: np.ndarray  # (regions, width)
    boxes_xyxy: np.ndarray  # (regions, 4), in pixels
    tags: list[str]
    masks: np.ndarray | None  # (regions, rows, columns), over the whole photo


def check_regions(regions: Mapping[str, Any], size: Size) -> CheckedRegions:
    if missing := {"features", "boxes"} - regions.keys():
        raise PamlError(f"the regions lack {' and '.join(sorted(missing))}")
    features, boxes = _numbers(regions, "features"), _numbers(regions, "boxes")
    if not (count := len(features)) and not boxes.size:
        features, boxes = features.reshape(0, features.shape[-1]), boxes.reshape(0, 4)
    if features.ndim != 2 or boxes.shape != (count, 4):
        raise PamlError(
            f"features must be (regions, width) and boxes (regions, 4), not {features.shape} and "
            f"{boxes.shape}"
        )
    edges = np.array([size[1], size[0]] * 2, np.float32)
    is_outside = (np.abs(boxes / edges - 0.5) > 0.5 + OVERHANG_FRACTION).any(1)
    for row in np.flatnonzero(is_outside | (boxes[:, :2] >= boxes[:, 2:]).any(1))[:1]:
        raise PamlError(
            f"region {row + 1}: {boxes[row].tolist()} is no x0, y0, x1, y1 in a photo of "
            f"{size[1]} x {size[0]} pixels"
        )
    if count and boxes.max() <= 1 + OVERHANG_FRACTION < 2 < min(size):
        raise PamlError("the boxes look like fractions of the photo. Give them in pixels.")

    tags = np.asarray(regions.get("tags", []))
    if tags.size and (tags.dtype.kind not in "US" or tags.shape != (count,)):
        raise PamlError(f"tags must be one text for each of the {count} regions, not class numbers")
    words = [
        tag.decode(errors="replace") if isinstance(tag, bytes) else tag for tag in tags.tolist()
    ]
    masks = None if regions.get("masks") is None else _masks(regions, boxes / edges, size)
    return CheckedRegions(features, boxes.clip(0, edges), words, masks)


def _masks(regions: Mapping[str, Any], fractions: np.ndarray, size: Size) -> np.ndarray | None:
    masks, count = _numbers(regions, "masks"), len(fractions)
    if not count:
        return None
    masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks  # torchvision's
    if masks.ndim != 3 or len(masks) != count or not masks.size or masks.min() < 0:
        raise PamlError(f"masks must be ({count}, rows, columns) and not negative: {masks.shape}")
    rows, columns = masks.shape[1:]
    has_shape = abs(rows * size[1] - columns * size[0]) <= 1.5 * max(size)
    lows = np.floor(fractions[:, :2] * (columns, rows)).clip(min=0).astype(int)
    highs = np.ceil(fractions[:, 2:] * (columns, rows)).astype(int)
    for number, (mask, (x0, y0), (x1, y1)) in enumerate(zip(masks, lows, highs, strict=True), 1):
        if not has_shape or mask[y0:y1, x0:x1].sum(dtype=float) < mask.sum(dtype=float) / 2:
            raise PamlError(
                f"region {number}: its mask of {columns} x {rows} does not fit its box in the "
                f"{size[1]} x {size[0]} photo. A mask covers the whole photo, and not only its box."
            )
    return masks


def _numbers(regions: Mapping[str, Any], name: str) -> np.ndarray:
    values = regions[name]
    try:
        array = np.atleast_1d(values.detach().cpu().float() if hasattr(values, "cpu") else values)
        if (
            name != "masks" or array.dtype.kind not in "buif"
        ):  # masks are large, and stay as they are
            array = array.astype(np.float32)
    except (TypeError, ValueError):
        raise PamlError(f"{name} is not an array of numbers") from None
    if not np.isfinite(array).all():
        raise PamlError(f"{name} holds values that are not finite")
    return array
