"""Where a token is: the paper's relative attention, and DETR's sine encoding."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attention, per_phrase


class RelativeAttention(Attention):
    """Self-attention over a square grid, with a learned term for each offset (Eq. 25-35)."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout)
        self.grid_size = grid_size
        self.row_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))
        self.column_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))

    def forward(  # type: ignore[override]
        self, tokens: Tensor, image: Tensor, mask: Tensor | None, photo_index: Tensor
    ) -> Tensor:
        """Take queries and keys from `tokens`, one set a phrase, and values from `image`."""
        query, key = self.split_heads(self.query(tokens)), self.split_heads(self.key(tokens))
        value = per_phrase(self.split_heads(self.value(image)), photo_index)
        scale = query.shape[-1] ** -0.5

        # R[i, j] depends on j only through its row and its column. So it is the product of i's
        # score for each row and column with j's one-hot place, and joins QKᵀ as extra channels.
        scores, places = self.line_scores(query)
        query = torch.cat([query, scores], -1) * scale
        key = torch.cat([key, places.expand_as(scores)], -1)

        logits = query @ key.mT
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None, None], -torch.inf)
        read = F.dropout(logits.softmax(-1), self.dropout, self.training) @ value
        return self.output(read.transpose(1, 2).flatten(2))

    def line_scores(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """Return each query's term for every row and column, and each token's one-hot place.

        Padding lies below and to the right, so the sums of Eq. 27 are the grid's coordinates.
        """
        side = self.grid_size
        offset_keys = self.key(torch.block_diag(self.row_offsets, self.column_offsets))  # Eq. 30
        raw = query @ self.split_heads(offset_keys).mT  # Eq. 32

        lines = torch.arange(side, device=query.device)
        rows, columns = lines.repeat_interleave(side), lines.repeat(side)
        offsets = torch.cat([rows[:, None] - lines, columns[:, None] - lines + 2 * side - 1], -1)
        scores = raw.gather(-1, (offsets + side - 1).expand(*raw.shape[:-1], -1))  # Eq. 33-34
        places = torch.cat([rows[:, None] == lines, columns[:, None] == lines], -1)
        return scores, places.to(scores.dtype)


def sine_positions(grid_size: int, size: int, device: torch.device) -> Tensor:
    """DETR's encoding of each cell, shape (cells, size): the row's channels, then the column's."""
    place = torch.arange(1, grid_size + 1, device=device) * (2 * math.pi / grid_size)
    frequency = 10_000 ** -(torch.arange(0, size // 2, 2, device=device) / (size // 2))
    angle = place[:, None] * frequency
    line = torch.stack([angle.sin(), angle.cos()], -1).flatten(1)
    return torch.cat([line.repeat_interleave(grid_size, 0), line.repeat(grid_size, 1)], -1)
