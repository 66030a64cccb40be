"""The captioner's third stage: self-critical sequence training (Rennie and others, 2017)."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import BatchFeature

from modeling_paml.modeling_oscar import IGNORED

from ...evaluation.caption_metrics import CiderReward
from ..sampling import Sample
from .captioning import Captioning, photos_of
from .task import Loss


class SelfCritical(Captioning):
    """Sampled captions become likelier by as much as their CIDEr beats the greedy caption's."""

    @cached_property
    def references(self) -> dict[str, list[str]]:
        rows = self.rows
        return {rows.images[own[0]]: [rows.phrases[row] for row in own] for own in rows.by_photo}

    @cached_property
    def reward(self) -> CiderReward:
        return CiderReward(list(self.references.values()))

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        return BatchFeature(self.regions(photos_of(samples, self.rows)))

    def start_step(self, step: int) -> None:
        self.model.eval()  # no dropout, so that one policy both draws and scores the captions
        for layer in self.model.stream.layers:
            layer.training = True  # the layer's own flag only allows gradient checkpointing

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        count = self.recipe.samples_per_photo
        greedy = self.model.generate(**inputs, num_beams=1)
        drawn = self.model.generate(**inputs, do_sample=True, num_return_sequences=count)
        groups = zip(photos_of(samples, self.rows), greedy, drawn.split(count), strict=True)
        rewards = torch.tensor([self._rewards(path, [best, *own]) for path, best, own in groups])
        advantages = (rewards[:, 1:] - rewards[:, :1]).to(drawn.device)

        labels = drawn.masked_fill(drawn == self.model.config.pad_token_id, IGNORED)
        labels[:, 0] = IGNORED
        index = torch.arange(len(samples), device=drawn.device).repeat_interleave(count)
        surprise = model(drawn, photo_index=index, labels=labels, **inputs).token_losses.sum(1)
        losses = (advantages * surprise.view_as(advantages)).mean(1)
        rows = losses.new_tensor([len(sample.rows) for sample in samples])
        return Loss((losses * rows).sum() / rows.sum())

    def _rewards(self, path: str, captions: list[Tensor]) -> list[float]:
        has_ended = [self.model.config.sep_token_id in ids for ids in captions]
        return self.reward(self.processor.batch_decode(captions), has_ended, self.references[path])
