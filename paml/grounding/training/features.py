"""The frozen backbones' outputs for photos and phrases, in the feature cache."""

import functools
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, cast

import torch
from PIL import Image, ImageOps
from torch import Tensor

from modeling_paml.candidate_encoder import CandidateEncoder
from modeling_paml.grid_encoder import GridEncoder

from ...core.digests import file_digest, value_digest, weights_digest
from ...processing.photos import load_photo
from ...processing.processing_paml import PamlProcessor
from ...processing.tiles import Window
from ...training.features import FeatureCache

AnyEncoder = GridEncoder | CandidateEncoder


class View(NamedTuple):
    """A photo or a tile of it, one way round, at one of the model's sizes."""

    path: str
    mirrored: bool
    size: int
    tile: tuple[int, ...] = ()  # pixel xyxy

    def load(self) -> Image.Image:
        photo = load_photo(self.path)
        photo = photo.crop(cast(Window, self.tile)) if self.tile else photo
        return ImageOps.mirror(photo) if self.mirrored else photo


def cache_photos(
    encoder: AnyEncoder, processor: PamlProcessor, views: Iterable[View]
) -> FeatureCache:
    fit, (backbone, *others) = processor.image_processor, encoder.photo_readers
    if torch.is_autocast_enabled("cpu"):  # there the fused kernel is the slower in bf16
        backbone.set_attn_implementation("eager")

    def compute(batch: list[View]) -> Iterator[Tensor]:
        for size, alike in groupby(batch, lambda view: view.size):
            pixel_values = fit([view.load() for view in alike], size=size)["pixel_values"]
            yield from encoder.embed_photos(pixel_values.to(backbone.device))

    settings = [fit.do_pad, fit.image_mean, fit.image_std, encoder.early_layer]
    settings += map(weights_digest, others)
    views = sorted(views, key=lambda view: (view.size, view))
    digest = functools.cache(file_digest)
    keys = {view: value_digest([digest(view.path), *view[1:3], *view.tile]) for view in views}
    cache = FeatureCache(backbone, settings, keys)
    cache.fill(compute, batch_size=8, unit="photo")
    return cache


def cache_phrases(
    encoder: AnyEncoder, processor: PamlProcessor, texts: Iterable[str]
) -> FeatureCache:
    backbone, *others = encoder.phrase_readers

    def compute(batch: list[str]) -> list[Tensor]:
        inputs = processor.encode_phrases([batch])
        ids, mask = (inputs[name].to(backbone.device) for name in ("input_ids", "attention_mask"))
        features = encoder.embed_phrases(ids, mask)
        return [row[:length] for row, length in zip(features, mask.sum(-1), strict=True)]

    phrases = sorted(texts)
    tokens = dict(zip(phrases, processor.tokenize(phrases), strict=True))
    phrases.sort(key=lambda phrase: len(tokens[phrase]))  # so that a batch has little padding
    settings = list(map(weights_digest, others)) or None
    cache = FeatureCache(backbone, settings, {p: value_digest(tokens[p]) for p in phrases})
    cache.fill(compute, batch_size=128, unit="phrase")
    return cache
