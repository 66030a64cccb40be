"""Prototype-Aware Multimodal Alignment (Xie, Zheng and Zheng): a photo and a phrase to a box."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .attention import SingleQueryAttention, per_phrase
from .boxes import paint
from .configuration_paml import PamlConfig
from .decoder import Decoder
from .discriminative import DiscriminativeEncoder, Relevance
from .encoder import Encoder
from .losses import box_loss, dense_logits, dense_loss, score_loss
from .positions import BucketAttention, RelativeAttention
from .pretrained import load_backbone, move_upper_layers
from .prototypes import PrototypeBank, PrototypeInheritance
from .scoring import Scorer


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


class PamlModel(PreTrainedModel):
    config_class = PamlConfig
    base_model_prefix = "paml"
    main_input_name = "input_ids"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["Encoder", "DiscriminativeEncoder", "PrototypeBank", "Decoder"]

    def __init__(self, config: PamlConfig) -> None:
        super().__init__(config)
        self.encoder = Encoder(config)
        self.discriminative_encoder = (
            DiscriminativeEncoder(config) if config.use_discriminative_encoder else None
        )
        self.inheritance = PrototypeInheritance(config) if config.use_prototypes else None
        self.decoder = Decoder(config)
        self.scorer = Scorer(config)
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
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **unused: Any,
    ) -> PamlOutput | tuple[Any, ...]:
        """Ground each phrase in the photo that `photo_index` names. A photo is encoded once.

        The processor makes the arguments up to `labels`, which are boxes like `pred_boxes`, and
        all zeros for an absent object.
        `photo_features` and `phrase_features` stand in for the outputs of frozen backbones.
        """
        config = self.config
        if photo_features is None:
            photo_features = self.encoder.embed_photos(_given(pixel_values, "pixel_values"))
        if phrase_features is None:
            input_ids = _given(input_ids, "input_ids")
            phrase_features = self.encoder.embed_phrases(input_ids, attention_mask)
        index = _pair(len(photo_features), phrase_features) if photo_index is None else photo_index

        encoding = self.encoder(photo_features, phrase_features, pixel_mask, attention_mask, index)
        if self.discriminative_encoder is None:
            focused, similarity = per_phrase(encoding.image, index), None
        else:
            focused, similarity = self.discriminative_encoder(encoding)
        keys, neighbours, neighbour_weights = focused, None, None
        if self.inheritance is not None:
            keys, (neighbours, neighbour_weights) = self.inheritance(focused, encoding.image_mask)
        dense_map = None
        if similarity is not None and config.dense_loss_weight:
            dense_map = dense_logits(similarity)
        decoding = self.decoder(keys, encoding, dense_map)
        odds = self.scorer(decoding, encoding, similarity)

        loss = attentions = hidden_states = None
        if labels is not None:
            mask = encoding.image_mask
            loss = self._loss(decoding.stage_boxes, dense_map, odds, labels.float(), mask)
        if config.output_attentions if output_attentions is None else output_attentions:
            attentions = decoding.attentions[:, :, :, None].unbind(1)
        if config.output_hidden_states if output_hidden_states is None else output_hidden_states:
            hidden_states = per_phrase(encoding.image, index), focused, keys

        output = PamlOutput(
            loss=loss,
            pred_boxes=decoding.stage_boxes[:, -1],
            scores=self.scorer.probability(odds),
            stage_boxes=decoding.stage_boxes,
            similarity=similarity,
            neighbours=neighbours,
            neighbour_weights=neighbour_weights,
            photo_index=photo_index,
            photo_sizes=photo_sizes,
            hidden_states=hidden_states,
            attentions=attentions,
        )
        return output.to_tuple() if return_dict is False else output

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.text_backbone.get_input_embeddings()

    def _loss(
        self,
        stage_boxes: Tensor,
        dense_map: Tensor | None,
        odds: Tensor,
        labels: Tensor,
        mask: Tensor | None,
    ) -> Tensor:
        config, is_present = self.config, labels[:, 2] > 0
        loss = box_loss(stage_boxes, labels, config.l1_loss_weight, config.giou_loss_weight)
        loss = loss * is_present
        loss = loss + config.score_loss_weight * score_loss(odds, stage_boxes[:, -1], labels)
        if dense_map is not None:
            painted = paint(labels, config.grid_size)
            loss = loss + config.dense_loss_weight * dense_loss(dense_map, painted, mask)
        return loss.mean()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """Section 4.2: Xavier, apart from the scalars, the query and the bank."""
        if isinstance(module, nn.Linear):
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
        elif isinstance(module, Decoder):
            init.zeros_(module.first_query)
        elif isinstance(module, BucketAttention):
            init.zeros_(module.bucket_keys)
        elif isinstance(module, Scorer):
            init.copy_(module.calibration, torch.tensor([1.0, 0.0]))


def _given(value: Tensor | None, name: str) -> Tensor:
    if value is None:
        raise ValueError(f"{name} is missing. Pass the processor's output: model(**inputs).")
    return value


def _pair(num_photos: int, phrases: Tensor) -> Tensor:
    """Without an index, there is one photo for all phrases, or one for each."""
    if num_photos not in (1, len(phrases)):
        raise ValueError(f"{num_photos} photos and {len(phrases)} phrases need a photo_index")
    return torch.arange(len(phrases), device=phrases.device) % num_photos


PamlModel.register_for_auto_class("AutoModel")
