"""Everything that is needed to rebuild an Oscar captioner, apart from its weights."""

from collections.abc import Iterator
from typing import Any

from huggingface_hub.dataclasses import strict

from .configuration_shared import VersionedConfig
from .migrations import migrate_captioner

POSITION_ENCODINGS = ("none", "sine", "irpe")
IRPE_MODES = ("contextual", "bias")
MOST_NAMES = 4  # each doubles the beams
NAME_SETTINGS = (
    *("area_weight", "count_margin", "repeat_overlap", "detail_threshold", "sure_threshold"),
    *("max_names", "name_threshold", "name_threshold_with_people", "name_min_area"),
    *("copy_penalty", "token_reward", "person_ratio"),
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
    standardize_regions: bool = False  # each feature, by its mean and deviation in training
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

    # The lexicon, which checks a caption's phrases. Format 2 had a list of names in its place.
    num_queries: int = 0
    num_attributes: int = 0
    num_phrases: int = 0
    num_names: int = 0
    area_weight: float | int = 0.4  # of the log of its area, in whether a thing is found
    count_margin: float | int = 1.0  # how far an instance's logit may lie behind the best one's
    repeat_overlap: float | int = 0.7  # two boxes are one instance if one has this share inside
    person_ratio: float | int = 0.5  # of an object's prominence, under which people are left out
    # With no person or familiar thing, what is not a name needs one of these scores.
    detail_threshold: float | int = 0.1
    sure_threshold: float | int = 0.45  # an object with this score is a name at any size

    # The names that a caption must say. Each needs this score and this share of the photo.
    max_names: int = 2
    name_threshold: float | int = 0.1
    name_threshold_with_people: float | int = 0.25  # and for a second name
    name_min_area: float | int = 0.1
    # About what the model pays for a word of its own, so a search neither seeks nor shuns a copy.
    copy_penalty: float | int = 1.0
    token_reward: float | int = 0.9  # or the shortest captions would crowd out the others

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
        if (self.num_phrases or self.num_names) and not self.detector_config:
            raise ValueError("a lexicon needs a detector")
        if self.max_names not in range(MOST_NAMES + 1):
            raise ValueError(f"max_names is from 0 to {MOST_NAMES}")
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
        if not (self.num_phrases or self.num_names):
            yield "the model has no names", NAME_SETTINGS


OscarConfig.register_for_auto_class()
