"""Pretrained backbones, as a new model's starting point or a stored head's other half."""

from pathlib import Path

from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForZeroShotObjectDetection, PreTrainedModel

from modeling_paml.detector import DETECTORS
from modeling_paml.fast_linear import with_onednn
from modeling_paml.layers import without_pooler

from ..processing.image_processing_paml import PamlImageProcessor
from .files import read_json

# Where each part of a fusion layer lies in a layer of BERT.
BERT_LAYER = {
    "self_attention.query": "attention.self.query",
    "self_attention.key": "attention.self.key",
    "self_attention.value": "attention.self.value",
    "self_attention.output": "attention.output.dense",
    "self_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
# Parts that would never get a gradient, which stops training on several processes.
UNUSED_PARTS = {
    "dinov2": {"use_mask_token": False},
    "siglip_vision_model": {"vision_use_head": False},
}


def load_backbone(folder: Path) -> PreTrainedModel:
    """A detector is loaded whole. Any other model loses its task heads, and its text tower."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type in DETECTORS:
        kind, options = AutoModelForZeroShotObjectDetection, {}
    else:
        config = getattr(config, "vision_config", config)
        config.update(UNUSED_PARTS.get(config.model_type, {}))
        kind, options = AutoModel, without_pooler(config)
    backbone, report = kind.from_pretrained(
        folder, config=config, dtype="float32", output_loading_info=True, **options
    )
    if report["missing_keys"]:
        raise ValueError(f"{folder} lacks {', '.join(sorted(report['missing_keys']))}")
    return with_onednn(backbone) if config.model_type in DETECTORS else backbone


def image_processor_for(folder: Path, image_size: int, do_pad: bool) -> PamlImageProcessor:
    """With the mean and deviation that the backbone in `folder` was trained with."""
    statistics = read_json(folder / "preprocessor_config.json")
    return PamlImageProcessor(image_size, do_pad, statistics["image_mean"], statistics["image_std"])


def move_upper_layers(bert: PreTrainedModel, fusion_layers: nn.ModuleList) -> None:
    """Take BERT's last layers out of it, and start the fusion layers from them."""
    keep = len(bert.encoder.layer) - len(fusion_layers)
    for source, target in zip(bert.encoder.layer[keep:], fusion_layers, strict=True):
        for ours, theirs in BERT_LAYER.items():
            weights, part = source.get_submodule(theirs).state_dict(), target.get_submodule(ours)
            part.load_state_dict({name: weights[name] for name in part.state_dict()})
    del bert.encoder.layer[keep:]
