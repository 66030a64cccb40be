"""Which windows of a photo to encode, so that small objects get a closer look in few of them."""

from collections import deque
from typing import NamedTuple

import numpy as np

from ..processing.tiles import Window

SMALL = 0.1  # a box's longer side over its window's
CONTEXT = 1.5  # a window's side over that of the boxes in it
# A window's side over the input's. Under the first it never goes, since enlarging shows nothing
# new, and over the second it loses enough detail for a closer look to pay.
LEAST_SIDE, COARSE_SIDE = 1.5, 2.0
MOST_VIEWS = 16


class View(NamedTuple):
    """members: the places of the boxes whose masks come from this window."""

    window: Window
    members: list[int]


def plan_views(boxes_xyxy: np.ndarray, photo_size: tuple[int, int], input_size: int) -> list[View]:
    """Boxes that are small in the window around them all go on to a window of their own.

    Where all are small, they are parted in two, across the way that they spread the most.
    """
    views: list[View] = []
    groups = deque([np.arange(len(boxes_xyxy))])
    while groups:
        members = groups.popleft()
        starts, ends = boxes_xyxy[members, :2], boxes_xyxy[members, 2:]
        x0, y0, x1, y1 = window = _around(starts.min(0), ends.max(0), photo_size, input_size)
        side = max(x1 - x0, y1 - y0)
        is_small = (ends - starts).max(1) < SMALL * side
        is_small &= side > COARSE_SIDE * input_size and len(views) + len(groups) + 1 < MOST_VIEWS
        if is_small.all():
            centres = (starts + ends)[:, np.ptp(starts + ends, axis=0).argmax()]
            is_first = centres < (centres.min() + centres.max()) / 2
            groups += [members[is_first], members[~is_first]]
        else:
            views.append(View(window, members[~is_small].tolist()))
            groups += [members[is_small]] * bool(is_small.any())
    return views


def _around(start: np.ndarray, end: np.ndarray, size: tuple[int, int], input_size: int) -> Window:
    sides = np.maximum(CONTEXT * (end - start), LEAST_SIDE * input_size)
    sides = np.minimum(np.ceil(np.maximum(sides, sides.max() / 2)), size)
    corner = np.clip((start + end - sides) // 2, 0, size - sides)
    x0, y0, x1, y1 = map(int, (*corner, *(corner + sides)))
    return x0, y0, x1, y1
