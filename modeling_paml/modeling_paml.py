"""Prototype-Aware Multimodal Alignment (Xie, Zheng and Zheng): a photo and a phrase to a box."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .answers import candidate_answer, class_answer, grid_answer
from .arguments import handles_arguments, required
from .attention import Correction, SingleQueryAttention
from .candidate_decoder import CandidateDecoder, CandidateScorer, Trust
from .candidate_discriminative import CandidateDiscriminativeEncoder
from .candidate_encoder import CandidateEncoder, PhotoTokens
from .class_encoder import ClassEncoder
from .class_head import ClassHead
from .class_names import ClassNames
from .configuration_paml import PamlConfig
from .decoder import Decoder
from .dense_map import PlacePrior, draw_dense_map, keep_similarity
from .discriminative import DiscriminativeEncoder, Relevance
from .encoder import EncodedPhotos, Encoder
from .instances import InstancePicker
from .objectives import candidate_objective, grid_objective
from .owl_vit import Lexicon
from .positions import BucketAttention, RelativeAttention
from .pretrained import load_backbone, move_upper_layers
from .prototypes import PrototypeBank, PrototypeInheritance
from .scoring import Calibrated, Scorer

# isort: split
# Imported so that `save_pretrained` ships their files with this one.
from .boxes import to_xyxy  # noqa: F401
from .candidate_losses import candidate_loss  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .losses import box_loss  # noqa: F401
from .owl_queries import embed_tokens  # noqa: F401
from .teacher import teacher_odds  # noqa: F401

AnyEncoder = Encoder | CandidateEncoder
AnyPhotos = EncodedPhotos | PhotoTokens


class Parts(NamedTuple):
    """Figure 1's parts, for one kind of image token."""

    encoder: Callable[[PamlConfig], Any]
    discriminative_encoder: Callable[[PamlConfig], Any]
    without_dense_map: Callable[..., Any]
    decoder: Callable[[PamlConfig], Any]
    scorer: Callable[[PamlConfig], Any]
    answer: Callable[..., dict[str, Any]]
    objective: Callable[..., Tensor]


def _unchanged(encoding: Any, focused: Tensor, similarity: Tensor | None) -> Any:
    return encoding


def _without_discriminative_encoder(encoding: Any) -> tuple[Tensor, None]:
    return encoding.own_image, None


def _without_prototypes(focused: Tensor, mask: Tensor | None) -> tuple[Tensor, tuple[None, None]]:
    return focused, (None, None)


ON_A_GRID = Parts(  # as in the paper: one box a phrase
    encoder=Encoder,
    discriminative_encoder=DiscriminativeEncoder,
    without_dense_map=keep_similarity,
    decoder=Decoder,
    scorer=Scorer,
    answer=grid_answer,
    objective=grid_objective,
)
ON_CANDIDATES = Parts(  # OWL-ViT's best boxes for each phrase: any number of instances
    encoder=CandidateEncoder,
    discriminative_encoder=CandidateDiscriminativeEncoder,
    without_dense_map=_unchanged,
    decoder=CandidateDecoder,
    scorer=CandidateScorer,
    answer=candidate_answer,
    objective=candidate_objective,
)
WITH_CLASSES = ON_CANDIDATES._replace(encoder=ClassEncoder, answer=class_answer)


@dataclass
class PamlOutput(ModelOutput):
    """One row a phrase. Boxes are cxcywh, as fractions of the model's square input.

    loss: the mean over the phrases, when `labels` are given.
    pred_boxes: (phrases, 4), the last stage's box.
    scores: (phrases,), the chance that the box is right.
    stage_boxes: (phrases, stages, 4).
    similarity: (phrases, cells), Eq. 2's map.
    neighbours, neighbour_weights: (phrases, cells, k), the prototypes that each cell inherits.
    photo_index, photo_sizes: the inputs of those names, for post-processing.
    hidden_states: f_v, f_disv and f_q, each (phrases, cells, hidden).
    attentions: each decoder stage's attention over the photo, (phrases, heads, 1, cells).
    candidate_boxes, candidate_scores: (phrases, candidates, 4) and (phrases, candidates), from a
        model that can give every instance. Its candidates take the place of the cells above.
    candidate_tokens: (phrases, candidates), the patch of the photo that each candidate comes from.

    It also has the attribute `input_ids`, from which Grounding DINO's call takes the labels.
    """

    loss: Tensor | None = None
    pred_boxes: Tensor | None = None
    scores: Tensor | None = None
    stage_boxes: Tensor | None = None
    similarity: Tensor | None = None
    neighbours: Tensor | None = None
    neighbour_weights: Tensor | None = None
    photo_index: Tensor | None = None
    photo_sizes: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    candidate_boxes: Tensor | None = None
    candidate_scores: Tensor | None = None
    candidate_tokens: Tensor | None = None


class PamlModel(PreTrainedModel):
    config_class = PamlConfig
    output_class = PamlOutput
    base_model_prefix = "paml"
    main_input_name = "input_ids"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    # How the names of weights begin: those that come pretrained, never train, or fuse the two.
    backbone_keys = ("encoder.vision_backbone.", "encoder.text_backbone.")
    frozen_keys = ()
    fusion_keys = ("encoder.fusion_layers.",)
    _supports_sdpa = True
    _no_split_modules: ClassVar = [
        *("Encoder", "DiscriminativeEncoder", "PrototypeBank", "Decoder"),
        *("CandidateEncoder", "CandidateDiscriminativeEncoder", "CandidateDecoder"),
        "ClassEncoder",
    ]

    def __init__(self, config: PamlConfig) -> None:
        super().__init__(config)
        parts = ON_CANDIDATES if config.has_candidates else ON_A_GRID
        parts = WITH_CLASSES if config.classes else parts
        self.encoder = parts.encoder(config)
        self.discriminative_encoder = None
        if config.use_discriminative_encoder:
            self.discriminative_encoder = parts.discriminative_encoder(config)
        self.dense_map = draw_dense_map if config.has_dense_map else parts.without_dense_map
        self.place_prior: nn.Module = nn.Identity()
        if config.has_dense_map and config.use_place_prior:
            self.place_prior = PlacePrior(config.text_config.hidden_size)
        self.instance_picker: nn.Module = nn.Identity()
        if config.has_dense_map and config.use_instance_picker:
            self.instance_picker = InstancePicker(config.hidden_size)
        self.inheritance = PrototypeInheritance(config) if config.use_prototypes else None
        self.decoder = parts.decoder(config)
        self.scorer = parts.scorer(config)
        self.answer, self.objective = parts.answer, parts.objective
        self.post_init()

    @classmethod
    def from_backbones(
        cls, vision: str, text: str, split_text: bool = False, **settings: Any
    ) -> "PamlModel":
        """Start a new model from two pretrained backbones, each a Hub id or a folder.

        With `split_text`, a BERT's last layers become the fusion layers, as in ALBEF.
        `settings` go to `PamlConfig`.
        """
        vision_backbone, text_backbone = load_backbone(vision), load_backbone(text)
        config = PamlConfig(
            vision_config=vision_backbone.config, text_config=text_backbone.config, **settings
        )
        if split_text:
            config.text_config.num_hidden_layers -= config.num_fusion_layers
        model = cls(config)
        if split_text:
            move_upper_layers(text_backbone, model.encoder.fusion_layers)
        model.encoder.vision_backbone.load_state_dict(vision_backbone.state_dict())
        model.encoder.text_backbone.load_state_dict(text_backbone.state_dict())
        return model

    def encode_photos(
        self,
        pixel_values: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        photo_sizes: Tensor | None = None,
        photo_features: Tensor | None = None,
        grid_size: int | None = None,
    ) -> AnyPhotos:
        """Do all that depends on the photos alone. `forward` takes it as `encoded_photos`."""
        if photo_features is None:
            photo_features = self.encoder.embed_photos(required(pixel_values, "pixel_values"))
        photos = self.encoder.encode_photos(photo_features, pixel_mask, grid_size)
        return photos._replace(sizes=photo_sizes)

    @handles_arguments
    def forward(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        photo_index: Tensor | None = None,
        photo_sizes: Tensor | None = None,
        labels: Tensor | None = None,
        photo_features: Tensor | None = None,
        phrase_features: Tensor | None = None,
        encoded_photos: AnyPhotos | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        grid_size: int | None = None,
        **unused: Any,
    ) -> PamlOutput:
        """Figure 1: ground each phrase in the photo that `photo_index` names.

        The processor makes the arguments up to `labels`, which are boxes like `pred_boxes`, and
        all zeros for an absent object. Where a phrase has several, they are (phrases, targets, 4).
        `encoded_photos` stands in for the pixels, their mask and their sizes.
        `photo_features` and `phrase_features` stand in for the outputs of frozen backbones.
        `grid_size` runs the model on a coarser grid than its own, as early training may.
        """
        # Section 3.1: f_v once a photo, and f_l once a phrase.
        photos = encoded_photos or self.encode_photos(
            pixel_values, pixel_mask, photo_sizes, photo_features, grid_size
        )
        if phrase_features is None:
            phrase_features = self.encoder.embed_phrases(input_ids, attention_mask)
        encoding = self.encoder(photos, phrase_features, attention_mask, photo_index)

        focused, similarity = self.discriminate(encoding)  # section 3.2: f_disv
        keys, (neighbours, weights) = self.inherit(focused, encoding.image_mask)  # section 3.3: f_q

        # Not in the paper: a map of where the object is, for the decoder to start from.
        encoding = self.dense_map(encoding, focused, similarity)
        encoding = self.instance_picker(self.place_prior(encoding))

        decoding = self.decoder(keys, encoding)  # sections 3.4 and 3.5
        odds = self.scorer(decoding, encoding)

        loss = None
        if labels is not None:
            loss = self.objective(decoding, odds, encoding, labels, self.config)  # Eq. 16
        return PamlOutput(
            loss=loss,
            **self.answer(decoding, odds, encoding, self.scorer),
            similarity=similarity,
            neighbours=neighbours,
            neighbour_weights=weights,
            photo_sizes=photos.sizes,
            hidden_states=(encoding.own_image, focused, keys),
        )

    @property
    def discriminate(self) -> Callable[..., Any]:
        """An ablation leaves the module None, and f_v goes on as it is."""
        return self.discriminative_encoder or _without_discriminative_encoder

    @property
    def inherit(self) -> Callable[..., Any]:
        """An ablation leaves the module None, and f_disv goes on as it is."""
        return self.inheritance or _without_prototypes

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.text_backbone.get_input_embeddings()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """Section 4.2: Xavier, apart from the scalars, the query and the bank."""
        if isinstance(module, Correction):
            init.zeros_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, nn.Linear | nn.Conv2d):
            init.xavier_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, SingleQueryAttention | RelativeAttention):
            for parameter in module.parameters(recurse=False):
                init.xavier_uniform_(parameter)
        elif isinstance(module, Relevance):
            for name, parameter in module.named_parameters():
                init.constant_(parameter, {"sigma": 0.5, "spread": 1.0, "balance": 0.5}[name])
        elif isinstance(module, PrototypeBank):
            init.ones_(module.temperature)
            for buffer in module.buffers():
                init.zeros_(buffer)
        elif isinstance(module, Decoder | CandidateDecoder):
            init.zeros_(module.first_query)
        elif isinstance(module, BucketAttention):
            init.zeros_(module.bucket_keys)
        elif isinstance(module, PlacePrior):
            init.zeros_(module.weight)
        elif isinstance(module, InstancePicker):
            init.zeros_(module.shape)
            init.zeros_(module.output)
        elif isinstance(module, Trust):
            init.zeros_(module.share)
        elif isinstance(module, Lexicon | ClassNames):
            for buffer in module.buffers():
                init.zeros_(buffer)
        elif isinstance(module, ClassHead):
            for tensor in (*module.parameters(), *module.buffers()):
                init.zeros_(tensor)
            init.copy_(module.calibration, torch.tensor([1.0, 0.0]))
        elif isinstance(module, Calibrated):
            init.copy_(module.calibration, torch.tensor([1.0, 0.0]))


PamlModel.register_for_auto_class("AutoModel")
