"""What one photo's caption may and must say, as a state machine over its tokens.

A caption is made of true phrases. It names no region twice, and cannot end before it has said its
names. They give the states of constrained beam search (Anderson and others, 2017), which Oscar uses
for novel objects.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

# Roles are bits, so that one number can hold several. Each link, such as "on", has a further one.
START, NOUN, VERB, ANY = 1, 2, 4, -1
MOST_NOUNS = 4  # in a caption, or a narrow search would list all that is there
FINISHED = 0  # a state
LAST_RESORT = -1e4  # the log-probability of an early end, which a caption with no way on still has


class Phrase(NamedTuple):
    tokens: tuple[int, ...]
    role: int
    follows: int  # the roles that may come just before it
    regions: frozenset[int] = frozenset()  # that it names
    after: int | None = None  # a region that must have been named
    is_copied: bool = False


class Constraint(NamedTuple):
    """The fields from `begun` on say where a caption stands."""

    phrases: list[Phrase]
    names: list[int]  # the regions that must be named
    is_free: Tensor  # whether each token may stand, unchecked, between phrases
    begun: tuple[Phrase, ...] = ()  # the rest of each phrase that may be under way
    role: int = START  # of what has just ended, if anything has
    said: frozenset[int] = frozenset()
    nouns: int = 0

    def renumbered(self, places: dict[int, int], ids: Tensor) -> "Constraint":
        """The same in places of `ids`, which hold all of its phrases' tokens."""
        phrases = [p._replace(tokens=tuple(places[t] for t in p.tokens)) for p in self.phrases]
        return Constraint(phrases, self.names, self.is_free[ids])

    def after(self, token: int) -> "Constraint":
        role, said, begun = ANY & ~START if self.role and self.is_free[token] else 0, self.said, []
        for phrase in (each for each in self._options() if each.tokens[0] == token):
            if phrase.tokens[1:]:
                begun.append(phrase._replace(tokens=phrase.tokens[1:]))
            else:
                role, said = role | phrase.role, said | phrase.regions
        nouns = self.nouns + (said != self.said)
        return self._replace(begun=tuple(begun), role=role, said=said, nouns=nouns)

    def apply(self, scores: Tensor, end: int, room: int, copy_penalty: float) -> Tensor:
        """Change the next tokens' log-probabilities, and return the state that each leads to.

        room: how many tokens may yet come.
        A state is FINISHED, or else 1 plus a bit for each name that is not yet sure to be said.
        """
        options = defaultdict(list)
        for phrase in self._options():
            if len(phrase.tokens) <= room:
                options[phrase.tokens[0]].append(phrase)
        # The model may never have met a name. Once it begins a phrase, it can copy the rest.
        copied = [each.tokens[0] for each in self.begun if each.is_copied]
        scores[copied] = scores[copied].clamp(min=-copy_penalty)

        is_allowed, owed = self.is_free & bool(self.role), self._owed(self.said)
        states = torch.full_like(scores, 1 + owed, dtype=torch.long)
        for token, phrases in options.items() if owed else ():
            sure = [each.regions for each in phrases if not each.tokens[1:]]
            if not is_allowed[token]:
                sure.append(frozenset.intersection(*(each.regions for each in phrases)))
            states[token] = 1 + self._owed(self.said.union(*sure))
        is_allowed[[*options, end]] = True
        scores.masked_fill_(~is_allowed, -torch.inf)
        if owed or not self.role & (NOUN | VERB):
            scores[end] = LAST_RESORT
        else:
            states[end] = FINISHED
        return states

    def _options(self) -> list[Phrase]:
        """A link is offered only if something can follow it."""
        if not self.role:
            return list(self.begun)
        said = {None, *self.said}
        fresh = [p for p in self.phrases if p.after in said and said.isdisjoint(p.regions)]
        if self.nouns + len(owed := {*self.names} - said) >= MOST_NOUNS:
            fresh = [each for each in fresh if not each.regions or each.regions & owed]
        ways_on = NOUN | VERB
        for phrase in fresh * 2:  # "is" leads to a link, and that to a noun
            if phrase.role & ways_on:
                ways_on |= phrase.follows
        return [*self.begun, *(p for p in fresh if p.follows & self.role and p.role & ways_on)]

    def _owed(self, said: frozenset[int]) -> int:
        """A bit for each name that is still to come, the highest for the first."""
        return sum(1 << bit for bit, name in enumerate(self.names[::-1]) if name not in said)
