"""Photos and phrases in, boxes out: the path that every command takes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from modeling_paml.modeling_paml import PamlModel
from processing.pipeline_paml import Grounded, as_records
from processing.processing_paml import PamlProcessor

from .models import choose_device, load_model

MAX_PHRASES = 64  # at once; each has its own copy of the photo's tokens


class Grounder:
    """A model with its processor."""

    def __init__(self, model: PamlModel, processor: PamlProcessor) -> None:
        self.model = model
        self.processor = processor

    @classmethod
    def load(cls, model: str | Path | None = None, device: str | None = None) -> "Grounder":
        """Load a folder or a Hub id, or by default the shipped model."""
        chosen = choose_device(device)
        network, processor = load_model(model)
        return cls(network.to(chosen), processor)

    def __call__(self, photo: Any, phrases: Sequence[str], threshold: float = 0.0) -> Grounded:
        """Return `{"phrase", "box", "score"}` for each phrase whose score reaches `threshold`."""
        return next(self.each([(photo, phrases)], threshold=threshold))

    def each(
        self, items: Iterable[tuple[Any, Sequence[str]]], batch_size: int = 8, threshold: float = 0
    ) -> Iterator[Grounded]:
        """Ground pairs of a photo and its phrases, `batch_size` photos at a time."""
        remaining = iter(items)
        while batch := list(islice(remaining, batch_size)):
            photos, phrases = map(list, zip(*batch, strict=True))
            outputs = self._run(self.processor(photos, phrases).to(self.model.device))
            results = self.processor.post_process_grounded_object_detection(
                outputs, threshold, text_labels=phrases
            )
            yield from map(as_records, results)

    @torch.inference_mode()
    def _run(self, inputs: Any) -> dict[str, torch.Tensor]:
        features = self.model.encoder.embed_photos(inputs["pixel_values"])
        columns = [inputs[name] for name in ("input_ids", "attention_mask", "photo_index")]
        boxes, scores = [], []
        for ids, mask, index in zip(*(c.split(MAX_PHRASES) for c in columns), strict=True):
            output = self.model(
                ids,
                attention_mask=mask,
                photo_index=index,
                photo_features=features,
                pixel_mask=inputs.get("pixel_mask"),
            )
            boxes.append(output.pred_boxes)
            scores.append(output.scores)
        return {**inputs, "pred_boxes": torch.cat(boxes), "scores": torch.cat(scores)}
