"""A model's parts as ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import onnx
import onnxscript  # noqa: F401  torch imports it late, where its absence would be hard to read
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F
from tqdm import tqdm

from modeling_paml.candidate_encoder import CandidatePhotos
from modeling_paml.detector import is_word
from modeling_paml.grid_encoder import GridPhotos
from modeling_paml.modeling_paml import PamlModel

from ...core.errors import PamlError
from ...processing.processing_paml import PamlProcessor
from ...processing.suppression import OUTPUTS
from .format import ESTIMATE_GRAPH, PHOTO_GRAPH, PHRASE_GRAPH, TAKES_PADDING, TEXT_GRAPH, Settings
from .operators import PlainOperators
from .quantization import ALL, LARGE, note_rounding

OPSET = 20
LAYER = 6  # the large matrix products in a layer of a vision backbone


class Part(NamedTuple):
    """What to trace, on which example, and how `quantize` is to round it."""

    module: nn.Module
    example: dict[str, Any]
    dynamic_shapes: list[Any]
    inputs: list[str]
    outputs: list[str]
    rounded: slice = ALL
    by_row: bool = False


class PhotoHalf(nn.Module):
    def __init__(self, model: PamlModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> dict[str, Tensor]:
        with PlainOperators():
            return _as_tensors(self.model.encode_photos(pixel_values, pixel_mask))


class TextTowers(nn.Module):
    """Whatever follows a phrase's end token is padding."""

    def __init__(self, model: PamlModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        mask = F.pad(is_word(input_ids)[:, 1:-1].long(), (2, 0), value=1)  # with start and end
        with PlainOperators():
            return self.model.encoder.embed_phrases(input_ids, mask)


class PhraseHalf(nn.Module):
    """Any number of phrases on one photo."""

    def __init__(self, model: PamlModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, text: dict[str, Tensor], features: dict[str, Tensor]) -> dict[str, Tensor]:
        photo = _from_tensors(features, self.model.config)
        mask, words = text["attention_mask"], text.get("phrase_features")
        with PlainOperators():  # not `forward`, whose chunks would fix the number of phrases
            if words is None:
                words = self.model.encoder.embed_phrases(text["input_ids"], mask)
            found = self.model.ground(photo, words, mask, torch.zeros_like(mask[:, 0]))
        return {name: found[name] for name in OUTPUTS if name in found}


class Estimates(PhraseHalf):
    def forward(self, text: dict[str, Tensor], features: dict[str, Tensor]) -> dict[str, Tensor]:
        words, mask = text["phrase_features"], text["attention_mask"]
        photo = CandidatePhotos(**features)
        return self.model.estimate(photo, words, mask, torch.zeros_like(mask[:, 0]))


def _as_tensors(photos: CandidatePhotos | GridPhotos) -> dict[str, Tensor]:
    if isinstance(photos, CandidatePhotos):
        return {name: value for name, value in photos._asdict().items() if value is not None}
    image, kv_cache, mask, _ = photos
    features = {"image": image} if mask is None else {"image": image, "image_mask": mask}
    for layer, keys_and_values in enumerate(kv_cache):
        features.update(zip(_kv_names(layer), keys_and_values, strict=False))
    return features


def _from_tensors(features: dict[str, Tensor], config: Any) -> CandidatePhotos | GridPhotos:
    if config.has_candidates:
        return CandidatePhotos(**features)
    layers = map(_kv_names, range(config.num_fusion_layers))
    kv_cache = [tuple(features[n] for n in names if n in features) for names in layers]
    return GridPhotos(features["image"], kv_cache, features.get("image_mask"))


def _kv_names(layer: int) -> tuple[str, str]:
    return f"keys_{layer}", f"values_{layer}"


@torch.no_grad()
def trace_graphs(
    model: PamlModel, processor: PamlProcessor, settings: Settings
) -> Iterator[tuple[str, onnx.ModelProto]]:
    """In fp32, by their files' names. Each carries the weights' digest, and how to round it."""
    parts = _parts(model, processor)
    for name, part in tqdm(parts.items(), "Tracing the model", unit=" graphs", leave=False):
        with _quiet():
            graph = _trace(part)
        notes = {TAKES_PADDING: "1"} if name == TEXT_GRAPH else {}
        onnx.helper.set_model_props(graph, {"weights": str(settings.weights_digest)} | notes)
        note_rounding(graph, part.rounded, part.by_row)
        yield name, graph


def _parts(model: PamlModel, processor: PamlProcessor) -> dict[str, Part]:
    """A model with candidates takes any size, and its text towers are a graph of their own."""
    pixels = dict(processor(torch.rand(2, 3, 60, 80)))
    del pixels["photo_sizes"]
    text = dict(processor(text=["the dog on the left", "a dog", "a red square"]))
    encoded = PhotoHalf(model)(**pixels).items()  # copied, since a view's strides would be traced
    features = {name: two[:1].clone(memory_format=torch.contiguous_format) for name, two in encoded}
    photos, phrases = {0: Dim("photos")}, {0: Dim("phrases"), 1: Dim("tokens")}
    parts, patches, halves = {}, None, {PHRASE_GRAPH: PhraseHalf(model)}
    rounded = slice(LAYER, None)  # rounded, a grid's first layer spoils flat areas of a photo

    if model.config.has_candidates:
        side = model.encoder.sizes.patch_size * Dim("side", min=2)
        photos, patches = photos | {2: side, 3: side}, {1: Dim.DYNAMIC}
        # The first two layers, and the heads after the last, would make most of the error.
        rounded = slice(2 * LAYER, len(model.encoder.detector.vision_layers()) * LAYER)
        halves[ESTIMATE_GRAPH] = Estimates(model)
        ids, towers = text.pop("input_ids"), TextTowers(model)
        text = {"phrase_features": towers(ids), **text}
        # The word encoder runs first. It is small, and rounding changes it by a tenth.
        linears = (m for m in model.encoder.text_backbone.modules() if isinstance(m, nn.Linear))
        words = sum(linear.weight.numel() >= LARGE for linear in linears)
        names = ["input_ids"], ["phrase_features"]
        parts[TEXT_GRAPH] = Part(
            towers, {"input_ids": ids}, [phrases], *names, slice(words, None), by_row=True
        )

    shapes = [photos] * len(pixels)
    parts[PHOTO_GRAPH] = Part(PhotoHalf(model), pixels, shapes, [*pixels], [*features], rounded)
    both = [dict.fromkeys(text, phrases), dict.fromkeys(features, patches)]
    example = {"text": text, "features": features}
    for name, half in halves.items():
        parts[name] = Part(half, example, both, [*text, *features], [*half(**example)])
    return parts


def _trace(part: Part) -> onnx.ModelProto:
    try:
        program = torch.onnx.export(
            part.module.eval(),
            kwargs=part.example,
            dynamic_shapes=part.dynamic_shapes,
            input_names=part.inputs,
            output_names=part.outputs,
            opset_version=OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        cause = str(root).partition("\n")[0]
        raise PamlError(f"torch cannot export this model to ONNX ({cause})") from None
    assert program is not None
    graph = program.model_proto
    inner = graph.graph
    for part_of_it in inner, *inner.node, *inner.initializer, *inner.value_info:
        del part_of_it.metadata_props[:]  # stack traces, with this machine's paths
    return graph


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's advice is for its own developers. The result is checked instead."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
