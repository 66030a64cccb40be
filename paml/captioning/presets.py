"""New, untrained captioners: the paper's, and one that trains on two cores."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.dataclasses import strict
from transformers import AutoTokenizer

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.configuration_shared import backbone_config
from modeling_paml.detector import Sizes
from modeling_paml.modeling_oscar import TAG_PIECES, OscarModel

from ..core.backbones import image_processor_for, load_backbone, move_upper_layers
from ..core.downloads import model_folder, quiet_transformers
from ..core.errors import PamlError
from ..core.presets import BERT, MINI_LM, OWL_VIT, choose_preset, hub_id
from ..processing.image_processing_paml import PamlImageProcessor
from ..processing.processing_oscar import OscarProcessor
from .regions.detection import PretrainedDetector, read_tags

FROM_BERT = ("vocab_size", "hidden_size", "num_attention_heads", "intermediate_size")
FOR_DETECTOR = {"vision_backbone", "vision_revision", "image_size", "tags_file"}
SPECIAL_TOKENS = ("pad_token_id", "cls_token_id", "sep_token_id", "mask_token_id")


@strict
@dataclass
class Preset:
    """A BERT, a detector with its tags, and where `config` departs from the paper's."""

    text_backbone: str
    text_revision: str | None
    vision_backbone: str = OWL_VIT[0]
    vision_revision: str | None = OWL_VIT[1]
    image_size: int = 384  # half of the detector's own, for a fifth of the work
    tags_file: str | None = None
    config: dict[str, Any] = field(default_factory=dict)


PRESETS = {
    "paper": Preset(
        *BERT,
        image_size=768,
        config={"position_encoding": "irpe"},
    ),
    "small": Preset(
        *MINI_LM,
        config={
            "num_hidden_layers": 3,
            "dropout": 0.0,
            "max_caption_length": 22,
            "max_tag_length": 12,
            "max_regions": 16,
            "standardize_regions": True,
            "position_encoding": "irpe",
            "use_masked_slots": True,
        },
    ),
}


def new_captioner(
    preset: str, own_region_size: int | None = None, resuming: bool = False, /, **changes: Any
) -> tuple[OscarModel, OscarProcessor]:
    """With `own_region_size`, the model takes precomputed regions, and has no detector.

    A change that cannot take effect is refused, unless a run that has it is `resuming`.
    """
    chosen = choose_preset(PRESETS, preset, changes, OscarConfig)
    if own_region_size and not resuming and (idle := sorted(FOR_DETECTOR & changes.keys())):
        raise PamlError(f"{idle[0]} has no effect where the model has no detector")
    text = model_folder(chosen.text_backbone, chosen.text_revision)
    with quiet_transformers():
        bert, tokenizer = load_backbone(text), AutoTokenizer.from_pretrained(text)
    if bert.config.model_type != "bert":
        raise PamlError(f"{chosen.text_backbone}: the captioner starts from a BERT")
    settings = {name: getattr(bert.config, name) for name in FROM_BERT}
    settings |= {name: getattr(tokenizer, name) for name in SPECIAL_TOKENS}
    if fixed := sorted({*settings, "region_size"} & chosen.config.keys()):
        raise PamlError(f"{fixed[0]} follows from the backbones or the regions, and cannot be set")
    settings |= {"num_hidden_layers": len(bert.encoder.layer), "region_size": own_region_size}
    settings |= {
        "text_backbone": hub_id(chosen.text_backbone),
        "text_revision": chosen.text_revision,
    }
    origin = chosen.vision_backbone, chosen.vision_revision
    detector = None if own_region_size else PretrainedDetector(*origin)
    if detector:
        check_image_size(chosen.image_size, detector.sizes)
        settings |= {
            "detector_config": backbone_config(detector.network.config).to_dict(),
            "region_size": detector.sizes.feature_size,
            "tags": read_tags(Path(chosen.tags_file)) if chosen.tags_file else read_tags(),
            "vision_backbone": hub_id(chosen.vision_backbone),
            "vision_revision": chosen.vision_revision,
        }
    try:
        config = OscarConfig(**settings | chosen.config)
        if not resuming:
            config.refuse_idle(changes)
        model = OscarModel(config)
        _start_from_bert(model, bert)
    except ValueError as error:
        raise PamlError(f"preset {preset}: {error}") from None
    image_processor = PamlImageProcessor(chosen.image_size, do_pad=False)
    if detector:
        _start_detector(model, detector, tokenizer)
        image_processor = image_processor_for(detector.folder, chosen.image_size, do_pad=False)
    return model, processor_for(model, image_processor, tokenizer)


def check_image_size(size: Any, sizes: Sizes | None) -> None:
    if sizes is None:
        raise PamlError("image_size has no effect where the model has no detector")
    least = 2 * sizes.patch_size
    if type(size) is not int or size < least:
        raise PamlError(f"image_size must be a whole number, {least} or more, not {size!r}")


def processor_for(model: OscarModel, image_processor: Any, tokenizer: Any) -> OscarProcessor:
    config = model.config
    limits = config.max_caption_length, config.max_tag_length, config.max_regions
    return OscarProcessor(image_processor, tokenizer, *limits)


@torch.no_grad()
def _start_from_bert(model: OscarModel, bert: Any) -> None:
    """A model with fewer layers takes the first ones."""
    ours, theirs, layers = model.embeddings, bert.embeddings, model.stream.layers
    if not 0 < len(layers) <= len(bert.encoder.layer):
        raise ValueError(f"num_hidden_layers is from 1 to {len(bert.encoder.layer)}")
    if len(ours.places.weight) > len(theirs.position_embeddings.weight):
        raise ValueError("a caption and its tags are longer than the text backbone's input")
    del bert.encoder.layer[len(layers) :]
    move_upper_layers(bert, layers)
    ours.words.load_state_dict(theirs.word_embeddings.state_dict())
    ours.segments.load_state_dict(theirs.token_type_embeddings.state_dict())
    ours.norm.load_state_dict(theirs.LayerNorm.state_dict())
    ours.places.weight.copy_(theirs.position_embeddings.weight[: len(ours.places.weight)])


@torch.no_grad()
def _start_detector(model: OscarModel, pretrained: PretrainedDetector, tokenizer: Any) -> None:
    tags, detector = model.config.tags, model.detector
    assert detector is not None
    detector.tag_embeddings.copy_(pretrained.embed([f"a {tag}" for tag in tags]))
    detector.backbone = pretrained.image_half()
    model.tag_tokens.fill_(tokenizer.pad_token_id)
    pieces = tokenizer(tags, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    for row, ids in zip(model.tag_tokens, pieces, strict=True):
        row[: len(ids)] = torch.tensor(ids[:TAG_PIECES])
