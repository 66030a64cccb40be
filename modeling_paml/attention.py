"""Multi-head attention (Eq. 21-24), and the transformer layer that is built from it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_layers import GradientCheckpointingLayer


class Attention(nn.Module):
    """The four projections of multi-head attention.

    Keys have no bias: it would add the same number to each logit of a softmax.
    """

    def __init__(
        self, size: int, num_heads: int, dropout: float, source_size: int | None = None
    ) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.dropout = dropout
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(source_size or size, size, bias=False)
        self.value = nn.Linear(source_size or size, size)
        self.output = nn.Linear(size, size)

    def forward(
        self, target: Tensor, source: Tensor, mask: Tensor | None, index: Tensor | None = None
    ) -> Tensor:
        """Let `target` (batch, m, size) read `source` (batch, n, source_size) where `mask` is set.

        A source that is a photo comes with each phrase's photo index, and is projected only once.
        """
        query = self.split_heads(self.query(target))
        key = per_phrase(self.split_heads(self.key(source)), index)
        value = per_phrase(self.split_heads(self.value(source)), index)
        return self.attend(query * query.shape[-1] ** -0.5, key, value, mask)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """Take (batch, heads, tokens, width), with the query already scaled."""
        if query.device.type == "cpu" and query.dtype == torch.bfloat16:
            return self.read(query @ key.mT, value, mask)  # here the fused kernel is the slower
        mask = None if mask is None else mask[:, None, None]
        dropout = self.dropout if self.training else 0.0
        read = F.scaled_dot_product_attention(query, key, value, mask, dropout, scale=1.0)
        return self.output(read.transpose(1, 2).flatten(2))

    def read(self, logits: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None, None], -torch.inf)
        read = F.dropout(logits.softmax(-1), self.dropout, self.training) @ value
        return self.output(read.transpose(1, 2).flatten(2))

    def split_heads(self, tokens: Tensor) -> Tensor:
        """(..., tokens, size) to (..., heads, tokens, size / heads)."""
        return tokens.unflatten(-1, (self.num_heads, -1)).transpose(-3, -2)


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


class SingleQueryAttention(nn.Module):
    """Attention for one query, which takes on the projections that each token would get.

    q·(W k) = (Wᵀq)·k and Σ a (W v) = W Σ a v, so the tokens themselves are never projected.
    """

    def __init__(self, size: int, num_heads: int, dropout: float) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.query = nn.Linear(size, size)
        self.key_weight = nn.Parameter(torch.empty(size, size))
        self.value_weight = nn.Parameter(torch.empty(size, size))
        self.output = nn.Linear(size, size)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        prior: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return what `query` (phrases, size) reads, and its weights (phrases, heads, tokens).

        `prior` is added to the logits.
        """
        heads = (self.num_heads, -1)
        query = self.query(query).unflatten(-1, heads)
        query = query * query.shape[-1] ** -0.5
        folded = torch.einsum("phd,hdc->phc", query, self.key_weight.unflatten(0, heads))
        logits = (keys @ folded.mT).mT
        if prior is not None:
            logits = logits + prior.to(logits.dtype)
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None], -torch.inf)
        weights = logits.softmax(-1)
        pooled = self.dropout(weights) @ values
        read = torch.einsum("phc,hdc->phd", pooled, self.value_weight.unflatten(0, heads))
        return self.output(read.flatten(1)), weights


class TransformerLayer(GradientCheckpointingLayer):
    """A BERT layer. With `image_size` it also reads the image, as ALBEF's upper layers do."""

    def __init__(
        self,
        size: int,
        num_heads: int,
        intermediate_size: int,
        dropout: float,
        image_size: int | None = None,
    ) -> None:
        super().__init__()
        self.self_attention = Attention(size, num_heads, dropout)
        self.self_norm = nn.LayerNorm(size, eps=1e-12)
        self.cross_attention = None
        if image_size:
            self.cross_attention = Attention(size, num_heads, dropout, image_size)
            self.cross_norm = nn.LayerNorm(size, eps=1e-12)
        self.expand = nn.Linear(size, intermediate_size)
        self.contract = nn.Linear(intermediate_size, size)
        self.output_norm = nn.LayerNorm(size, eps=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        tokens: Tensor,
        mask: Tensor | None,
        image: Tensor | None = None,
        image_mask: Tensor | None = None,
        photo_index: Tensor | None = None,
    ) -> Tensor:
        tokens = self.self_norm(tokens + self.dropout(self.self_attention(tokens, tokens, mask)))
        if self.cross_attention is not None:
            seen = self.cross_attention(tokens, image, image_mask, photo_index)
            tokens = self.cross_norm(tokens + self.dropout(seen))
        return self.output_norm(tokens + self.dropout(self.contract(F.gelu(self.expand(tokens)))))


def per_phrase(per_photo: Tensor, photo_index: Tensor | None) -> Tensor:
    """Repeat each photo's rows for its phrases."""
    return per_photo if photo_index is None else per_photo.contiguous().index_select(0, photo_index)
