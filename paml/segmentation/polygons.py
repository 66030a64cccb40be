"""A mask as one polygon, for formats that hold no more."""

import numpy as np

from ..data.masks import Patch

Point = tuple[int, int]

MOST_RINGS = 64  # pieces and holes
SPECK = 0.001  # of the largest piece's area
# Pixels by which the left and top edges move in, and the right and bottom ones. YOLO's readers
# round a vertex or cut it to a whole number, and then fill that pixel too.
NEAR_INSET, FAR_INSET = 0.1, 0.6


def to_polygon(mask: Patch) -> np.ndarray:
    """The x and y of each vertex. Lines with no width lead to each further piece and hole."""
    rings = sorted(_rings(mask.pixels), key=_area, reverse=True)[:MOST_RINGS]
    least = SPECK * _area(rings[0])
    polygon, *others = (_inset(ring) for ring in rings if _area(ring) >= least)
    for ring in others:
        end = _nearest(ring, polygon[_nearest(polygon, ring[0])])
        start = _nearest(polygon, ring[end])
        polygon = np.vstack([polygon[: start + 1], ring[end:], ring[: end + 1], polygon[start:]])
    return polygon + np.array([mask.left, mask.top])


def _rings(pixels: np.ndarray) -> list[np.ndarray]:
    """The corners of each closed edge, with the inside on the right."""
    sides: dict[tuple[Point, Point], Point] = {}  # each one's end, by its start and its heading
    padded = np.pad(pixels, 1).astype(np.int8)
    for is_level, grid in (True, padded), (False, padded.T):
        for step in 1, -1:  # into the mask, or out of it
            lines, places = np.nonzero(np.diff(np.diff(grid, axis=0) == step))
            points = np.column_stack([places, lines] if is_level else [lines, places])
            dx, dy = (step, 0) if is_level else (0, -step)
            for start, end in points.reshape(-1, 2, 2)[:, :: dx + dy].tolist():
                sides[tuple(start), (dx, dy)] = tuple(end)
    rings, seen = [], set()
    for side in sides:
        ring = []
        while side not in seen:
            seen.add(side)
            ring.append(end := sides[side])
            dx, dy = side[1]
            side = right if (right := (end, (-dy, dx))) in sides else (end, (dy, -dx))
        if ring:
            rings.append(np.array(ring))
    return rings


def _inset(ring: np.ndarray) -> np.ndarray:
    dx, dy = np.sign(np.roll(ring, -1, 0) - np.roll(ring, 1, 0)).T  # both sides at each corner
    return ring + np.where(np.column_stack([dy < 0, dx > 0]), NEAR_INSET, -FAR_INSET)


def _area(ring: np.ndarray) -> int:
    x, y = ring.T
    return abs(int(x @ (np.roll(y, -1) - y)))


def _nearest(points: np.ndarray, point: np.ndarray) -> int:
    return int(np.square(points - point).sum(1).argmin())
