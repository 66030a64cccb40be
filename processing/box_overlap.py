"""Intersection over union of boxes in NumPy. This needs no torch."""

import numpy as np


def box_iou(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """The IoU of boxes (..., 4), which broadcast: `box_iou(a[:, None], b)` compares every pair.

    It is 0 where a box has no area, has its corners swapped, or holds a NaN.
    """
    # With each coordinate contiguous, NumPy's inner loops run over the boxes.
    ax0, ay0, ax1, ay1 = np.moveaxis(a_xyxy, -1, 0).copy()
    bx0, by0, bx1, by1 = np.moveaxis(b_xyxy, -1, 0).copy()
    width = np.maximum(np.minimum(ax1, bx1) - np.maximum(ax0, bx0), 0)
    height = np.maximum(np.minimum(ay1, by1) - np.maximum(ay0, by0), 0)
    intersection = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - intersection
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(intersection / union, 0)
