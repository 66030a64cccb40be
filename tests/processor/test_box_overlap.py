"""The one IoU in NumPy, on boxes whose answer is known."""

import numpy as np
import pytest

from paml.processing.box_overlap import box_iou

SQUARE = [0, 0, 100, 100]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("first", "second", "iou"),
    [
        (SQUARE, SQUARE, 1),
        (SQUARE, [0, 0, 100, 50], 0.5),
        (SQUARE, [50, 50, 150, 150], 1 / 7),
        (SQUARE, [200, 200, 300, 300], 0),
        (SQUARE, [100, 0, 0, 100], 0),
        (SQUARE, [0, 0, np.nan, 100], 0),
        ([5, 5, 5, 5], [5, 5, 5, 5], 0),
    ],
)
def test_known_pairs(first, second, iou):
    first, second = np.array(first), np.array(second)
    assert box_iou(first, second) == box_iou(second, first) == pytest.approx(iou)


def test_boxes_broadcast():
    boxes = np.array([SQUARE, [0, 0, 100, 50], [0, 50, 100, 100]])
    assert box_iou(boxes[:2, None], boxes).tolist() == [[1, 0.5, 0.5], [0.5, 1, 0]]
    assert box_iou(boxes, boxes[1]).tolist() == [0.5, 1, 0]
    assert box_iou(boxes[:0], boxes[1]).shape == (0,)
