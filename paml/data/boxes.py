"""Box formats, and their conversion to pixel xyxy."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .options import FRACTION

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_FRACTION = 2  # a box may stick out of its photo, but a number beyond this counts pixels


def to_xyxy(boxes: Floats, box_format: str, sizes: Floats) -> Floats:
    """Convert (rows, 4) boxes to pixel xyxy at `sizes`, which are (rows, 2) widths and heights."""
    first, second = boxes[:, :2], boxes[:, 2:]
    layout = box_format.removesuffix(FRACTION)
    with np.errstate(invalid="ignore", over="ignore"):  # the checks name such boxes
        if layout == "xywh":
            boxes = np.hstack([first, first + second])
        elif layout == "cxcywh":
            boxes = np.hstack([first - second / 2, first + second / 2])
        return boxes * np.tile(sizes, 2) if box_format.endswith(FRACTION) else boxes


def turn_upright(boxes_xyxy: Floats, sizes: Floats, orientations: NDArray[np.int8]) -> Floats:
    """Move boxes from photos' stored pixels to the upright ones, of which `sizes` are."""
    turns = orientations[:, None]
    boxes = np.where(turns >= 5, boxes_xyxy[:, [1, 0, 3, 2]], boxes_xyxy)
    mirrored = np.hstack([np.isin(turns, (2, 3, 6, 7)), np.isin(turns, (3, 4, 7, 8))])
    return np.where(np.tile(mirrored, 2), np.tile(sizes, 2) - boxes[:, [2, 3, 0, 1]], boxes)


def as_numbers(values: Any, count: int = 4, what: str = "the box") -> list[float]:
    if not isinstance(values, list | tuple) or bool in map(type, values) or None in values:
        raise ValueError(f"{what} is not a list of numbers")
    if len(values) != count:
        raise ValueError(f"{what} should have {count} numbers, but has {len(values)}")
    return [float(value) for value in values]


def check_fractions(box: list[float]) -> list[float]:
    if max(map(abs, box)) > MAX_FRACTION:
        raise ValueError("its numbers should be fractions of the photo, from 0 to 1")
    return box


def corners(box_xywh: Sequence[float]) -> list[float]:
    x, y, width, height = as_numbers(box_xywh)
    return [x, y, x + width, y + height]


def centred_corners(box_cxcywh: Sequence[float]) -> list[float]:
    x, y, width, height = box_cxcywh
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def ellipse_corners(centre_and_radii: Sequence[float], degrees: float) -> list[float]:
    x, y, across, down = centre_and_radii
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    radii = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return centred_corners([x, y, 2 * radii[0], 2 * radii[1]])


def bounding_box(points: Iterable[Sequence[float]]) -> list[float]:
    """The smallest box around points."""
    return merge([x, y, x, y] for x, y in points)


def rotated(box_xyxy: list[float], degrees: float, pivot: Sequence[float] = ()) -> list[float]:
    """The box around one that is turned clockwise on screen, by default about its centre."""
    x0, y0, x1, y1 = box_xyxy
    if not degrees or not (x0 < x1 and y0 < y1):  # a bad box stays, for the checks to name
        return box_xyxy
    px, py = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - px, y - py) for x in (x0, x1) for y in (y0, y1)]
    box = bounding_box((px + x * cos - y * sin, py + x * sin + y * cos) for x, y in offsets)
    return [round(value, 9) for value in box]


def merge(boxes_xyxy: Iterable[Sequence[float]]) -> list[float]:
    """The smallest box around several. A box that is bad is returned, for the checks to name."""
    boxes = list(map(as_numbers, boxes_xyxy))
    if not boxes:
        raise ValueError("the box is empty")
    for x0, y0, x1, y1 in boxes:
        if not (x0 <= x1 and y0 <= y1):
            return [x0, y0, x1, y1]
    left, top, right, bottom = zip(*boxes, strict=True)
    return [min(left), min(top), max(right), max(bottom)]


def as_members(boxes_xyxy: Sequence[Sequence[float]]) -> list[float] | None:
    """Several boxes as fractions of the box that they merge into."""
    if len(boxes := list(map(as_numbers, boxes_xyxy))) < 2:
        return None
    x0, y0, x1, y1 = merge(boxes)
    if not (x0 < x1 and y0 < y1):
        return None
    spans = [(x0, x1 - x0), (y0, y1 - y0)] * 2
    return [(v - low) / span for box in boxes for v, (low, span) in zip(box, spans, strict=True)]
