"""New, untrained models: the paper's, and two that train on two cores."""

from dataclasses import dataclass, field
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import AutoTokenizer

from modeling_paml.configuration_paml import PamlConfig
from modeling_paml.detector import DETECTORS
from modeling_paml.modeling_paml import PamlModel

from ..core.backbones import image_processor_for, load_backbone, move_upper_layers
from ..core.downloads import model_folder, quiet_transformers
from ..core.errors import PamlError
from ..core.presets import BERT, DINO_V2, MINI_LM, OWL_VIT, VIT, choose_preset, hub_id
from ..processing.processing_paml import PamlProcessor
from .lexicon import add_lexicon, add_role_tables, everyday_names
from .loading import LOADER


@strict
@dataclass
class Preset:
    """Two backbones, how photos are resized, and where `config` departs from the paper's.

    With `split_text`, a BERT's last layers become the fusion layers, as in ALBEF.
    """

    vision_backbone: str
    vision_revision: str | None
    text_backbone: str
    text_revision: str | None
    split_text: bool
    image_size: int
    do_pad: bool
    config: dict[str, Any] = field(default_factory=dict)


FIRST_THRESHOLD = 0.1  # for instances, until training chooses one
SKIP_MARGIN = 0.75  # after base's recipe, none of 1,148 found names had risen further

PRESETS = {
    "paper": Preset(
        *VIT,
        *BERT,
        split_text=True,
        image_size=256,
        do_pad=True,
    ),
    "small": Preset(
        *DINO_V2,
        *MINI_LM,
        split_text=False,
        image_size=224,
        do_pad=False,
        config={
            "early_vision_layer": 4,
            "grid_size": 16,
            "fusion_size": 128,
            "fusion_intermediate_size": 512,
            "num_fusion_heads": 4,
            "num_fusion_layers": 2,
            "fusion_dropout": 0.0,
            "num_adapter_layers": 1,
            "use_absolute_positions": True,
            "use_text_shortcut": True,
            "hidden_size": 128,
            "num_attention_heads": 2,
            "attention_dropout": 0.0,
            "num_prototypes": 256,
            "prototype_size": 128,
            "num_stages": 3,
            "intermediate_size": 512,
            "use_anchors": True,
            "use_place_prior": True,
            "dense_loss_weight": 4.0,
        },
    ),
    "base": Preset(
        *OWL_VIT,
        *MINI_LM,
        split_text=False,
        image_size=576,
        do_pad=False,
        config={
            "num_names": len(everyday_names()),
            "fusion_size": 96,
            "fusion_intermediate_size": 192,
            "num_fusion_heads": 4,
            "num_fusion_layers": 1,
            "fusion_dropout": 0.0,
            "hidden_size": 96,
            "num_attention_heads": 4,
            "attention_dropout": 0.0,
            "num_prototypes": 128,
            "prototype_size": 96,
            "num_stages": 2,
            "feature_dropout": 0.35,
            "learnt_score_share": 0.6,
            "intermediate_size": 192,
        },
    ),
}


def new_model(
    preset: str, resuming: bool = False, /, **changes: Any
) -> tuple[PamlModel, PamlProcessor]:
    """Build a preset on its pretrained backbones. `changes` are fields of it or of its config.

    One that cannot take effect is refused, unless a run that has it is `resuming`.
    """
    chosen = choose_preset(PRESETS, preset, changes, PamlConfig)
    vision = model_folder(chosen.vision_backbone, chosen.vision_revision)
    text = model_folder(chosen.text_backbone, chosen.text_revision)
    try:
        with quiet_transformers():
            model = _from_backbones(chosen, load_backbone(vision), load_backbone(text))
        if not resuming:
            model.config.refuse_idle(changes)
    except ValueError as error:
        raise PamlError(f"preset {preset}: {error}") from None

    image_processor = image_processor_for(vision, chosen.image_size, chosen.do_pad)
    tokenizer = AutoTokenizer.from_pretrained(text)
    if model.config.has_candidates:
        reader, tokenizer = tokenizer, AutoTokenizer.from_pretrained(vision)
        add_lexicon(model.encoder, tokenizer, reader)
        if model.config.use_roles:
            add_role_tables(model.encoder, tokenizer)
        image_processor.image_sizes = model.encoder.sizes.image_sizes
        image_processor.instance_threshold = FIRST_THRESHOLD
        image_processor.skip_margin = SKIP_MARGIN
    return model, PamlProcessor(image_processor, tokenizer)


def _from_backbones(preset: Preset, vision: Any, text: Any) -> PamlModel:
    """A detector gets the network on candidates, and any other vision backbone the grid."""
    config = PamlConfig.from_dict(
        {
            "format_version": PamlConfig.format_version,
            "network": "candidates" if vision.config.model_type in DETECTORS else "grid",
            "vision_config": vision.config,
            "vision_backbone": hub_id(preset.vision_backbone),
            "vision_revision": preset.vision_revision,
            "text_config": text.config,
            "text_backbone": hub_id(preset.text_backbone),
            "text_revision": preset.text_revision,
            **preset.config,
        }
    )
    if preset.split_text:
        config.text_config.num_hidden_layers -= config.num_fusion_layers
    model = LOADER.class_for(config)(config)
    if preset.split_text:
        move_upper_layers(text, model.encoder.fusion_layers)
    model.encoder.vision_backbone.load_state_dict(vision.state_dict())
    model.encoder.text_backbone.load_state_dict(text.state_dict())
    return model
