"""Constrained decoding: a caption names the detector's most prominent object, even a novel one.

With no person in the photo, the name opens the caption. With one, the caption is free, and ends in
"with" and the name unless it has said it.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .boxes import to_xyxy
from .configuration_oscar import OscarConfig
from .detector import Tokens

# A name's kind. FAMILIAR is a subject that the model describes well by itself.
KINDS = PERSON, FAMILIAR, ANIMAL, VEHICLE, THING = range(5)
PHRASE_PIECES, NUM_WORDS = 6, 6


class Constraint(NamedTuple):
    """What one photo's caption must say, as tokens.

    phrase: the name with its article. It opens the caption, or else follows `link` and ends it.
    words: any of these says the name.
    """

    phrase: list[int]
    link: int | None
    words: list[int]
    banned: Tensor  # true or false for each token
    copy_penalty: float  # minus the log-probability of each written token

    @property
    def written(self) -> list[int]:
        return self.phrase if self.link is None else [self.link, *self.phrase]

    def renumbered(self, places: dict[int, int], ids: Tensor) -> "Constraint":
        """The same in places of `ids`, which hold all that is `written`."""
        return self._replace(
            phrase=[places[token] for token in self.phrase],
            link=None if self.link is None else places[self.link],
            words=[places[token] for token in self.words if token in places],
            banned=self.banned[ids],
        )

    def apply(self, caption: list[int], scores: Tensor, end: int, room: int) -> None:
        """Change one caption's next log-probabilities. `room` is how many tokens may yet come."""
        if due := self._due(caption, end):
            scores.fill_(-torch.inf)
            scores[due[0]] = -self.copy_penalty
            return
        scores.masked_fill_(self.banned, -torch.inf)
        if self.link is None:
            # After a novel subject the model tends to go in circles: "in the air in the air".
            again = [after for before, after in pairwise(caption) if before == caption[-1]]
            scores[[*self.words, *again]] = -torch.inf
        elif self._is_said(caption):
            return
        elif room > len(self.phrase):  # to end is to go on to the name
            scores[self.link] = scores[self.link].logaddexp(scores[end])
            scores[end] = -torch.inf
        else:
            scores[self.link] = -torch.inf

    def _due(self, caption: list[int], end: int) -> list[int]:
        """The tokens that must come next, if the phrase is under way."""
        if self.link is None:
            return self.phrase[len(caption) - 1 :]
        if self.link not in caption or self._is_said(caption[: caption.index(self.link)]):
            return []
        return [self.link, *self.phrase, end][len(caption) - caption.index(self.link) :]

    def _is_said(self, caption: list[int]) -> bool:
        return not set(self.words).isdisjoint(caption)


class Names(nn.Module):
    """Fixed tables, which training neither reads nor changes. Token ids are padded with -1."""

    embeddings: Tensor  # the detector's query for each name
    kinds: Tensor
    phrases: Tensor
    words: Tensor
    link: Tensor
    unsuited: Tensor  # (kinds, vocabulary): what may not follow a subject of each kind

    def __init__(self, config: OscarConfig, query_size: int) -> None:
        super().__init__()
        count, self.config = config.num_names, config
        self.register_buffer("embeddings", torch.empty(count, query_size))
        self.register_buffer("kinds", torch.empty(count, dtype=torch.int32))
        self.register_buffer("phrases", torch.empty(count, PHRASE_PIECES, dtype=torch.int32))
        self.register_buffer("words", torch.empty(count, NUM_WORDS, dtype=torch.int32))
        self.register_buffer("link", torch.empty(1, dtype=torch.int32))
        unsuited = torch.empty(len(KINDS), config.vocab_size, dtype=torch.bool)
        self.register_buffer("unsuited", unsuited)

    def forward(self, tokens: Tokens, tag_embeddings: Tensor) -> list[Constraint | None]:
        """One for each photo that has a confident, prominent object other than a person."""
        config = self.config
        name_scores = tokens.logits(self.embeddings).sigmoid()
        tag_scores = tokens.logits(tag_embeddings).sigmoid().amax(-1)
        low, high = to_xyxy(tokens.boxes_cxcywh).clamp(0, 1).chunk(2, -1)
        areas, scores = (high - low).prod(-1), name_scores.amax(-1)
        priors = torch.where(self.kinds == FAMILIAR, config.familiar_prior, 1)
        names = (name_scores * priors).argmax(-1)

        best = name_scores.amax(1)
        has_person = ((best >= config.person_threshold) & (self.kinds == PERSON)).any(-1)
        least = torch.where(has_person, config.name_threshold_with_people, config.name_threshold)
        is_sure_and_alone = (scores >= config.sure_threshold) & ~has_person[:, None]
        is_fit = (scores >= least[:, None]) & ((areas >= config.name_min_area) | is_sure_and_alone)
        is_fit &= (scores >= config.tag_margin * tag_scores) & (self.kinds[names] != PERSON)
        prominence, places = (scores * areas.sqrt() * is_fit).max(-1)
        is_seen = best >= config.seen_threshold
        return [
            self._constraint(int(names[n, place]), bool(has_person[n]), is_seen[n])
            if prominence[n]
            else None
            for n, place in enumerate(places)
        ]

    def _constraint(self, name: int, has_person: bool, is_seen: Tensor) -> Constraint:
        kind, words = int(self.kinds[name]), _ids(self.words[name])
        is_subject = not has_person and kind != FAMILIAR
        banned = torch.zeros_like(self.unsuited[kind])
        banned[_ids(self.words[self.kinds != PERSON])] = True
        banned[_ids(self.words[is_seen])] = False
        if is_subject:
            banned |= self.unsuited[kind]
        banned[words] = False
        link = None if is_subject else int(self.link)
        return Constraint(_ids(self.phrases[name]), link, words, banned, self.config.copy_penalty)


def _ids(padded: Tensor) -> list[int]:
    return padded[padded >= 0].tolist()
