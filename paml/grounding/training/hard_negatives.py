"""Hard negative mining: the classes that a photo lacks, and that the detector sees in it most.

Average precision is lost to such confident mistakes, and classes drawn at random seldom show one.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from random import Random

import numpy as np
from torch import Tensor
from transformers import BatchFeature

from modeling_paml.modeling_paml import PamlModel

from ...data import Corpus
from ...training.sampling import Sample
from .batches import Batcher

TEMPERATURE = 0.7  # of the softmax from which the classes are drawn
NO_TARGET = 0.0


class HardNegatives:
    """Adds `count` absent classes to each sample of detection data, other ones at each step."""

    def __init__(
        self, model: PamlModel, batcher: Batcher, corpora: Sequence[Corpus], count: int
    ) -> None:
        self.batcher, self.count, self.model = batcher, count, model
        self.absent: dict[str, set[str]] = defaultdict(set)  # by photo
        detection = [corpus for corpus in corpora if corpus.classes and count]
        for corpus in detection:
            for photo in corpus.photos:
                self.absent[photo].update(map(str.lower, corpus.classes))
        for corpus in detection:
            for photo, name in zip(corpus.column("image"), corpus.column("phrase"), strict=True):
                self.absent[photo].discard(name.lower())
        self.phrases = sorted(set().union(*self.absent.values()))

    def add_phrases(self, samples: Sequence[Sample], inputs: BatchFeature) -> BatchFeature:
        if not self.count:
            return inputs
        phrases = list(map(self.choose, samples, inputs["photo_features"]))
        return self.batcher.add_phrases(inputs, phrases, NO_TARGET)

    def choose(self, sample: Sample, photo_features: Tensor) -> list[str]:
        absent = self.absent.get(self.batcher.rows.images[sample.rows[0]], ())
        tokens = self.model.encoder.unpack(photo_features)
        logits = tokens.keys @ self._queries.T + tokens.shifts
        logits += self.model.config.teacher_score_weights["objectness"] * tokens.objectness
        best = logits[tokens.boxes_cxcywh[:, 2] > 0].amax(0)
        rng = np.random.default_rng(Random(sample.seed).getrandbits(64))
        drawn = best.numpy() + TEMPERATURE * rng.gumbel(size=len(self.phrases))
        ranked = (self.phrases[place] for place in np.argsort(-drawn))
        return [name for name in ranked if name in absent][: self.count]

    @cached_property
    def _queries(self) -> Tensor:
        return self.batcher.queries(self.model.encoder, self.phrases)
