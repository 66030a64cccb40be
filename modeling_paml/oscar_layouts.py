"""How captions are laid out in Oscar's stream, and which tokens see which.

A layout returns the wanted places' last states as a flat list. One in which [CLS] sees everything
also returns [CLS]'s state.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .attention import per_phrase, photo_of_each
from .oscar_embeddings import WordEmbeddings
from .oscar_stream import KVCache, Stream


class Context(NamedTuple):
    """A photo as the stream takes it: `tags [SEP] regions`."""

    tokens: Tensor  # (photos, places, hidden)
    mask: Tensor  # (photos, places)


class Captions(NamedTuple):
    ids: Tensor  # (captions, places)
    mask: Tensor  # true on real tokens
    wanted: Tensor  # true where a word is to be predicted
    photo_index: Tensor  # (captions,)

    @classmethod
    def of(
        cls,
        ids: Tensor,
        mask: Tensor | None,
        wanted: Tensor | None,
        photo_index: Tensor | None,
        context: Context,
        padding: int,
    ) -> "Captions":
        """By default, all that is not `padding` is real, and all that is real is wanted."""
        mask = ids != padding if mask is None else mask.to(torch.bool)
        photo_index = photo_of_each(ids, len(context.mask), photo_index)
        return cls(ids, mask, mask if wanted is None else wanted, photo_index)


States = tuple[Tensor, Tensor | None]
Layout = Callable[[Stream, WordEmbeddings, Captions, Context], States]


def choose_layout(has_labels: bool, is_masked: bool, is_pretraining: bool) -> Layout:
    if has_labels and is_pretraining:
        return bidirectional
    return masked_in_place if has_labels and is_masked else masked_slots


def masked_slots(
    stream: Stream, embed: WordEmbeddings, captions: Captions, context: Context
) -> States:
    """Give each wanted place a [MASK] that sees the tokens before it, as in decoding."""
    ids, mask, wanted, photo_index = captions
    kv_cache = prefill(stream, context).rows(photo_index)
    tokens = torch.cat([embed(ids), embed(torch.full_like(ids, embed.mask_token_id))], 1)
    causal = causal_mask(ids)
    itself = causal & causal.T
    may_see = torch.cat([F.pad(causal, (0, len(causal))), torch.cat([causal & ~itself, itself], 1)])
    is_seen = F.pad(mask[:, 1:], (0, 1))  # nothing follows the last token
    outputs = F.pad(wanted, (len(causal), 0))
    return stream(tokens, torch.cat([is_seen, wanted], 1), outputs, may_see, kv_cache)[0], None


def masked_in_place(
    stream: Stream, embed: WordEmbeddings, captions: Captions, context: Context
) -> States:
    """The paper's caption training: some words are masked already, and each sees its past."""
    ids, mask, wanted, photo_index = captions
    kv_cache = prefill(stream, context).rows(photo_index)
    return stream(embed(ids), mask, wanted, causal_mask(ids), kv_cache)[0], None


def bidirectional(
    stream: Stream, embed: WordEmbeddings, captions: Captions, context: Context
) -> States:
    """The paper's pre-training: all tokens see one another."""
    ids, mask, wanted, photo_index = captions
    tokens = torch.cat([embed(ids), per_phrase(context.tokens, photo_index)], 1)
    mask = torch.cat([mask, context.mask[photo_index]], 1)
    wanted = F.pad(wanted, (0, mask.shape[1] - wanted.shape[1]))
    is_first = F.pad(torch.ones_like(mask[:, :1]), (0, mask.shape[1] - 1))
    outputs = wanted | is_first
    states, _ = stream(tokens, mask, outputs)
    return states[wanted[outputs]], states[is_first[outputs]]


def prefill(stream: Stream, context: Context) -> KVCache:
    """Tags and regions never see a caption, so one pass over them serves all of a photo's."""
    return stream(*context, wanted=torch.zeros_like(context.mask))[1]


def causal_mask(ids: Tensor) -> Tensor:
    return torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool, device=ids.device).tril()
