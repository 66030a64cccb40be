"""The dense map: each cell's logit for lying in the box. The paper has none.

It is drawn from Eq. 2's similarity, the place prior and the instance picker refine it, and the
decoder's anchors start from it.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import initialization as init

from .boxes import grid_side


class DenseMap(NamedTuple):
    """Each is (phrases, cells)."""

    phrase_map: Tensor  # for all that fits the phrase
    object_map: Tensor  # for the one object that the instance picker chose, or else the same
    seed: Tensor | None = None  # the picker's cell, one-hot


class PlacePrior(nn.Module):
    """Where the phrase alone says to look: "left" is the same for a dog and for a doughnut."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(4, size))

    def init_own_weights(self) -> None:
        init.zeros_(self.weight)

    def forward(self, text: Tensor, mask: Tensor | None, num_cells: int) -> Tensor:
        """A weighted sum of x, y, x² and y², from the centre: (phrases, cells)."""
        real = torch.ones_like(text[..., :1]) if mask is None else mask[..., None]
        weights, side = ((text * real).sum(1) / real.sum(1)) @ self.weight.T, grid_side(num_cells)
        lines = (2 * torch.arange(side, device=text.device) + 1) / side - 1
        x, y = lines.repeat(side), lines.repeat_interleave(side)
        return weights @ torch.stack([x, y, x * x - 1 / 3, y * y - 1 / 3]).to(weights.dtype)
