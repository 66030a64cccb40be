"""Grounding with PyTorch."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature

from modeling_paml.candidate_class_head import ClassHead
from modeling_paml.candidate_encoder import CandidatePhotos
from modeling_paml.fast_linear import cpu_features
from modeling_paml.modeling_paml import PamlModel

from ..core.batching import batched
from ..core.digests import settings_of, value_digest, weights_digest
from ..core.errors import PamlError
from ..core.models import choose_device
from ..processing.image_processing_paml import by_photo
from ..processing.phrases import pad
from ..processing.processing_paml import PamlProcessor
from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import Prediction
from .backend import Arrays
from .loading import load_model
from .phrase_cache import MOST_PHRASES, PhraseCache, Tokens

logger = logging.getLogger(__name__)

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PHRASES_AT_ONCE, ESTIMATES_AT_ONCE = 256, 64


class TorchBackend:
    """Below fp32 it uses autocast, so the weights, the bank and the boxes stay in fp32."""

    def __init__(self, model: PamlModel, processor: PamlProcessor, precision: str = "fp32") -> None:
        self.model, self.processor = model, processor
        self.resize_and_pad: ResizeAndPad = processor.image_processor
        self.device, self.classes = model.device.type, list(model.config.classes or ())
        processor.classes = self.classes
        self.precision = choose_precision(precision, self.device)
        # On a grid the text backbone may be trained between two calls, so nothing is kept.
        self.phrases: PhraseCache[Tensor] = PhraseCache(MOST_PHRASES * model.config.has_candidates)

    @classmethod
    def load(cls, folder: Path, label: str, device: str | None, precision: str) -> "TorchBackend":
        chosen = choose_device(device)
        model, processor = load_model(folder, label)
        return cls(model.to(chosen), processor, precision)

    def resize(self, size: int | None) -> None:
        self.resize_and_pad = self.processor.image_processor = self.resize_and_pad.at(size)

    @torch.inference_mode()
    def encode(self, photos: list[Any]) -> Any:
        with self._autocast():
            return self.model.encode_photos(**self.processor(photos).to(self.model.device))

    @torch.inference_mode()
    def to_arrays(self, features: Any) -> Arrays:
        """Class logits are left to `from_arrays`, so that the arrays serve any examples."""
        tensors = dict(zip(features._fields[:5], features, strict=False))
        if head := self._trained_class_head():
            offsets = features.class_logits - head.without_features(features)[0]
            tensors |= {"class_offsets": offsets[..., :1], "class_boxes": features.class_boxes}
        return {name: tensor.float().cpu().numpy() for name, tensor in tensors.items()}

    @torch.inference_mode()
    def from_arrays(self, arrays: Arrays) -> Any:
        tensors = {name: torch.from_numpy(a).to(self.model.device) for name, a in arrays.items()}
        offsets = tensors.pop("class_offsets", 0)
        photos = CandidatePhotos(**tensors)
        if not self.classes:
            return photos
        logits, boxes = self.model.encoder.class_head.without_features(photos)
        boxes = tensors.get("class_boxes", boxes)
        return photos._replace(class_logits=logits + offsets, class_boxes=boxes)

    def identify_arrays(self) -> str:
        encoder, shared = self.model.encoder, []
        if head := self._trained_class_head():
            tensors = head.shared_weights, head.shared_biases, head.mean, head.scale
            shared = [head.gains, *(tensor.tolist() for tensor in tensors)]
        parts = *encoder.photo_readers, encoder.image_projection
        return value_digest([*map(weights_digest, parts), shared])

    def _trained_class_head(self) -> ClassHead | None:
        """It reads the tower's own features, as one that was only fitted to examples does not."""
        head = self.model.encoder.class_head if self.classes else None
        return head if head and head.shared_weights.any() else None

    @torch.inference_mode()
    def ground(
        self, features: Any, phrases: list[list[str]], **outputs_wanted: bool
    ) -> tuple[list[Prediction], Any]:
        with self._autocast():
            outputs = self.model(**self._read(phrases), encoded_photos=features, **outputs_wanted)
        return by_photo(outputs, len(phrases)), outputs

    @torch.inference_mode()
    def estimate(self, features: Any, phrases: list[list[str]]) -> list[Prediction]:
        with self._autocast():
            text = self._read(phrases)
        names = "phrase_features", "attention_mask", "photo_index"
        chunks = zip(*(text[name].split(ESTIMATES_AT_ONCE) for name in names), strict=True)
        parts = [self.model.estimate(features, *chunk) for chunk in chunks]
        found = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return by_photo(found | {"photo_index": text["photo_index"]}, len(phrases), found)

    def _read(self, phrases: list[list[str]]) -> BatchFeature:
        inputs = BatchFeature(self.processor.encode_phrases(phrases))
        rows = map(compress, inputs["input_ids"].tolist(), inputs["attention_mask"].tolist())
        words = self.phrases.recall(rows, self._embed)
        inputs["phrase_features"] = pad_sequence(words, batch_first=True)
        return inputs.to(self.model.device)

    def _embed(self, phrases: list[Tokens]) -> Iterator[Tensor]:
        for chunk in batched(map(list, phrases), PHRASES_AT_ONCE):
            inputs = BatchFeature(pad(chunk, self.processor.padding_id), "pt").to(self.model.device)
            for features, tokens in zip(
                self.model.encoder.embed_phrases(**inputs), chunk, strict=True
            ):
                yield features[: len(tokens)].clone()

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        return self.processor.tokenize(phrases)

    def identify(self) -> tuple[str, Any]:
        return weights_digest(self.model), settings_of(self.model, self.processor)

    def _autocast(self) -> Any:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device, DTYPES[self.precision])


def choose_precision(asked: str, device: str) -> str:
    if device == "cpu":
        features = cpu_features()
        has_bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        if asked == "fp16":
            raise PamlError("fp16 needs a GPU. On a CPU, use bf16 or fp32.")
        if asked == "bf16" and features and not has_bf16:
            logger.warning("this CPU has no bf16 instructions, so fp32 is faster")
        fastest = "bf16" if has_bf16 else "fp32"
    elif device == "cuda":
        fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:
        fastest = "fp32"
    return fastest if asked == "auto" else asked
