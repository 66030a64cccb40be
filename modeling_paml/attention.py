"""Multi-head attention (Eq. 21-24), and the transformer layer that is built from it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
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

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        """Let `tokens` (batch, n, size) read one another, where `mask` is set."""
        return self.attend(self.queries(tokens), *self.keys_and_values(tokens), mask)

    def queries(self, target: Tensor) -> Tensor:
        """They come divided by the square root of their width."""
        query = self.split_heads(self.query(target))
        return query * query.shape[-1] ** -0.5

    def keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self.split_heads(self.key(source)), self.split_heads(self.value(source))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *bias: Tensor | None
    ) -> Tensor:
        return self.output(self.read(query, key, value, mask, *bias))

    def read(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Take (batch, heads, tokens, width), and join the heads. `bias` adds to the logits."""
        if mask is not None:
            bias = torch.where(
                mask[:, None, None], query.new_zeros(()) if bias is None else bias, -torch.inf
            )
        dropout = self.dropout if self.training else 0.0
        # A CPU's fused kernel wants keys and values of one width, and is the slower in bf16.
        if query.is_cpu and (query.dtype == torch.bfloat16 or key.shape[-1] != value.shape[-1]):
            logits = query @ key.mT if bias is None else query @ key.mT + bias
            read = F.dropout(logits.softmax(-1), dropout) @ value
        else:
            read = F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=1.0)
        return read.transpose(1, 2).flatten(2)

    def split_heads(self, tokens: Tensor) -> Tensor:
        """(..., tokens, size) to (..., heads, tokens, size / heads)."""
        return tokens.unflatten(-1, (self.num_heads, -1)).transpose(-3, -2)


class PhotoAttention(Attention):
    """Attention from a phrase's words to a photo, whose keys and values are made once."""

    def forward(  # type: ignore[override]
        self, text: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, photo_index: Tensor
    ) -> Tensor:
        if key.shape[0] == 1:  # all words read the same photo, as if they were one long phrase
            query = self.queries(text.flatten(0, 1)[None])
            return self.attend(query, key, value, mask).view(text.shape)
        key, value = per_phrase(key, photo_index), per_phrase(value, photo_index)
        mask = None if mask is None else per_phrase(mask, photo_index)
        return self.attend(self.queries(text), key, value, mask)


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

    def init_own_weights(self) -> None:
        init.xavier_uniform_(self.key_weight)
        init.xavier_uniform_(self.value_weight)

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
            self.cross_attention = PhotoAttention(size, num_heads, dropout, image_size)
            self.cross_norm = nn.LayerNorm(size, eps=1e-12)
        self.expand = nn.Linear(size, intermediate_size)
        self.contract = nn.Linear(intermediate_size, size)
        self.output_norm = nn.LayerNorm(size, eps=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, mask: Tensor | None, *photos: Tensor | None) -> Tensor:
        """`photos` are the other arguments of `PhotoAttention`."""
        tokens = self.self_norm(tokens + self.dropout(self.self_attention(tokens, mask)))
        if self.cross_attention is not None:
            tokens = self.cross_norm(tokens + self.dropout(self.cross_attention(tokens, *photos)))
        return self.feed_forward(tokens)

    def feed_forward(self, tokens: Tensor) -> Tensor:
        return self.output_norm(tokens + self.dropout(self.contract(F.gelu(self.expand(tokens)))))


def per_phrase(per_photo: Tensor, photo_index: Tensor) -> Tensor:
    """Repeat each photo's rows for its phrases. A lone photo is not copied."""
    if per_photo.shape[0] == 1:
        return per_photo.expand(photo_index.shape[0], *per_photo.shape[1:])
    # As rows of a table, since that has the fastest gradient.
    return F.embedding(photo_index, per_photo.flatten(1)).unflatten(1, per_photo.shape[1:])


def required(value: Tensor | None, name: str) -> Tensor:
    if value is None:
        raise ValueError(f"{name} is missing. Pass the processor's output: model(**inputs).")
    return value


def photo_of_each(phrases: Tensor, num_photos: int, photo_index: Tensor | None) -> Tensor:
    """Without an index, there is one photo for all phrases, or one for each."""
    if photo_index is None:
        if num_photos not in (1, len(phrases)):
            raise ValueError(f"{num_photos} photos and {len(phrases)} phrases need a photo_index")
        return torch.arange(len(phrases), device=phrases.device) % num_photos
    if not torch.compiler.is_compiling() and (last := int(photo_index.max())) >= num_photos:
        raise ValueError(f"there are phrases for {last + 1} photos, and only {num_photos} given")
    return photo_index
