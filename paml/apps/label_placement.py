"""Where a box's label goes: against that box, and hiding neither a label nor much of any box."""

from collections.abc import Sequence

import numpy as np

Box = Sequence[float]

HIDDEN_SHARE = 0.12  # of a box, by all labels together
MAX_STACK = 3  # rows of labels that must be shown, from one edge


class LabelPlacer:
    def __init__(self, boxes_xyxy: Sequence[Box], size: tuple[int, int], height: int) -> None:
        """`size` is the picture's, and `height` that of every label."""
        self.size, self.height = size, height
        self.boxes = np.array(boxes_xyxy, float).reshape(-1, 4).round()
        self.areas = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(-1).clip(1)
        self.hidden = np.zeros_like(self.areas)
        self.labels = np.empty((0, 4))

    def place(self, index: int, width: int, insist: bool = False) -> Box | None:
        """Take the first free spot for a box's label, if there is one.

        insist: failing that, take the spot that hides least, or one in a short stack.
        """
        for row in range(MAX_STACK if insist else 1):
            spots = self._spots(self.boxes[index], width, row)
            spots = spots[~_intersections(spots, self.labels).any(-1)]
            shares = _intersections(spots, self.boxes) / self.areas
            harms = (shares * (self.hidden + shares > HIDDEN_SHARE)).sum(-1)
            if len(spots) and (insist or harms.min() == 0):
                best = harms.argmin()
                self.hidden += shares[best]
                self.labels = np.vstack([self.labels, spots[best]])
                return spots[best].tolist()
        return None

    def _spots(self, box: np.ndarray, width: int, row: int) -> np.ndarray:
        """Outside and inside the top edge and then the bottom one, at the left and the right."""
        x0, y0, x1, y1 = box
        down, up = row * self.height, -(row + 1) * self.height
        tops = y0 + up, y0 + down, y1 + down, y1 + up
        corners = np.array([(x, y) for y in tops for x in (x0, x1 + 1 - width)])
        extent = np.array([width, self.height])
        corners = corners.clip(0, np.maximum(self.size - extent, 0))
        return np.hstack([corners, corners + extent])


def _intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Areas, of shape (boxes, others)."""
    starts = np.maximum(boxes[:, None, :2], others[:, :2])
    return (np.minimum(boxes[:, None, 2:], others[:, 2:]) - starts).clip(0).prod(-1)
