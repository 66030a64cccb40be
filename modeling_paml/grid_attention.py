"""The discriminative encoder's attention on a grid: from cells to words, and among the cells."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .attention import Attention, per_phrase
from .boxes import grid_side
from .positions import NUM_BUCKETS, pair_buckets, sine_positions


class WordAttention(Attention):
    """Attention from a photo's many cells to a phrase's few words.

    It returns the two factors of its result, `weights @ words`. A linear map of the result can
    then be applied to the words, and not to every cell.
    """

    def __init__(self, size: int, num_heads: int, dropout: float) -> None:
        super().__init__(size, num_heads, dropout)
        self.output = nn.Linear(size, size, bias=False)  # the values' bias covers it

    def forward(  # type: ignore[override]
        self, image: Tensor, text: Tensor, mask: Tensor | None, photo_index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (phrases, cells, heads * words) and (phrases, heads * words, size)."""
        query = per_phrase(self.split_heads(self.query(image)), photo_index)
        logits = self.split_heads(self.key(text) * query.shape[-1] ** -0.5) @ query.mT
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None, :, None], -torch.inf)
        weights = F.dropout(logits.softmax(-2), self.dropout, self.training)

        heads = torch.eye(self.num_heads, dtype=query.dtype, device=query.device)
        own_channels = heads.repeat_interleave(query.shape[-1], 1)[:, None]
        words = self.output(self.value(text)[:, None] * own_channels)
        return weights.flatten(1, 2).mT, words.flatten(1, 2)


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
        query, key, bias = self.position(tokens, grid_side(tokens.shape[1]))
        return self.attend(query, key, value, mask, bias)

    def position(self, tokens: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the queries, the keys, and anything more to add to the logits."""
        raise NotImplementedError

    def query_and_key(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.queries(tokens), self.split_heads(self.key(tokens))

    def coordinates(self, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each cell's row and column. Padding lies below and to the right, so these are Eq. 27.

        A coarser grid has every second line of the model's own.
        """
        lines = torch.arange(side, device=device) * (self.grid_size // side)
        return lines.repeat_interleave(side), lines.repeat(side)


class RelativeAttention(GridAttention):
    """The paper's: a learned key for each offset in rows, and each in columns (Eq. 25-35)."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout, grid_size)
        self.row_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))
        self.column_offsets = nn.Parameter(torch.empty(2 * grid_size - 1, size // 2))

    def init_own_weights(self) -> None:
        init.xavier_uniform_(self.row_offsets)
        init.xavier_uniform_(self.column_offsets)

    def position(self, tokens: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor | None]:
        query, key = self.query_and_key(tokens)
        offset_keys = self.key(torch.block_diag(self.row_offsets, self.column_offsets))  # Eq. 30
        raw = query @ self.split_heads(offset_keys).mT  # Eq. 32

        # R[i, j] depends on j only through its row and its column. So it is the product of i's
        # score for each row and column with j's one-hot place, and joins QKᵀ as extra channels.
        rows, columns = (place[:, None] for place in self.coordinates(side, query.device))
        lines, reach = columns[:side, 0], self.grid_size - 1
        offsets = torch.cat([rows - lines, columns - lines + 2 * reach + 1], -1) + reach
        scores = raw.gather(-1, offsets.expand(*raw.shape[:-1], -1))  # Eq. 33-34
        places = torch.cat([rows == lines, columns == lines], -1).to(key.dtype).expand_as(scores)
        return torch.cat([query, scores], -1), torch.cat([key, places], -1), None


class SineAttention(GridAttention):
    """DETR's: the sine encoding is added to the queries' and keys' input."""

    def position(self, tokens: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor | None]:
        positions = sine_positions(side, tokens.shape[-1], tokens.device)
        return *self.query_and_key(tokens + positions.to(tokens.dtype)), None


class BucketAttention(GridAttention):
    """iRPE on keys, by the product method in contextual mode. The heads share one table."""

    def __init__(self, size: int, num_heads: int, dropout: float, grid_size: int) -> None:
        super().__init__(size, num_heads, dropout, grid_size)
        self.bucket_keys = nn.Parameter(torch.empty(NUM_BUCKETS, size // num_heads))

    def init_own_weights(self) -> None:
        init.zeros_(self.bucket_keys)

    def position(self, tokens: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor | None]:
        query, key = self.query_and_key(tokens)
        rows, columns = self.coordinates(side, query.device)
        buckets = pair_buckets(rows[:, None] - rows, columns[:, None] - columns)
        buckets = buckets.expand(*query.shape[:2], -1, -1)
        return query, key, (query @ self.bucket_keys.T).gather(-1, buckets)


GRID_ATTENTIONS = {"relative": RelativeAttention, "sine": SineAttention, "irpe": BucketAttention}
