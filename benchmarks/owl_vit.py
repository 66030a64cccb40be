"""OWL-ViT as transformers runs it, or as ONNX Runtime's own tool rounds it, to compare with."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from modeling_paml.boxes import to_xyxy
from paml.core.downloads import locate
from paml.core.files import atomic_folder
from paml.grounding.example_views import Example
from paml.processing.photos import load_photo
from paml.processing.phrases import Grounded
from paml.processing.suppression import MIN_SCORE, keep

OWL_VIT = "google/owlvit-base-patch32"
OWN_SIZE = 768


class Network(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.model, self.resizes = (
            OwlViTForObjectDetection.from_pretrained(OWL_VIT),
            size != OWN_SIZE,
        )

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, pixel_values: Tensor
    ) -> tuple[Tensor, Tensor]:
        found = self.model(
            input_ids, pixel_values, attention_mask, interpolate_pos_encoding=self.resizes
        )
        return found.pred_boxes[0], found.logits[0]


class OwlVit:
    def __init__(self, size: int | None = None) -> None:
        self.size, self.processor = size or OWN_SIZE, OwlViTProcessor.from_pretrained(OWL_VIT)
        self.network: Callable[..., Sequence[Tensor]] = Network(self.size).eval()

    def __call__(self, path: str, phrases: list[str]) -> Grounded:
        """For each phrase, the box with that phrase's highest logit."""
        boxes, scores = self.predict(path, phrases)
        return _rows(phrases, torch.arange(len(phrases)), boxes[scores.argmax(1)], scores.amax(1))

    def detect(self, path: str, phrases: list[str]) -> list[Grounded]:
        """Every instance, twice: with each box's best phrase, as its processor gives them, and
        through the post-processing of `base`, with the numbers that `base` stores.
        """
        boxes, scores = self.predict(path, phrases)
        best, labels = scores.max(0)
        stock = _rows(phrases, *(each[best >= MIN_SCORE] for each in (labels, boxes, best)))
        return [stock, _as_base_reports(phrases, boxes, scores)]

    @torch.inference_mode()
    def predict(self, path: str, phrases: list[str]) -> tuple[Tensor, Tensor]:
        """Return the boxes (tokens, 4) in pixel xyxy, and the scores (phrases, tokens)."""
        photo = load_photo(path)
        boxes_cxcywh, logits = self.network(**self.prepare(photo, phrases))
        return _to_pixels(boxes_cxcywh, photo), logits.T.sigmoid()

    def prepare(self, photo: Image.Image, phrases: list[str]) -> dict[str, Tensor]:
        text = self.processor.tokenizer(
            phrases, padding=True, truncation=True, max_length=16, return_tensors="pt"
        )
        size = {"height": self.size, "width": self.size}
        return {**text, **self.processor.image_processor(photo, size=size, return_tensors="pt")}


class OwlVitInt8(OwlVit):
    """Its export is kept in `work`."""

    def __init__(self, work: Path, size: int | None = None) -> None:
        from paml.grounding.onnx.sessions import start_session

        super().__init__(size)
        if not (folder := work / f"owl-vit-{self.size}").exists():
            with atomic_folder(folder) as partial:
                self.export(partial / "int8.onnx")
        session = start_session(str(folder / "int8.onnx"))
        self.network = lambda **inputs: [
            torch.from_numpy(output)
            for output in session.run(None, {name: each.numpy() for name, each in inputs.items()})
        ]

    def export(self, path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        inputs = self.prepare(Image.new("RGB", (9, 9)), ["a dog", "the red square"])
        text = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
        shapes = {"input_ids": text, "attention_mask": text, "pixel_values": None}
        network: Any = self.network
        program = torch.onnx.export(network, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
        assert program is not None
        graph = program.model_proto
        del graph.graph.value_info[:]  # the tool infers its own shapes, and refuses these
        quantize_dynamic(
            graph,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=not torch.cpu.get_capabilities().get("avx512_vnni"),
        )


def image_guided(crops: Sequence[Example]) -> Callable[[str], Grounded]:
    """The steps of `image_guided_detection`, with each photo encoded once for all the crops, and
    then `base`'s post-processing. Its logits are scaled down, or its scores would tie at 1.
    """
    model = _published().network.model
    maps = torch.cat([_feature_map(crop.photo) for crop in crops])
    with torch.inference_mode():
        queries = model.embed_image_query(maps.flatten(1, 2), maps)[0].transpose(0, 1)

    @torch.inference_mode()
    def detect(path: str) -> Grounded:
        features = (grid := _feature_map_of_file(path)).flatten(1, 2)
        boxes = _to_pixels(model.box_predictor(features, grid)[0], load_photo(path))
        scores = (model.class_predictor(features, queries)[0][0].T / 4).sigmoid()
        return _as_base_reports([crop.boxes[0][0] for crop in crops], boxes, scores)

    return detect


@cache
def _published() -> Any:
    return OwlVit()


@torch.no_grad()
def _feature_map(photo: Any) -> Tensor:
    pixels = _published().prepare(load_photo(photo), [""])["pixel_values"]
    return _published().network.model.image_embedder(pixels)[0]


_feature_map_of_file = cache(_feature_map)


def _to_pixels(boxes_cxcywh: Tensor, photo: Image.Image) -> Tensor:
    return to_xyxy(boxes_cxcywh).clamp(0, 1) * torch.tensor(photo.size * 2)


def _as_base_reports(phrases: list[str], boxes_xyxy: Tensor, scores: Tensor) -> Grounded:
    top, tokens = scores.topk(_of_base("config.json")["num_candidates"])
    demotion = _of_base("processor_config.json")["image_processor"]["instance_threshold"]
    kept = keep(boxes_xyxy[tokens].numpy(), top.numpy(), 0, True, demotion)
    return _rows(phrases, *map(torch.from_numpy, kept))


def _of_base(name: str) -> Any:
    return json.loads((locate(None) / name).read_bytes())


def _rows(phrases: list[str], labels: Tensor, boxes_xyxy: Tensor, scores: Tensor) -> Grounded:
    rows = zip(labels.tolist(), boxes_xyxy.tolist(), scores.tolist(), strict=True)
    return [{"phrase": phrases[label], "box": box, "score": score} for label, box, score in rows]
