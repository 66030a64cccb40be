"""The captioner's first stage: is this the caption's photo, and what are the masked tokens?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn
from transformers import BatchFeature

from ...training.metrics import Metrics
from ...training.sampling import Rows, Sample
from ...training.task import Loss
from .captioning import Captioning, row_chances
from .masking import mask_tokens

MISMATCHED = 0.5


@dataclass(frozen=True)
class PretrainingMetrics(Metrics):
    MEASURE = "negated loss"

    loss: float
    match_accuracy: float
    count: int

    @property
    def rank(self) -> tuple[float, float]:
        return -self.loss, self.match_accuracy

    def __str__(self) -> str:
        return f"loss {self.loss:.3f}, {self.match_accuracy:.2f}% of pairs judged rightly"


class Pretraining(Captioning):
    metrics = PretrainingMetrics
    idle = ("detector.",)

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        return self._pair_and_mask(samples, self.rows, self.photos)

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        outputs = model(**inputs)
        return Loss(outputs.loss, outputs.match_logits)

    @torch.no_grad()
    def validate(self, accelerator: Accelerator) -> Metrics:
        rows, totals = self.validation_rows, []
        photos = list(dict.fromkeys(rows.images))
        for batch in self.validation_batches(accelerator):
            inputs = self._pair_and_mask(batch, rows, photos).to(accelerator.device)
            outputs, count = self.model(**inputs), len(inputs["labels"])
            right = (outputs.match_logits > 0) == inputs["match_labels"]
            totals.append((outputs.loss.item() * count, right.sum().item(), count))
        loss, right, count = np.sum(sorted(gather_object(totals)), 0).tolist()
        return PretrainingMetrics(loss / count, 100 * right / count, int(count))

    def _pair_and_mask(
        self, samples: Sequence[Sample], rows: Rows, photos: list[str]
    ) -> BatchFeature:
        """Each caption gets a copy of a photo's tags and regions, since all tokens see it."""
        config, chances = self.model.config, list(row_chances(samples))
        numbers = [row for sample in samples for row in sample.rows]
        own = [rows.images[row] for row in numbers]
        shown = own.copy()
        for place, rng in enumerate(chances):
            if len(photos) > 1 and rng.random() < MISMATCHED:
                shown[place] = next(p for p in rng.sample(photos, 2) if p != own[place])

        inputs = self.processor.encode_captions([[rows.texts[row]] for row in numbers])
        inputs |= self.regions(shown)
        words = torch.cat([inputs["input_ids"], inputs["tag_ids"]], 1)
        special = torch.tensor(self.processor.tokenizer.all_special_ids)
        pairs = zip(words, ~torch.isin(words, special), chances, strict=True)
        inputs["labels"] = torch.stack([mask_tokens(ids, m, config, rng) for ids, m, rng in pairs])
        inputs["input_ids"], inputs["tag_ids"] = words.tensor_split([len(inputs["input_ids"].T)], 1)
        inputs["match_labels"] = torch.tensor([a == b for a, b in zip(own, shown, strict=True)])
        return BatchFeature(inputs)
