"""The arguments of the captioner's `generate`, with the meanings that they have in transformers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .oscar_next_token import LogitsProcessor, NextToken
from .oscar_search import beam_search, best, draw, search

# A `GenerationConfig` often has these. The model's own config says which tokens are special.
UNREAD = ("bos_token_id", "eos_token_id", "pad_token_id", "transformers_version")


@dataclass(frozen=True)
class GenerationSettings:
    """`num_beams` is 5 by default, as in Oscar. 1 is greedy, and the default for sampling."""

    max_new_tokens: int | None = None
    max_length: int = 21
    num_beams: int | None = None
    length_penalty: float = 1.0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    num_return_sequences: int = 1
    use_cache: bool = True
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0

    @classmethod
    def of(cls, generation_config: Any, arguments: dict[str, Any]) -> "GenerationSettings":
        """An argument that is not None wins over `generation_config`."""
        stored = {} if generation_config is None else generation_config.to_diff_dict()
        given = {k: v for k, v in stored.items() if k not in UNREAD and not k.startswith("_")}
        if unknown := {*given, *arguments} - {field.name for field in fields(cls)}:
            raise ValueError(f"this model's generate does not take {', '.join(sorted(unknown))}")
        return cls(**{k: v for k, v in [*given.items(), *arguments.items()] if v is not None})

    def __post_init__(self) -> None:
        is_frozen = self.do_sample and not self.temperature > 0
        if min(self.beams, self.steps, self.num_return_sequences) < 1 or is_frozen:
            raise ValueError("the numbers of beams, tokens, sequences and the temperature exceed 0")
        if self.beams > 1 if self.do_sample else self.num_return_sequences > self.beams:
            raise ValueError("sampling takes one beam, and a search gives one sequence a beam")

    @property
    def beams(self) -> int:
        return (1 if self.do_sample else 5) if self.num_beams is None else self.num_beams

    @property
    def steps(self) -> int:
        return self.max_length - 1 if self.max_new_tokens is None else self.max_new_tokens

    def processors(self, own: Sequence[LogitsProcessor] | None) -> list[LogitsProcessor]:
        # Late, so that those who only ground do not wait for it.
        from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

        stock: list[Any] = []
        if self.repetition_penalty != 1:
            stock.append(RepetitionPenaltyLogitsProcessor(float(self.repetition_penalty)))
        if self.no_repeat_ngram_size:
            stock.append(NoRepeatNGramLogitsProcessor(self.no_repeat_ngram_size))
        return [*stock, *(own or ())]


def find_captions(step: NextToken, photos: int, settings: GenerationSettings, steps: int) -> Tensor:
    """Run the search that `settings` ask for. The captions are in places of `step.ids`."""
    rows, limits = torch.arange(photos, device=step.ids.device), (step.end, step.padding, steps)
    if step.is_beam_search:
        first = torch.full_like(rows[:, None], step.start)
        penalty, states = settings.length_penalty, step.num_states
        found = beam_search(step, first, settings.beams, *limits, penalty, states)
        return found[:, : settings.num_return_sequences].flatten(0, 1)
    rows = rows.repeat_interleave(settings.num_return_sequences)
    first = torch.full_like(rows[:, None], step.start)
    sample = partial(
        draw, temperature=settings.temperature, top_k=settings.top_k, top_p=settings.top_p
    )
    return search(step, first, rows, *limits, sample if settings.do_sample else best)
