"""Each row's true mask, checked against its photo, for evaluating masks."""

from typing import Any

import numpy as np

from .boxes import Floats
from .checks import drawn_sizes
from .masks import Rle, read_counts, write_counts
from .options import FRACTION
from .source import MALFORMED
from .table import Table

Segmentation = Rle | list[list[float]]  # as in COCO: a polygon is x and y by turns, in pixels


def check_masks(
    table: Table, photo_sizes: Floats, box_format: str, faults: dict[int, str]
) -> dict[int, Segmentation]:
    """By row. One whose mask is absent or bad is added to `faults`, but a crowd needs none."""
    units = 1 if box_format.endswith(FRACTION) else drawn_sizes(table, photo_sizes)
    scales, masks = photo_sizes / units, {}
    for row in np.flatnonzero(table.has_box & np.isfinite(photo_sizes[:, 0])).tolist():
        if row not in table.masks and table.is_background[row]:
            continue
        try:
            if table.orientations[row] > 1:
                raise ValueError("its mask was drawn on the photo's stored pixels, not upright")
            masks[row] = _check(table.masks.get(row, []), photo_sizes[row], scales[row])
        except ValueError as error:
            faults.setdefault(row, str(error))
    return masks


def _check(mask: Any, size: Floats, scale: Floats) -> Segmentation:
    width, height = map(int, size)
    if isinstance(mask, dict):
        if mask.get("size") != [height, width] or not isinstance(mask.get("counts"), str | list):
            raise ValueError(f"its mask is not COCO's RLE of the {width} x {height} photo")
        return {"size": [height, width], "counts": write_counts(read_counts(mask))}
    try:
        polygons = [np.array(each, float).reshape(-1, 2) * scale for each in mask]
    except MALFORMED:
        raise ValueError("its mask is neither COCO's RLE nor a list of polygons") from None
    if not all((np.abs(each - size / 2) <= size).all() for each in polygons):
        raise ValueError(f"its polygon lies far outside the {width} x {height} photo")
    if not (kept := [each.ravel().tolist() for each in polygons if len(each) >= 3]):
        raise ValueError("it has no mask")
    return kept
