"""OWL-ViT (Minderer and others, 2022) and OWLv2 (2023) as detectors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig

from .detector import Detector, Sizes, Spans, Tokens
from .detector_prefix_trees import in_trees

MODEL_TYPES = ("owlvit", "owlv2")


class OwlDetector(Detector, model_types=MODEL_TYPES):
    @staticmethod
    def sizes(config: PreTrainedConfig) -> Sizes:
        vision, vocab_size = config.vision_config, config.text_config.vocab_size
        sides = vision.image_size, vision.patch_size
        return Sizes(vision.hidden_size, config.projection_dim, vocab_size, *sides)

    @property
    def towers(self) -> Any:
        return getattr(self.network, self.network.config.model_type)

    def detect(self, pixel_values: Tensor) -> Tokens:
        """The class head's logit, (cosine + shift) * scale, is split into a key and a shift."""
        owl, head = self.network, self.network.class_head
        dtype = owl.layer_norm.weight.dtype  # `owl.dtype` fails on `DataParallel`'s replicas
        grid = owl.image_embedder(pixel_values.to(dtype), interpolate_pos_encoding=True)[0]
        features = grid.flatten(1, 2)
        scales = F.elu(head.logit_scale(features)) + 1
        keys = F.normalize(head.dense0(features), dim=-1) * scales
        bias = owl.compute_box_bias(*grid.shape[1:3]).to(grid.device)
        boxes_cxcywh = (owl.box_head(features).float() + bias).sigmoid()
        return Tokens(features, keys, head.logit_shift(features) * scales, boxes_cxcywh)

    def embed_queries(self, input_ids: Tensor) -> Tensor:
        hidden = self.towers.text_model(self._cut(input_ids))[1]
        return F.normalize(self.towers.text_projection(hidden), dim=-1)

    def embed_phrases(self, *spans: Spans) -> tuple[Tensor, ...]:
        length = self.network.config.text_config.max_position_embeddings
        queries = in_trees(self._read_tree, spans, length)
        return queries.split([each.is_kept.shape[1] for each in spans], 1)

    def drop_text_tower(self) -> None:
        towers = nn.ModuleDict({"vision_model": self.towers.vision_model})
        setattr(self.network, self.network.config.model_type, towers)

    def vision_layers(self) -> list[dict[nn.Module, list[nn.Module]]]:
        return [
            {
                layer.layer_norm1: [getattr(layer.self_attn, f"{name}_proj") for name in "qkv"],
                layer.layer_norm2: [layer.mlp.fc1],
            }
            for layer in self.towers.vision_model.encoder.layers
        ]

    def _read_tree(self, tokens: Tensor, positions: Tensor, sees: Tensor, ends: Tensor) -> Tensor:
        tower = self.towers.text_model
        hidden = tower.embeddings(input_ids=tokens[None], position_ids=positions[None])
        mask = torch.where(sees, 0.0, -torch.inf).to(hidden.dtype)[None, None]
        for layer in tower.encoder.layers:
            hidden = layer(hidden, mask)
        hidden = hidden[0, ends]
        return F.normalize(self.towers.text_projection(tower.final_layer_norm(hidden)), dim=-1)

    def _cut(self, input_ids: Tensor) -> Tensor:
        """To the length that the text tower takes, and still with an end token."""
        length = self.network.config.text_config.max_position_embeddings
        kept = input_ids[:, :length]
        is_last = torch.arange(kept.shape[1], device=kept.device) == length - 1
        return torch.where(is_last, input_ids.amax(-1, keepdim=True), kept)
