"""Lower the score of a part inside its whole, and of a box round a group.

Non-maximum suppression keeps both, since they overlap little. This is learnt from boxes and scores
alone, like the duplicate removal of Hu and others (2018).
"""

from typing import cast

import torch
from torch import Tensor, nn

from .boxes import TINY, mutual_overlaps
from .layers import Correction, affine_matrix

SIZE = 16


class PartSuppression(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pairs = nn.Sequential(nn.Linear(5, SIZE))
        self.output = nn.Sequential(nn.Linear(SIZE + 2, SIZE), nn.GELU(), Correction(SIZE, 1))

    def forward(self, logits: Tensor, boxes_cxcywh: Tensor) -> Tensor:
        """logits: (phrases, candidates). Pairs are (phrases, own box, other box)."""
        inside, around, iou = mutual_overlaps(boxes_cxcywh)
        # Duplicates are left to suppression, or two that tie would lower each other.
        distinct = (5 * (0.75 - iou)).clamp(0, 1) * (logits[:, None] + 3).sigmoid()

        lead = (logits[:, None] - logits[:, :, None]).clamp(-4, 4) / 2
        strength = 2 * logits.sigmoid()[:, None].expand_as(lead)
        columns = [2 * inside, 2 * around, 4 * iou, lead, strength]
        weights = distinct * inside.maximum(around).square()
        dtype = cast(nn.Linear, self.pairs[0]).weight.dtype
        pairs = torch.stack([*(each * weights for each in columns), weights], 2).to(dtype)
        pooled = (affine_matrix(self.pairs, len(columns), pairs).T @ pairs).amax(-1).relu()

        # The members of a group lie apart, and fill it.
        members = distinct * around**4 * logits.sigmoid()[:, None] * inside.sqrt()
        mass = members.sum(-1, keepdim=True)
        centres = boxes_cxcywh[..., :2]
        mean, square = (members @ each / (mass + 0.01) for each in (centres, centres.square()))
        spread = (square - mean.square()) / (boxes_cxcywh[..., 2:].square() + TINY)
        group = torch.cat([mass, 32 * spread.amax(-1, keepdim=True) * mass], -1).tanh() * 2
        return logits + 2 * self.output(torch.cat([pooled, group], -1).to(dtype))[..., 0]
