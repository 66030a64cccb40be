"""Everything that is needed to rebuild a PAML model, apart from its weights."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig

from .configuration_shared import VersionedConfig, backbone_config
from .migrations import grounder_fingerprint, migrate_grounder

POSITION_ENCODINGS = ("relative", "sine", "irpe")
MAP_PARTS = ("use_place_prior", "use_instance_picker")
MAP_SETTINGS = (*MAP_PARTS, "dense_loss_weight", "dense_map_scale", "dense_map_offset")


@strict
class PamlConfig(VersionedConfig):
    """What both networks have: sizes, switches and loss weights. The defaults are the paper's."""

    model_type = "paml"
    sub_configs: ClassVar = {"vision_config": AutoConfig, "text_config": AutoConfig}
    keys_to_ignore_at_inference: ClassVar = ["neighbours", "neighbour_weights"]
    migrate = staticmethod(migrate_grounder)
    remote_model: ClassVar[str]
    has_candidates: ClassVar[bool]  # and so the model can give every instance
    # By way of the processor's file, which brings along all that they import.
    pipelines: ClassVar = {
        "visual-grounding": "processing_paml.VisualGroundingPipeline",
        "zero-shot-object-detection": "processing_paml.DetectionPipeline",
    }
    # The settings that take effect only while another is on.
    dependents: ClassVar[dict[str, tuple[str, ...]]] = {
        "use_discriminative_encoder": ("use_printed_gaussian",),
        "use_gaussian": ("use_printed_gaussian",),
        "use_prototypes": (
            *("num_prototypes", "prototype_size"),
            *("num_neighbours", "prototype_update_rate"),
        ),
        "use_multi_stage_decoder": ("num_stages",),
        "num_fusion_layers": ("num_fusion_heads", "fusion_intermediate_size", "fusion_dropout"),
    }

    format_version: int = 5

    # Encoder. The names and revisions say where the backbones' first weights came from.
    vision_config: Any = None
    text_config: Any = None
    vision_backbone: str | None = None
    vision_revision: str | None = None
    text_backbone: str | None = None
    text_revision: str | None = None
    fusion_size: int = 768
    fusion_intermediate_size: int = 3072
    num_fusion_heads: int = 12
    num_fusion_layers: int = 6
    fusion_dropout: float | int = 0.1

    # Discriminative encoder, prototypes and decoder
    hidden_size: int = 256
    num_attention_heads: int = 8
    attention_dropout: float | int = 0.1
    use_printed_gaussian: bool = False
    num_prototypes: int = 2048
    prototype_size: int = 768
    num_neighbours: int = 5
    prototype_update_rate: float | int = 0.4
    num_stages: int = 6
    intermediate_size: int = 2048

    # The switches of Tables 6 to 8
    use_fusion: bool = True
    use_discriminative_encoder: bool = True
    use_prototypes: bool = True
    use_multi_stage_decoder: bool = True
    use_gaussian: bool = True
    use_laplacian: bool = True
    learn_balance: bool = True

    # Loss
    l1_loss_weight: float | int = 5.0
    giou_loss_weight: float | int = 2.0
    score_loss_weight: float | int = 1.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.hidden_size % 4 or self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of 4 and of num_attention_heads")
        if self.fusion_size % self.num_fusion_heads:
            raise ValueError("fusion_size must be a multiple of num_fusion_heads")
        if not 1 <= self.num_neighbours <= self.num_prototypes:
            raise ValueError("num_neighbours must be between 1 and num_prototypes")
        self.vision_config = backbone_config(
            self.vision_config or {"model_type": "vit", "image_size": 256, "layer_norm_eps": 1e-6}
        )
        self.text_config = backbone_config(
            self.text_config or {"model_type": "bert", "num_hidden_layers": 6}
        )
        for name, default in (GridConfig.defaults() | CandidateConfig.defaults()).items():
            if kwargs.pop(name, default) != default:  # only the other network's are left in there
                kind = self.vision_config.model_type
                raise ValueError(f"{name} has no effect where the vision backbone is {kind}")
        super().__post_init__(**kwargs)
        # `register_for_auto_class` covers one Auto class a model, and no pipeline.
        self.auto_map = {
            "AutoConfig": f"configuration_paml.{type(self).__name__}",
            "AutoModel": self.remote_model,
            "AutoModelForZeroShotObjectDetection": self.remote_model,
        }
        self.custom_pipelines = {
            task: {"impl": impl, "pt": ["AutoModel"], "type": "multimodal"}
            for task, impl in self.pipelines.items()
        }

    @classmethod
    def variants(cls) -> list[Any]:
        return [GridConfig, CandidateConfig]

    @classmethod
    def variant_for(cls, settings: dict[str, Any]) -> Any:
        for variant in cls.variants():
            if variant.network == settings.get("network"):
                return variant
        raise ValueError(f"network is grid or candidates, not {settings.get('network')!r}")

    def fingerprint(self) -> dict[str, Any]:
        return grounder_fingerprint(super().fingerprint())

    def idle_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for switch, names in [*PamlConfig.dependents.items(), *self.dependents.items()]:
            if not (value := getattr(self, switch)):
                yield f"{switch} is {str(value).lower()}", names


@strict
class GridConfig(PamlConfig):
    """The paper's network, on a grid of patches. It gives one box a phrase."""

    remote_model: ClassVar = "grid_model.GridModel"
    has_candidates: ClassVar = False
    classes: ClassVar = None  # it cannot be taught any
    dependents: ClassVar = {
        "use_discriminative_encoder": ("position_encoding", *MAP_SETTINGS),
        "use_dense_map": MAP_SETTINGS,
    }

    network: str = "grid"
    grid_size: int = 20
    position_encoding: str = "relative"

    # Not in the paper: parts that help frozen backbones in a short run
    early_vision_layer: int = 0  # also read this layer of the vision backbone; 0 for none
    num_adapter_layers: int = 0
    use_absolute_positions: bool = False
    use_text_shortcut: bool = False
    use_dense_map: bool | None = True  # `migrate` settles a None
    use_anchors: bool = False
    use_place_prior: bool = False
    use_instance_picker: bool = False
    dense_map_scale: float | int = 10.0  # a cell's logit is scale * (similarity - offset)
    dense_map_offset: float | int = 0.3
    dense_loss_weight: float | int = 0.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.position_encoding not in POSITION_ENCODINGS:
            raise ValueError(f"position_encoding is one of {', '.join(POSITION_ENCODINGS)}")
        super().__post_init__(**kwargs)

    @property
    def has_dense_map(self) -> bool:
        """Whether Eq. 2's similarity is also read as each cell's logit for lying in the box."""
        return bool(self.use_dense_map and self.use_discriminative_encoder)

    def idle_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_settings()
        if not self.use_anchors and not self.dense_loss_weight:
            yield "neither use_anchors nor dense_loss_weight reads the dense map", MAP_SETTINGS


def _table(**numbers: float) -> Any:
    return field(default_factory=numbers.copy)


@strict
class CandidateConfig(PamlConfig):
    """The same figure on a detector's best boxes for each phrase. `vision_config` is a detector's.

    A table of weights is a weighted sum of a candidate's features: its `logit` for the phrase, that
    for the `prompted` phrase, the `gap` to the best logit, its `objectness` and its `log_area`.
    """

    remote_model: ClassVar = "candidate_model.CandidateModel"
    has_candidates: ClassVar = True
    dependents: ClassVar = {
        "use_discriminative_encoder": ("num_context_layers", "similarity_scale"),
        "use_roles": (
            *("num_landmark_candidates", "member_ratio", "doubt_offset", "doubt_weight"),
            *("familiar_nouns", "unfamiliar_penalty", "hubness_weight"),
            *("familiar_names", "synonym_cosine", "synonym_margin"),
        ),
    }

    network: str = "candidates"
    num_candidates: int = 64
    num_training_candidates: int = 24
    num_context_layers: int = 2
    num_names: int = 1  # the everyday names, from which objectness comes
    feature_dropout: float | int = 0.25
    use_roles: bool = True  # take a phrase apart into its subject and its landmarks
    num_landmark_candidates: int = 12
    member_ratio: float | int = 0.35  # a plural's box holds those with this share of the best score
    use_part_suppression: bool = True
    classes: list[str] | None = None  # the names that it was taught to detect

    # Added to the logit in ranking, so that "the left one" still has the photo's main objects.
    ranking_weights: dict[str, float | int] = _table(objectness=0.5, log_area=0.3)
    # The teacher is what the detector alone says, which holds for words that training never had.
    # A name counts for less where others fit better. Of two that fit alike, people mean the larger.
    teacher_choice_weights: dict[str, float | int] = _table(
        logit=0.7, prompted=0.3, objectness=-0.2, log_area=0.3
    )
    teacher_score_weights: dict[str, float | int] = _table(
        logit=0.35, prompted=1.0, gap=1.0, objectness=-0.6, log_area=0.2, bias=4.3
    )
    word_logit_offset: float | int = 4.5  # a word half fits where it is this far under objectness
    similarity_scale: float | int = 8.0  # the gap at which Eq. 2's similarity is about -0.5
    # Scores are compared across phrases, and there what was learnt for each phrase alone misleads.
    learnt_score_share: float | int = 0.35
    # A longer phrase's logits fall by the weight, for each unit by which its subject's best teacher
    # logit lies under minus the offset. Or else anything black would be "a black dog".
    doubt_offset: float | int = 1.0
    doubt_weight: float | int = 1.25
    # Training cures the detector's false alarms only for its own nouns, and lists their tokens
    # here. The score's logit for any other subject falls by the penalty, and by the weight times
    # its query's mean cosine with the everyday names.
    familiar_nouns: list[list[int]] | None = None
    unfamiliar_penalty: float | int = 1.0
    hubness_weight: float | int = 7.0
    # The places of the familiar nouns among the everyday names. A subject with this cosine to one
    # is its synonym, and as familiar. It becomes less so down to the margin below that.
    familiar_names: list[int] | None = None
    synonym_cosine: float | int = 0.9
    synonym_margin: float | int = 0.1
    # The class head's logit before training. For a subject with attributes, that logit takes only
    # `class_share` of the detector's, which lies lower by the offset.
    class_start_weights: dict[str, float | int] = _table(
        logit=0.7, prompted=0.9, objectness=-0.1, log_area=-0.05, bias=1.7
    )
    class_share: float | int = 0.7
    class_logit_offset: float | int = 1.5
    # Factors on learnt corrections, so that all of them learn at one rate.
    gains: dict[str, float | int] = _table(
        logit=2.0,
        box=0.1,
        teacher_gate=10.0,
        class_weights=3.0,
        class_features=0.125,
        class_box=0.05,
    )

    def __post_init__(self, **kwargs: Any) -> None:
        for name, default in self.defaults().items():
            if isinstance(default, dict) and getattr(self, name).keys() != default.keys():
                raise ValueError(f"{name} needs a number for each of {', '.join(default)}")
        for name in (
            "num_candidates",
            "num_training_candidates",
            "num_landmark_candidates",
            "num_context_layers",
            "num_names",
        ):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be 1 or more")
        for name in "similarity_scale", "synonym_margin":
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be more than 0")
        if not all(0 <= place < self.num_names for place in self.familiar_names or ()):
            raise ValueError("familiar_names must lie between 0 and num_names")
        super().__post_init__(**kwargs)


PamlConfig.register_for_auto_class()
