"""The scores that a search chooses from: the model's, after logits processors and constraints."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_oscar import OscarConfig
from .oscar_naming import Constraint

LogitsProcessor = Callable[[Tensor, Tensor], Tensor]


class NextToken:
    """A search's `Step`. Most of the vocabulary is never written, so it counts in places of `ids`:
    the known tokens, then those that only a constraint can write, then [CLS] and padding.
    """

    def __init__(
        self,
        config: OscarConfig,
        decode: Callable[[Tensor, Tensor], Tensor],
        known: Tensor,
        score: Callable[[Tensor], Tensor],
        processors: Sequence[LogitsProcessor],
        constraints: Sequence[Constraint | None],
        steps: int,
        is_beam_search: bool,
    ) -> None:
        self.config, self.decode, self.score, self.processors = config, decode, score, processors
        self.steps, self.is_beam_search = steps, is_beam_search
        places = {token: place for place, token in enumerate(known.tolist())}
        for token in (token for each in constraints if each for token in each.written):
            places.setdefault(token, len(places))
        self.ids = known.new_tensor([*places, config.cls_token_id, config.pad_token_id])
        self.end, self.start, self.padding = (
            places[config.sep_token_id],
            len(places),
            len(places) + 1,
        )
        self.constraints = [
            each and each.renumbered(places, self.ids[: self.start]) for each in constraints
        ]

    def __call__(self, captions: Tensor, rows: Tensor) -> Tensor:
        ids = self.ids[captions]
        logits = self.score(self.decode(F.pad(ids, (0, 1), value=self.config.mask_token_id), rows))
        logits = F.pad(logits, (0, self.start - logits.shape[1]), value=-torch.inf)
        if captions.shape[1] == 1:
            logits[:, self.end] = -torch.inf  # a caption has a word at least
        # As in transformers, a beam search processes log-probabilities, and the others logits.
        if self.is_beam_search:
            scores = self._process(ids, logits.log_softmax(-1))
        else:
            scores = self._process(ids, logits).log_softmax(-1)
        if self.constraints:
            self.constraints = [self.constraints[row] for row in rows.tolist()]
            room = self.steps + 1 - captions.shape[1]
            for each, caption, own in zip(self.constraints, captions.tolist(), scores, strict=True):
                if each:
                    each.apply(caption, own, self.end, room)
        return scores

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
