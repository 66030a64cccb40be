"""Box arithmetic. The last dimension holds a box's four numbers; the others broadcast."""

import torch
from torch import Tensor

TINY = 1e-9


def to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    centre, size = boxes_cxcywh.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def generalized_iou(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    (a_low, a_high), (b_low, b_high) = a_xyxy.chunk(2, -1), b_xyxy.chunk(2, -1)
    overlap = _area(a_low.maximum(b_low), a_high.minimum(b_high))
    union = _area(a_low, a_high) + _area(b_low, b_high) - overlap
    hull = _area(a_low.minimum(b_low), a_high.maximum(b_high))
    return overlap / union.clamp(min=TINY) - (hull - union) / hull.clamp(min=TINY)


def paint(boxes_cxcywh: Tensor, grid_size: int) -> Tensor:
    """Return the share of each grid cell that a normalised box covers, shape (boxes, cells)."""
    low, high = (to_xyxy(boxes_cxcywh)[..., None] * grid_size).chunk(2, -2)
    edges = torch.arange(grid_size, device=boxes_cxcywh.device)
    across, down = (high.minimum(edges + 1) - low.maximum(edges)).clamp(min=0).unbind(-2)
    return (down[..., :, None] * across[..., None, :]).flatten(-2)


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
