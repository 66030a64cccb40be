"""The captioner's third stage: self-critical sequence training (Rennie and others, 2017)."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import BatchFeature

from modeling_paml.oscar_embeddings import IGNORED

from ...core.errors import PamlError
from ...training.job import Job
from ...training.recipe import ScstRecipe
from ...training.sampling import Sample
from ...training.task import Loss
from ..metrics import CiderReward
from .captioning import Captioning, photos_of


class SelfCritical(Captioning):
    """Sampled captions become likelier by as much as their CIDEr beats a baseline."""

    recipe: ScstRecipe

    @classmethod
    def check(cls, job: Job, init: str | None) -> None:
        if init is None:
            raise PamlError("SCST improves a trained captioner. Name one with --init.")

    @cached_property
    def references(self) -> dict[str, list[str]]:
        rows = self.rows
        return {rows.images[own[0]]: [rows.texts[row] for row in own] for own in rows.by_photo}

    @cached_property
    def reward(self) -> CiderReward:
        return CiderReward(list(self.references.values()))

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        return BatchFeature(self.regions(photos_of(samples, self.rows)))

    def start_step(self, step: int) -> None:
        self.model.disable_dropout()  # so that one policy both draws and scores the captions

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        count, temperature = self.recipe.samples_per_photo, self.recipe.temperature
        paths = photos_of(samples, self.rows)
        drawn = self.model.generate(
            **inputs, do_sample=True, temperature=temperature, num_return_sequences=count
        )
        rewards = self._rewards(paths, drawn)
        if self.recipe.mean_baseline:  # of the photo's other samples (Luo, 2020)
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (count - 1)
        else:
            baseline = self._rewards(paths, self.model.generate(**inputs, num_beams=1))
        advantages = (rewards - baseline).to(drawn.device)

        labels = drawn.masked_fill(drawn == self.model.config.pad_token_id, IGNORED)
        labels[:, 0] = IGNORED
        index = torch.arange(len(samples), device=drawn.device).repeat_interleave(count)
        outputs = model(drawn, photo_index=index, labels=labels, temperature=temperature, **inputs)
        negative_log_probs = outputs.token_losses.sum(1)
        losses = (advantages * negative_log_probs.view_as(advantages)).mean(1)
        rows = losses.new_tensor([len(sample.rows) for sample in samples])
        return Loss((losses * rows).sum() / rows.sum())

    def _rewards(self, paths: list[str], captions: Tensor) -> Tensor:
        """One row a photo, from as many captions for each."""
        rewards = []
        for path, own in zip(paths, captions.chunk(len(paths)), strict=True):
            has_ended = [self.model.config.sep_token_id in ids for ids in own]
            texts = self.processor.batch_decode(own)
            rewards.append(self.reward(texts, has_ended, self.references[path]))
        return torch.tensor(rewards)
