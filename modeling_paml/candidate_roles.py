"""Which words of a phrase name its subject, and which a landmark. The roles are learnt.

In "the red car behind a tree", "car" is the subject's noun, "red" its attribute, "behind" a
relation and "tree" a landmark's noun. "The" and "a" are silent.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .layers import Correction

ROLES = SILENT, RELATION, ATTRIBUTE, NOUN, PLURAL, LANDMARK_ATTRIBUTE, LANDMARK_NOUN = range(7)
NUM_LANDMARKS = 2
BEYOND = 10_000  # any token's place
TAGGER_SIZE, TAGGER_LAYERS, COUNTERS = 64, 3, 8
HASHES = 241, 251  # primes, and small enough that a half-precision cache holds their remainders
PARSE_WIDTHS = 1, 1, 1 + NUM_LANDMARKS, 1 + NUM_LANDMARKS, NUM_LANDMARKS, 1, 1, len(HASHES)
KIND_SIZE = 64


class Parse(NamedTuple):
    """A mask or a number for each token, (phrases, tokens, ...), so that it can be cached.

    A span's head is its last noun, or its last word if it has none. It stands for all its nouns.
    """

    is_read: Tensor  # all tokens but the nouns that are not heads
    is_noun: Tensor
    heads: Tensor  # of the subject, and then of each landmark
    attributes: Tensor  # likewise
    links: Tensor  # the words of each landmark's relation
    is_plural: Tensor
    selects: Tensor  # a relation or a landmark
    hashes: Tensor  # of the subject's words in the singular, and 0 for the others

    @classmethod
    def unpack(cls, columns: Tensor) -> "Parse":
        return cls(*columns.split(PARSE_WIDTHS, -1))

    @property
    def is_plain(self) -> Tensor:
        return self.selects.amax(1) == 0

    @property
    def has_attributes(self) -> Tensor:
        return self.attributes[..., :1].amax(1) > 0

    @property
    def is_name(self) -> Tensor:
        return self.is_plain & ~self.has_attributes

    def has_other_subject(self, nouns: list[list[int]]) -> Tensor:
        """Whether its subject has nouns, and they are none of `nouns`: (phrases, 1).

        All their tokens count, since a "wombat" is no "bat" and an "ice bear" not any "bear".
        """
        own, longest = (self.hashes * self.is_noun).float(), max(map(len, nouns))
        ids = torch.tensor([noun + [-1] * (longest - len(noun)) for noun in nouns]).to(own.device)
        own, known = (torch.cat([h, h * h], -1).sum(1) for h in (own, _hashes(ids, ids >= 0)))
        return (own[:, None] != known).any(-1).all(-1, keepdim=True) & (own[:, :1] > 0)


class RoleTagger(nn.Module):
    """Each token reads its two neighbours, and counts of what came before it. Untrained, it takes
    all words for the subject's nouns.
    """

    singulars: Tensor  # of each token in the vocabulary, were it a plural
    word_ends: Tensor  # 1 where a token ends a word: the "back" of "backpack" does not
    neutral_nouns: Tensor  # "thing" and "things"

    def __init__(self, embedding_size: int, vocab_size: int) -> None:
        super().__init__()
        size = TAGGER_SIZE
        self.input = nn.Sequential(nn.LayerNorm(embedding_size), nn.Linear(embedding_size, size))
        self.word_end = nn.Linear(1, size, bias=False)
        self.counters = nn.ModuleList(nn.Linear(size, COUNTERS) for _ in range(TAGGER_LAYERS))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * size + COUNTERS, size), nn.GELU(), nn.Linear(size, size))
            for _ in range(TAGGER_LAYERS)
        )
        self.output = Correction(size, len(ROLES))
        self.register_buffer("singulars", torch.empty(vocab_size, dtype=torch.int32))
        self.register_buffer("word_ends", torch.empty(vocab_size, dtype=torch.int8))
        self.register_buffer("neutral_nouns", torch.empty(2, dtype=torch.int32))

    def init_own_weights(self) -> None:
        for buffer in self.buffers():
            init.zeros_(buffer)

    def forward(self, input_ids: Tensor, embeddings: Tensor, is_word: Tensor) -> Tensor:
        """Return the logits of the roles, (phrases, tokens, roles)."""
        mask = is_word[..., None].to(embeddings.dtype)
        is_end = self.word_ends[input_ids][..., None].to(embeddings.dtype)
        tokens = (self.input(embeddings) + self.word_end(8 * (1 - is_end))) * mask
        for counter, layer in zip(self.counters, self.layers, strict=True):
            counts = (F.relu(counter(tokens)) * mask).cumsum(1).tanh()
            before = F.pad(torch.cat([tokens, counts], -1), (0, 0, 1, 0))[:, :-1]
            after = F.pad(tokens, (0, 0, 0, 1))[:, 1:]
            tokens = (tokens + layer(torch.cat([before, tokens, after], -1))) * mask
        return self.output(tokens) + (torch.arange(len(ROLES), device=mask.device) == NOUN)

    def tag(self, input_ids: Tensor, embeddings: Tensor, is_word: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):  # a rounding could flip one
            return torch.where(is_word, self(input_ids, embeddings, is_word).argmax(-1), SILENT)


def find_spans(roles: Tensor) -> Tensor:
    """The tokens of the subject and of the first landmarks, as (phrases, spans, tokens)."""
    is_landmark = roles >= LANDMARK_ATTRIBUTE
    begins = is_landmark & (F.pad(roles, (1, 0))[:, :-1] < LANDMARK_ATTRIBUTE)
    number = begins.long().cumsum(-1)
    landmarks = (is_landmark & (number == n + 1) for n in range(NUM_LANDMARKS))
    return torch.stack([(roles >= ATTRIBUTE) & ~is_landmark, *landmarks], 1)


def parse(roles: Tensor, spans: Tensor, singular_ids: Tensor) -> Parse:
    is_noun = (roles == NOUN) | (roles == PLURAL) | (roles == LANDMARK_NOUN)
    places = torch.arange(roles.shape[1], device=roles.device)
    rank = spans * (1 + places + BEYOND * is_noun[:, None])
    heads = spans & (rank == rank.amax(-1, keepdim=True))
    is_noun = is_noun & spans.any(1)
    # A relation belongs to the next landmark, and so follows all earlier spans.
    in_spans = spans.any(1).long().cumsum(-1)
    at_start = torch.where(spans[:, 1:], in_spans[:, None] - 1, BEYOND).amin(-1, keepdim=True)
    links = (roles == RELATION)[:, None] & (in_spans[:, None] == at_start)
    is_attribute = ((roles == ATTRIBUTE) & ~heads[:, 0]) | (roles == LANDMARK_ATTRIBUTE)
    attributes = spans & is_attribute[:, None]
    selects = (roles == RELATION) | (roles >= LANDMARK_ATTRIBUTE)
    return Parse(
        (~is_noun | heads.any(1))[..., None],
        is_noun[..., None],
        heads.mT,
        attributes.mT,
        links.mT,
        (roles == PLURAL)[..., None],
        selects[..., None],
        _hashes(singular_ids, spans[:, 0]),
    )


def _hashes(ids: Tensor, is_wanted: Tensor) -> Tensor:
    return torch.stack([is_wanted * (1 + ids % prime) for prime in HASHES], -1)


class KindEncoder(nn.Module):
    """Whether one phrase is a kind of another, as the sign of a dot product, so that each phrase
    can be embedded alone. "Man" is a kind of "person", and "raccoon" no kind of "dog".
    """

    def __init__(self, query_size: int) -> None:
        super().__init__()
        size = 2 * KIND_SIZE
        self.layers = nn.Sequential(nn.Linear(query_size, size), nn.GELU(), nn.Linear(size, size))

    def embed(self, queries: Tensor) -> Tensor:
        """As the narrower and as the wider of two: (..., 2, size). At first, little is akin."""
        narrow, wide = (self.layers(queries) / 4).chunk(2, -1)
        start = torch.eye(KIND_SIZE, device=queries.device)[0]
        return torch.stack([narrow + 2 * start, wide - 2 * start], -2)

    def forward(self, queries: Tensor, hashes: Tensor) -> Tensor:
        """Return (phrases, 2, 2, width). The second way to be a kind of a phrase is to have all
        the words of its subject, as "red banjo" has those of "banjo": a Bloom filter holds them.
        """
        bits = 1 + torch.arange(max(HASHES), device=hashes.device)
        words = (hashes.flatten(1)[..., None] == bits).any(1).float()
        count = words.sum(-1, keepdim=True)
        narrow, wide = F.pad(words, (0, 1), value=1), torch.cat([words, 0.5 - count], -1)
        learnt = F.pad(self.embed(queries).float(), (0, wide.shape[-1] - KIND_SIZE))
        return torch.stack([learnt, torch.stack([narrow, wide], 1)], 1)
