"""A value for each of the model's cells, laid over the photo. This needs no plotting library."""

from typing import Any

import numpy as np
from PIL import Image

from modeling_paml.boxes import grid_side, rasterize

from ...grounding.grounder import Grounder
from ...processing.resize_and_pad import ResizeAndPad

# From low to high: dark blue, purple, orange and pale yellow, which also differ in lightness.
HEAT = np.array([(10, 10, 60), (120, 30, 130), (245, 110, 30), (255, 250, 170)])
PHOTO_SHARE = 0.35
SIDE = 48  # of the grid that candidates' boxes are drawn on


def relevance(ground: Grounder, outputs: Any) -> np.ndarray | None:
    """Eq. 5's weights, (phrases, cells), if the model has them and its `outputs` tell them."""
    if outputs is None or outputs.similarity is None:
        return None
    weights = ground.model.discriminative_encoder.relevance(outputs.similarity.float().clone())
    return on_cells(weights.detach().cpu().numpy(), coverage(outputs))


def coverage(outputs: Any) -> np.ndarray | None:
    """The share of each cell in each candidate's box, (phrases, candidates, cells). It is None
    for a model whose tokens are cells already.
    """
    boxes = outputs.candidate_boxes
    return None if boxes is None else rasterize(boxes.float(), SIDE).cpu().numpy()


def on_cells(values: np.ndarray, covered: np.ndarray | None) -> np.ndarray:
    """(phrases, ..., tokens) to (phrases, ..., cells). A cell takes the highest of its boxes,
    and outside them the lowest of all, so that a map holds only values that the model gave.
    """
    if covered is None:
        return values
    lowest = values.min(-1, keepdims=True)
    pairs = zip(values - lowest, covered, strict=True)
    return lowest + np.array([(above[..., None] * own).max(-2) for above, own in pairs])


def spread(cells: np.ndarray, photo: Image.Image, resize_and_pad: ResizeAndPad) -> np.ndarray:
    """(cells,) to the photo's (height, width), without the cells that are padding."""
    side = grid_side(len(cells))
    height, width = np.divide(
        resize_and_pad.fitted_size(photo.height, photo.width), resize_and_pad.image_size
    )
    grid = Image.fromarray(cells.reshape(side, side).astype(np.float32))
    part = 0, 0, width * side, height * side
    return np.asarray(grid.resize(photo.size, Image.Resampling.BILINEAR, part))


def heat_map(values: np.ndarray, photo: Image.Image) -> Image.Image:
    """`values` run from 0 to 1, one a pixel. The photo shows through in grey."""
    stops = np.linspace(0, 1, len(HEAT))
    colours = np.stack([np.interp(values, stops, channel) for channel in HEAT.T], -1)
    heat = Image.fromarray(colours.astype(np.uint8))
    return Image.blend(heat, photo.convert("L").convert("RGB"), PHOTO_SHARE)


def stretched(values: np.ndarray) -> np.ndarray:
    """From the lowest to the highest, as 0 to 1. Unstretched, relevance looks much alike."""
    return (values - values.min()) / max(float(np.ptp(values)), 1e-6)


def shrunk(photo: Image.Image, longest: int) -> Image.Image:
    small = photo.copy()
    small.thumbnail((longest, longest))
    return small
