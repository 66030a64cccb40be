"""Choose the size and the tiles at which a detector can see a dataset's boxes."""

import logging
from collections.abc import Sequence

import numpy as np

from ...data import Corpus
from ...processing.resize_and_pad import ResizeAndPad

logger = logging.getLogger(__name__)

# In patches. A patch gives one box, so neighbours that are smaller than one lose theirs.
GOOD_SIDE, LEAST_SIDE = 2.0, 1.0
SMALL_SHARE = 0.25  # of the boxes, which may be smaller
TILE_ZOOM = 1.75  # at the least


def choose_size(
    corpora: Sequence[Corpus], fit: ResizeAndPad, patch_size: int, tiles: bool | None
) -> tuple[int, bool]:
    """Never a smaller size than the model's own. tiles: where they were not left open."""
    columns = (zip(*map(each.column, ("box", "width", "height")), strict=True) for each in corpora)
    areas = [(b[2] - b[0]) * (b[3] - b[1]) / w / h for rows in columns for b, w, h in rows if b]
    side = np.quantile(areas, SMALL_SHARE) ** 0.5  # as a share of the photo
    sizes = [size for size in fit.image_sizes or [fit.image_size] if size >= fit.image_size]
    if tiles is None:
        tiles = bool(side * sizes[-1] < LEAST_SIDE * patch_size)
    seen = side * (TILE_ZOOM if tiles else 1)
    size = next((size for size in sizes if seen * size >= GOOD_SIDE * patch_size), sizes[-1])
    logger.info(
        "Chose %d pixels and %s, as a quarter of the boxes span under %.1f%% of their photo. "
        "--image-sizes and --tiles or --no-tiles overrule that.",
        *(size, "tiles" if tiles else "no tiles", 100 * side),
    )
    return size, tiles
