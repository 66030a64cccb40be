"""Where a token is: the paper's relative attention, DETR's sine encoding, and iRPE."""

import math

import torch
from torch import Tensor, nn

from .attention import Attention, per_phrase

# iRPE's piecewise function gives offsets of 0, 1, 2 to 3, and 4 or more a bucket each.
ALPHA, BETA, GAMMA = 1.9, 3.8, 15.2
REACH = int(BETA)


class GridAttention(Attention):
    """Self-attention over a square grid (Eq. 7). A subclass says how positions enter."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout)
        self.grid_size = grid_size

    def forward(  # type: ignore[override]
        self, tokens: Tensor, image: Tensor, mask: Tensor | None, photo_index: Tensor
    ) -> Tensor:
        """Take queries and keys from `tokens`, one set a phrase, and values from `image`."""
        value = per_phrase(self.split_heads(self.value(image)), photo_index)
        return self.read(self.logits(tokens), value, mask)

    def logits(self, tokens: Tensor) -> Tensor:
        """Shape (phrases, heads, cells, cells)."""
        raise NotImplementedError

    def query_and_key(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The query comes divided by the square root of its width."""
        query, key = self.split_heads(self.query(tokens)), self.split_heads(self.key(tokens))
        return query * query.shape[-1] ** -0.5, key

    def coordinates(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each cell's row and column. Padding lies below and to the right, so these are Eq. 27."""
        lines = torch.arange(self.grid_size, device=device)
        return lines.repeat_interleave(self.grid_size), lines.repeat(self.grid_size)


class RelativeAttention(GridAttention):
    """The paper's: a learned key for each offset in rows, and each in columns (Eq. 25-35)."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout, grid_size)
        self.row_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))
        self.column_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))

    def logits(self, tokens: Tensor) -> Tensor:
        query, key = self.query_and_key(tokens)
        offset_keys = self.key(torch.block_diag(self.row_offsets, self.column_offsets))  # Eq. 30
        raw = query @ self.split_heads(offset_keys).mT  # Eq. 32

        # R[i, j] depends on j only through its row and its column. So it is the product of i's
        # score for each row and column with j's one-hot place, and joins QKᵀ as extra channels.
        side = self.grid_size
        lines = torch.arange(side, device=query.device)
        rows, columns = (place[:, None] for place in self.coordinates(query.device))
        offsets = torch.cat([rows - lines, columns - lines + 2 * side - 1], -1) + side - 1
        scores = raw.gather(-1, offsets.expand(*raw.shape[:-1], -1))  # Eq. 33-34
        places = torch.cat([rows == lines, columns == lines], -1).to(key.dtype).expand_as(scores)
        return torch.cat([query, scores], -1) @ torch.cat([key, places], -1).mT


class SineAttention(GridAttention):
    """DETR's: the sine encoding is added to the queries' and keys' input."""

    def logits(self, tokens: Tensor) -> Tensor:
        positions = sine_positions(self.grid_size, tokens.shape[-1], tokens.device)
        query, key = self.query_and_key(tokens + positions.to(tokens.dtype))
        return query @ key.mT


class BucketAttention(GridAttention):
    """iRPE on keys, by the product method in contextual mode. The heads share one table."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout, grid_size)
        self.bucket_keys = nn.Parameter(torch.empty((2 * REACH + 1) ** 2, size // num_heads))

    def logits(self, tokens: Tensor) -> Tensor:
        query, key = self.query_and_key(tokens)
        down, across = (bucket(p[:, None] - p) + REACH for p in self.coordinates(query.device))
        buckets = (down * (2 * REACH + 1) + across).expand(*query.shape[:2], -1, -1)
        return query @ key.mT + (query @ self.bucket_keys.T).gather(-1, buckets)


GRID_ATTENTIONS = {"relative": RelativeAttention, "sine": SineAttention, "irpe": BucketAttention}


def bucket(offsets: Tensor) -> Tensor:
    """iRPE's piecewise function: near offsets stay apart, and far ones share a bucket."""
    size = offsets.abs().float()
    far = ALPHA + (BETA - ALPHA) * (size / ALPHA).log() / math.log(GAMMA / ALPHA)
    return offsets.sign() * torch.where(size <= ALPHA, size, far).round().clamp(max=BETA).long()


def sine_positions(grid_size: int, size: int, device: torch.device) -> Tensor:
    """DETR's encoding of each cell, shape (cells, size): the row's channels, then the column's."""
    place = torch.arange(1, grid_size + 1, device=device) * (2 * math.pi / grid_size)
    frequency = 10_000 ** -(torch.arange(0, size // 2, 2, device=device) / (size // 2))
    angle = place[:, None] * frequency
    line = torch.stack([angle.sin(), angle.cos()], -1).flatten(1)
    return torch.cat([line.repeat_interleave(grid_size, 0), line.repeat(grid_size, 1)], -1)
