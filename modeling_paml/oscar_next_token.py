"""The scores that a search chooses from: the model's, after logits processors and constraints."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_oscar import OscarConfig
from .oscar_constraints import Constraint

LogitsProcessor = Callable[[Tensor, Tensor], Tensor]


class NextToken:
    """A search's `Step`. Most of the vocabulary is never written, so it counts in places of `ids`:
    the known tokens, then those that only a constraint's phrases have, then [CLS] and padding.
    """

    def __init__(
        self,
        config: OscarConfig,
        decode: Callable[[Tensor, Tensor], Tensor],
        known: Tensor,
        score: Callable[[Tensor], Tensor],
        processors: Sequence[LogitsProcessor],
        constraints: Sequence[Constraint],
        steps: int,
        is_beam_search: bool,
    ) -> None:
        self.config, self.decode, self.score, self.processors = config, decode, score, processors
        self.steps, self.is_beam_search = steps, is_beam_search
        places = {token: place for place, token in enumerate(known.tolist())}
        for phrase in (phrase for each in constraints for phrase in each.phrases):
            for token in phrase.tokens:
                places.setdefault(token, len(places))
        self.ids = known.new_tensor([*places, config.cls_token_id, config.pad_token_id])
        self.end, self.start, self.padding = (
            places[config.sep_token_id],
            len(places),
            len(places) + 1,
        )
        self.constraints = [each.renumbered(places, self.ids[: self.start]) for each in constraints]
        self.num_states = max((1 + 2 ** len(each.names) for each in constraints), default=1)

    def __call__(self, captions: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ids = self.ids[captions]
        scores = self.score(self.decode(F.pad(ids, (0, 1), value=self.config.mask_token_id), rows))
        scores = F.pad(scores, (0, self.start - scores.shape[1]), value=-torch.inf)
        if captions.shape[1] == 1:
            scores[:, self.end] = -torch.inf  # a caption has a word at least
        # As in transformers, a beam search processes log-probabilities, and the others logits.
        if self.is_beam_search or self.constraints:
            scores = scores.log_softmax(-1)
        states = self._constrain(captions, rows, scores)
        scores = self._process(ids, scores)
        return scores if self.is_beam_search else scores.log_softmax(-1), states

    def _constrain(self, captions: Tensor, rows: Tensor, scores: Tensor) -> Tensor:
        if not self.constraints:
            return torch.zeros_like(scores, dtype=torch.long)
        self.constraints = [self.constraints[row] for row in rows.tolist()]
        if captions.shape[1] > 1:
            self.constraints = [*map(Constraint.after, self.constraints, captions[:, -1].tolist())]
        limits = self.end, self.steps + 1 - captions.shape[1], self.config.copy_penalty
        pairs = zip(self.constraints, scores, strict=True)
        states = [each.apply(own, *limits) for each, own in pairs]
        scores += self.config.token_reward
        return torch.stack(states)

    def _process(self, ids: Tensor, scores: Tensor) -> Tensor:
        """Processors count in token ids, over the whole vocabulary."""
        if not self.processors:
            return scores
        written = self.ids[: self.start]
        whole = scores.new_full((len(scores), self.config.vocab_size), -torch.inf)
        whole[:, written] = scores
        for process in self.processors:
            whole = process(ids, whole)
        return whole[:, written]
