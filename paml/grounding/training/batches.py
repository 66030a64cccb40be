"""Samples to the model's inputs, from the photos or from cached features."""

from collections.abc import Sequence
from functools import cache
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature

from modeling_paml.candidate_encoder import CandidateEncoder

from ...core.digests import file_digest
from ...processing.processing_paml import PamlProcessor
from ...training.features import FeatureCache
from ...training.sampling import Sample
from ..phrase_checks import check_phrases
from .augmentation import Example, augment, swap_sides
from .features import AnyEncoder, View, cache_photos, cache_phrases
from .rows import PhraseRows

Targets = list[list[float]]  # a phrase's boxes, xyxy


class Batcher:
    """`image_sizes` are dealt out by a photo's bytes, so each keeps its own in every run."""

    def __init__(
        self, rows: PhraseRows, processor: PamlProcessor, image_sizes: Sequence[int] | None = None
    ) -> None:
        self.rows = rows
        self.processor = processor
        self.image_sizes = image_sizes or [processor.image_processor.image_size]
        self.caches: tuple[FeatureCache, FeatureCache] | None = None
        self._digest = cache(file_digest)
        check_phrases(dict(zip(rows.texts, rows.sources, strict=True)), processor.tokenize)

    def cache_features(
        self, encoder: AnyEncoder, samples: Sequence[Sample], more_phrases: Sequence[str] = ()
    ) -> None:
        """Run the frozen backbones on these samples now, and never again."""
        phrases = {phrase for sample in samples for phrase in self._phrases(sample)}
        self.caches = (
            cache_photos(encoder, self.processor, set(map(self.view, samples))),
            cache_phrases(encoder, self.processor, phrases.union(more_phrases)),
        )

    def __call__(self, samples: Sequence[Sample]) -> BatchFeature:
        rows, processor = self.rows, self.processor
        views = list(map(self.view, samples))
        phrases, boxes = list(map(self._phrases, samples)), list(map(self._boxes, samples))
        if self.caches is None:
            photos, texts, moved = zip(*map(_example, views, phrases, boxes, samples), strict=True)
            return processor(photos, texts, moved, size=views[0].size)

        photo_cache, phrase_cache = self.caches
        sizes = [rows.sizes[sample.rows[0]] for sample in samples]
        inputs = {
            **processor.encode_phrases(phrases),
            **processor.image_processor.layout(sizes),
            "labels": processor.encode_boxes(boxes, phrases, sizes),
            "photo_features": photo_cache.read(views),
            "phrase_features": phrase_cache.read([text for group in phrases for text in group]),
        }
        return BatchFeature(inputs, tensor_type="pt")

    def add_phrases(
        self, inputs: BatchFeature, phrases: Sequence[Sequence[str]], labels: float | list[Tensor]
    ) -> BatchFeature:
        """Append cached phrases for each photo. labels: their cxcywh boxes, or a number for all."""
        assert self.caches is not None
        if not any(phrases):
            return inputs
        added = self.processor.encode_phrases(phrases)
        added["phrase_features"] = self.caches[1].read([text for own in phrases for text in own])
        if isinstance(labels, float):
            labels = [torch.full((1, 4), labels)] * len(added["input_ids"])
        added["labels"] = pad_sequence(labels, batch_first=True)
        return BatchFeature({**inputs, **{k: _join(inputs[k], v) for k, v in added.items()}})

    def queries(self, encoder: CandidateEncoder, phrases: Sequence[str]) -> Tensor:
        """The detector's, with which the start token of each cached phrase ends."""
        assert self.caches is not None
        return self.caches[1].read(phrases)[:, 0, -encoder.sizes.query_size :]

    def view(self, sample: Sample) -> View:
        path, sizes = self.rows.images[sample.rows[0]], self.image_sizes
        turn = int(self._digest(path), 16) % len(sizes) if sizes[1:] else 0
        return View(path, sample.mirrored, sizes[turn])

    def _phrases(self, sample: Sample) -> list[str]:
        phrases = [self.rows.texts[row] for row in sample.rows]
        return list(map(swap_sides, phrases)) if sample.mirrored else phrases

    def _boxes(self, sample: Sample) -> list[Targets]:
        return [self.as_seen(self.rows.targets[row], sample) for row in sample.rows]

    def as_seen(self, boxes: Targets, sample: Sample) -> Targets:
        _, width = self.rows.sizes[sample.rows[0]]
        return (
            [[width - b[2], b[1], width - b[0], b[3]] for b in boxes] if sample.mirrored else boxes
        )


def _example(
    view: View, phrases: list[str], targets: list[Targets], sample: Sample
) -> tuple[Any, list[str], list[Any]]:
    if sample.seed is None:
        return view.load(), phrases, targets
    present = np.array([box for boxes in targets for box in boxes]).reshape(-1, 4)
    photo, phrases, moved = augment(Example(view.load(), phrases, present), Random(sample.seed))
    remaining = iter(moved)
    return photo, phrases, [[next(remaining) for _ in boxes] for boxes in targets]


def _join(first: Tensor, second: Tensor) -> Tensor:
    """Rows after rows, with zeros after the shorter ones."""
    if first.ndim == 1:
        return torch.cat([first, second])
    longest, after = max(first.shape[1], second.shape[1]), (0, 0) * (first.ndim - 2)
    return torch.cat([F.pad(t, (*after, 0, longest - t.shape[1])) for t in (first, second)])
