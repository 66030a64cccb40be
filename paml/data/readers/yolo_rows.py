"""What the numbers after a YOLO row's class are: a box or a polygon, and what else follows."""

from collections.abc import Iterable
from enum import Enum

from ..boxes import bounding_box, centred_corners, check_fractions

EDGE = 0.01  # by which a predicted box may leave its photo


class Shape(Enum):
    BOX = "a box"
    BOX_AND_MORE = "a box, without the keypoints, confidence or track id after it"
    POLYGON = "a polygon, and boxed"


def read_shape(values: list[float], is_pose: bool, has_id: bool) -> tuple[Shape, list[float]]:
    """The box as xyxy fractions. has_id: the last two values are a confidence and a track id."""
    if len(values) < 4:
        raise ValueError(f"the box should have 4 numbers, but has {len(values)}")
    place = values[:-2] if has_id else values
    if len(place) < 6 or is_pose or _are_keypoints(place[4:]):
        shape = Shape.BOX_AND_MORE if values[4:] else Shape.BOX
        return shape, check_fractions(centred_corners(values[:4]))
    corners = zip(place[::2], place[1::2], strict=False)  # an odd one out is a confidence or an id
    return Shape.POLYGON, check_fractions(bounding_box(corners))


def is_like_polygon(values: list[float]) -> bool:
    return len(values) >= 6 and len(values) % 2 == 0 and not _are_keypoints(values[4:])


def may_have_id(values: list[float]) -> bool:
    """A confidence and an id of 1 look like a corner on the photo's edge."""
    return is_like_polygon(values) and any(map(float.is_integer, values[-2:]))


def surely_has_id(values: list[float]) -> bool:
    is_id = [value.is_integer() and value not in (0, 1) for value in values[-2:]]
    return is_like_polygon(values) and any(is_id)


def are_tracked(rows: Iterable[tuple[list[float], str]]) -> bool:
    """Whether a split's rows have track ids. Each comes with its last value as it is written."""
    is_sure, are_boxes = False, True
    for values, last in rows:
        if not is_like_polygon(values):
            continue
        if not may_have_id(values):
            return False
        is_sure |= surely_has_id(values)
        fits = all(-EDGE <= side <= 1 + EDGE for side in centred_corners(values[:4]))
        are_boxes &= len(values) == 6 and last == "1" and fits
    return is_sure or are_boxes


def _are_keypoints(values: list[float]) -> bool:
    """Each has a visibility of 0, 1 or 2 after it, and no polygon has a 2."""
    flags = set(values[2::3])
    is_no_polygon = 2 in flags or not any(values) or len(values) % 2 == 1
    return len(values) % 3 == 0 and flags <= {0, 1, 2} and is_no_polygon
