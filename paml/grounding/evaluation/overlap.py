"""What counts as a hit. Training's validation and every report use this one definition."""

import numpy as np
from numpy.typing import ArrayLike

from ...processing.box_overlap import box_iou

HIT = 0.5  # an IoU must lie above this


def box_ious(predicted_xyxy: ArrayLike, truth_xyxy: ArrayLike, sizes: ArrayLike) -> np.ndarray:
    """Return each row's IoU, with the prediction clamped to its photo's (width, height)."""
    limits = np.tile(np.asarray(sizes, float).reshape(-1, 2), 2)
    predicted = np.asarray(predicted_xyxy, float).reshape(-1, 4).clip(0, limits)
    return box_iou(predicted, np.asarray(truth_xyxy, float).reshape(-1, 4))


def best_iou(box_xyxy: ArrayLike, targets_xyxy: ArrayLike, size: ArrayLike) -> float:
    """A box's IoU with the target that it fits best, or 0 where there is none."""
    return float(box_ious(box_xyxy, targets_xyxy, size).max(initial=0))


def match_instances(
    boxes_xyxy: np.ndarray, targets_xyxy: ArrayLike, size: ArrayLike, threshold: float = HIT
) -> list[bool]:
    """Which of the boxes, best first, are hits. A target can be hit only once."""
    left, hits = np.asarray(targets_xyxy, float).reshape(-1, 4), []
    for box in boxes_xyxy:
        ious = box_ious(box, left, size)
        hits.append(bool(ious.max(initial=0) > threshold))
        left = np.delete(left, ious.argmax(), 0) if hits[-1] else left
    return hits


def accuracy(ious: np.ndarray, threshold: float = HIT) -> float:
    """The percentage of hits."""
    return float(100 * (ious > threshold).mean())
