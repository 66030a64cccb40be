"""One step of decoding: append [MASK] to each caption so far, and take its last state.

Both take the captions' ids with that [MASK], and the row of the previous call that each continues.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .oscar_embeddings import WordEmbeddings
from .oscar_layouts import Context, causal_mask, prefill
from .oscar_stream import Stream


class CachedDecoding:
    """Reads only the newest token and the [MASK] after it, and caches the first of the two."""

    def __init__(self, stream: Stream, embed: WordEmbeddings, context: Context) -> None:
        self.stream, self.embed, self.kv_cache = stream, embed, prefill(stream, context)

    def __call__(self, ids: Tensor, rows: Tensor) -> Tensor:
        tokens = self.embed(ids[:, -2:], first_place=ids.shape[1] - 2)
        mask = torch.ones_like(ids[:, -2:], dtype=torch.bool)
        wanted = mask & mask.new_tensor([False, True])
        past = self.kv_cache.rows(rows)
        states, kv_cache = self.stream(tokens, mask, wanted, causal_mask(mask), past)
        self.kv_cache = kv_cache.without_last()
        return states


class UncachedDecoding:
    """Reads the whole input again at each step, as the paper has it."""

    def __init__(self, stream: Stream, embed: WordEmbeddings, context: Context) -> None:
        self.stream, self.embed, self.context = stream, embed, context

    def __call__(self, ids: Tensor, rows: Tensor) -> Tensor:
        context = self.context = Context(self.context.tokens[rows], self.context.mask[rows])
        length, rest = ids.shape[1], context.mask.shape[1]
        tokens = torch.cat([self.embed(ids), context.tokens], 1)
        mask = F.pad(context.mask, (length, 0), value=True)
        may_see = F.pad(F.pad(causal_mask(ids), (0, 0, 0, rest)), (0, rest), value=True)
        wanted = torch.zeros_like(mask)
        wanted[:, length - 1] = True
        return self.stream(tokens, mask, wanted, may_see)[0]
