"""Everything that is needed to rebuild an Oscar captioner, apart from its weights."""

from collections.abc import Iterator
from typing import Any

from huggingface_hub.dataclasses import strict

from .configuration_shared import VersionedConfig
from .migrations import migrate_captioner

POSITION_ENCODINGS = ("none", "sine", "irpe")
IRPE_MODES = ("contextual", "bias")
NAME_SETTINGS = (
    *("name_threshold", "name_threshold_with_people", "name_min_area", "person_threshold"),
    *("seen_threshold", "sure_threshold", "familiar_prior", "tag_margin", "copy_penalty"),
)


@strict
class OscarConfig(VersionedConfig):
    """The defaults are the paper's: BERT-base, on regions as Mask R-CNN gives them."""

    model_type = "paml_oscar"
    migrate = staticmethod(migrate_captioner)

    format_version: int = 3

    # The transformer. The name and revision say where its first weights came from.
    text_backbone: str | None = None
    text_revision: str | None = None
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    dropout: float | int = 0.1
    pad_token_id: int = 0
    cls_token_id: int = 101
    sep_token_id: int = 102
    mask_token_id: int = 103

    # Its input
    max_caption_length: int = 40  # with [CLS] and [SEP]
    max_tag_length: int = 30  # with [SEP]
    max_regions: int = 50
    region_size: int = 2048
    position_encoding: str = "none"
    irpe_on: str = "qkv"
    irpe_mode: str = "contextual"
    irpe_grid_size: int = 14
    use_masked_slots: bool = False

    # The detector. Without one, the model takes precomputed regions.
    detector_config: Any = None
    vision_backbone: str | None = None
    vision_revision: str | None = None
    tags: Any = None
    detector_threshold: float | int = 0.03
    # The IoU above which the weaker of two regions goes, where their tags agree and where not.
    same_tag_iou: float | int = 0.5
    other_tag_iou: float | int = 0.8

    # The names that constrain a caption. An object needs this score and this share of the photo.
    num_names: int = 0
    name_threshold: float | int = 0.05
    name_threshold_with_people: float | int = 0.3
    name_min_area: float | int = 0.1
    person_threshold: float | int = 0.1  # a photo has a person at this score
    seen_threshold: float | int = 0.05  # a name that no token has at this score is not written
    sure_threshold: float | int = 0.3  # with no person, an object with this score may be any size
    familiar_prior: float | int = 2.5  # at small sizes, many a dog is taken for a rarer animal
    tag_margin: float | int = 0.8  # a token that is clearly rather a tag, as a wall is, has no name
    # About what the model pays for a word of its own, so a search neither seeks nor shuns a copy.
    copy_penalty: float | int = 1.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        if self.max_caption_length < 3 or min(self.max_tag_length, self.max_regions) < 1:
            raise ValueError("there must be room for a word, the tags' [SEP] and a region")
        if self.position_encoding not in POSITION_ENCODINGS:
            raise ValueError(f"position_encoding is one of {', '.join(POSITION_ENCODINGS)}")
        if self.irpe_mode not in IRPE_MODES:
            raise ValueError(f"irpe_mode is {' or '.join(IRPE_MODES)}")
        if not self.irpe_on or not set(self.irpe_on) <= set("qkv"):
            raise ValueError("irpe_on holds some of the letters q, k and v")
        if self.irpe_mode == "bias" and "v" in self.irpe_on:
            raise ValueError("iRPE's bias mode has no form for the values. Set irpe_on to qk.")
        if self.num_names and not self.detector_config:
            raise ValueError("num_names needs a detector")
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_oscar.OscarConfig",
            "AutoModel": "modeling_oscar.OscarModel",
            "AutoModelForImageTextToText": "modeling_oscar.OscarModel",
        }
        self.custom_pipelines = {
            "image-to-text": {
                "impl": "pipeline_oscar.CaptionPipeline",
                "pt": ["AutoModel"],
                "type": "multimodal",
            }
        }

    def idle_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        if self.position_encoding != "irpe":
            names = "irpe_on", "irpe_mode", "irpe_grid_size"
            yield f"position_encoding is {self.position_encoding}", names
        if not self.detector_config:
            yield (
                "the model has no detector",
                ("detector_threshold", "same_tag_iou", "other_tag_iou"),
            )
        if not self.num_names:
            yield "the model has no names", NAME_SETTINGS


OscarConfig.register_for_auto_class()
