"""Box arithmetic. The last dimension holds a box's four numbers; the others broadcast."""

import torch
from torch import Tensor

TINY = 1e-9
GEOMETRY_SIZE = 10


def to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    centre, size = boxes_cxcywh.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def intersection(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    """Axis by axis, since between all pairs of two lists that is the faster."""
    a, b = a_xyxy.movedim(-1, 0).contiguous(), b_xyxy.movedim(-1, 0).contiguous()
    width, height = (a[n + 2].minimum(b[n + 2]) - a[n].maximum(b[n]) for n in range(2))
    return width.clamp(min=0) * height.clamp(min=0)


def iou_and_giou(a_xyxy: Tensor, b_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    (a_low, a_high), (b_low, b_high) = a_xyxy.chunk(2, -1), b_xyxy.chunk(2, -1)
    overlap = intersection(a_xyxy, b_xyxy)
    union = _area(a_low, a_high) + _area(b_low, b_high) - overlap
    hull = _area(a_low.minimum(b_low), a_high.maximum(b_high))
    iou = overlap / union.clamp(min=TINY)
    return iou, iou - (hull - union) / hull.clamp(min=TINY)


def mutual_overlaps(boxes_cxcywh: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For own box i and other box j, (phrases, i, j): how much of i lies inside j, how much of j
    it lies around, and their IoU.
    """
    corners, area = to_xyxy(boxes_cxcywh), boxes_cxcywh[..., 2] * boxes_cxcywh[..., 3] + TINY
    overlap = intersection(corners[:, None], corners[:, :, None])
    own, other = area[:, :, None], area[:, None]
    return overlap / own, overlap / other, overlap / (other + own - overlap)


def box_geometry(own_cxcywh: Tensor, others_cxcywh: Tensor) -> Tensor:
    """The order, distance and overlap of other box j from own box i: (..., i, j, GEOMETRY_SIZE)."""
    own, other = own_cxcywh[..., None, :], others_cxcywh[..., None, :, :]
    corners, other_corners = to_xyxy(own), to_xyxy(other)
    area, other_area = own[..., 2] * own[..., 3], other[..., 2] * other[..., 3]
    overlap = intersection(other_corners, corners)
    across, down = (other[..., n] - own[..., n] for n in range(2))
    foot, growth = other_corners[..., 3] - corners[..., 3], other_area.log() - area.log()
    orders = [torch.tanh(16 * each) for each in (across, down, foot, growth / 10)]
    distances = [3 * each for each in (across, down, (across.square() + down.square()).sqrt())]
    wholes = other_area, area, other_area + area - overlap
    return torch.stack([*orders, *distances, *(3 * overlap / whole for whole in wholes)], -2).mT


def log_area(boxes_cxcywh: Tensor) -> Tensor:
    return boxes_cxcywh[..., 2:].log().sum(-1)


def apply_deltas(boxes_cxcywh: Tensor, deltas: Tensor) -> Tensor:
    """Move each box by shares of its own size, and scale it, as R-CNN does."""
    (centre, size), (move, grow) = boxes_cxcywh.chunk(2, -1), deltas.chunk(2, -1)
    return torch.cat([centre + move * size, size * grow.clamp(max=2).exp()], -1)


def grid_side(cells: int) -> int:
    return int(cells**0.5)


def rasterize(boxes_cxcywh: Tensor, grid_size: int) -> Tensor:
    """Return the share of each grid cell that a normalised box covers, shape (boxes, cells)."""
    low, high = (to_xyxy(boxes_cxcywh)[..., None] * grid_size).chunk(2, -2)
    edges = torch.arange(grid_size, device=boxes_cxcywh.device)
    across, down = (high.minimum(edges + 1) - low.maximum(edges)).clamp(min=0).unbind(-2)
    return (down[..., :, None] * across[..., None, :]).flatten(-2)


def fit_box(weights: Tensor) -> Tensor:
    """Return the cxcywh box with the mean and spread of `weights` (..., cells), which sum to 1.

    For weights that are even over a block of cells, that is the block.
    """
    side = grid_side(weights.shape[-1])
    grid = weights.unflatten(-1, (side, side))
    lines = torch.stack([grid.sum(-2), grid.sum(-1)], -2)
    places = (torch.arange(side, device=weights.device) + 0.5) / side
    centre = (lines * places).sum(-1)
    variance = (lines * (places - centre[..., None]).square()).sum(-1)
    return torch.cat([centre, (12 * variance + side**-2).sqrt()], -1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
