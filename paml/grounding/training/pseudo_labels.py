"""Phrases with no true boxes, for which the model must keep the detector's answer.

Training data has few kinds of thing, and a head that saw only those would forget the others.
"""

from collections.abc import Sequence
from random import Random

from torch import Tensor
from transformers import BatchFeature

from modeling_paml.modeling_paml import PamlModel

from ...training.sampling import Sample
from ..expressions.templates import plain_phrases, rare_phrases
from ..lexicon import everyday_names, rare_words
from .batches import Batcher

LIKELY = 12  # names for a photo: the best of its most object-like tokens
# How often a name is a likely one, one that is easily taken for that, or any.
SHARES = 0.55, 0.25, 0.2
PSEUDO_LABEL = -1.0


class Teacher:
    """Adds `count` phrases to each sample, other ones at each step."""

    def __init__(self, model: PamlModel, batcher: Batcher, count: int) -> None:
        self.batcher, self.count, self.encoder = batcher, count, model.encoder
        self.phrases: list[str] = []
        if not count:
            return
        labelled = {phrase.lower() for phrase in batcher.rows.texts}  # these have true boxes
        words = rare_words(batcher.processor.tokenizer, 2 * len(everyday_names()))
        self.wordings = {
            name: [p for p in plain_phrases(name) + rare_phrases(name, *rare) if p not in labelled]
            for name, *rare in zip(everyday_names(), words[::2], words[1::2], strict=True)
        }
        self.names = list(self.wordings)
        self.phrases = [phrase for phrases in self.wordings.values() for phrase in phrases]

    def add_phrases(self, samples: Sequence[Sample], inputs: BatchFeature) -> BatchFeature:
        if not self.count:
            return inputs
        phrases = list(map(self._choose, samples, inputs["photo_features"]))
        return self.batcher.add_phrases(inputs, phrases, PSEUDO_LABEL)

    def _choose(self, sample: Sample, features: Tensor) -> list[str]:
        tokens = self.encoder.unpack(features)
        is_real = tokens.boxes_cxcywh[:, 2] > 0
        order = tokens.objectness[is_real, 0].argsort(descending=True)
        ranked = tokens.best_names[is_real, 0][order]
        seen = list(dict.fromkeys(ranked.int().tolist()))[:LIKELY]
        rng, phrases = Random(sample.seed), list[str]()
        while len(phrases) < self.count:
            likely = self.names[rng.choice(seen)]
            [names] = rng.choices([[likely], everyday_names()[likely].alike, self.names], SHARES)
            wordings = self.wordings[rng.choice(names)]
            phrases += rng.sample(wordings, min(1, len(wordings)))
        return phrases
