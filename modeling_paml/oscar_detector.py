"""Regions from OWL-ViT's image half, tagged from a fixed list of words."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .boxes import grid_side, iou_and_giou, to_xyxy

# The IoU above which the weaker of two regions goes, where their tags agree and where they differ.
SAME_OBJECT, SAME_PLACE = 0.5, 0.8


class Regions(NamedTuple):
    """Each is (photos, regions, ...), best first. A score of 0 marks padding."""

    features: Tensor
    boxes_cxcywh: Tensor
    tags: Tensor
    scores: Tensor


class OwlHeads(nn.Module):
    """OWL-ViT's layers after the vision transformer, under their names there."""

    def __init__(self, size: int, tag_size: int, eps: float) -> None:
        super().__init__()
        self.layer_norm = nn.LayerNorm(size, eps=eps)
        widths = {"dense0": size, "dense1": size, "dense2": 4}
        self.box_head = nn.ModuleDict({name: nn.Linear(size, n) for name, n in widths.items()})
        widths = {"dense0": tag_size, "logit_shift": 1, "logit_scale": 1}
        self.class_head = nn.ModuleDict({name: nn.Linear(size, n) for name, n in widths.items()})

    def boxes(self, features: Tensor) -> Tensor:
        """Each patch corrects a box of its own size, centred on its far corner."""
        first, second, last = self.box_head.values()
        side = grid_side(features.shape[1])
        lines = torch.arange(1, side + 1, device=features.device) / side
        size = lines[0].expand(side * side)
        start = torch.stack([lines.repeat(side), lines.repeat_interleave(side), size, size], -1)
        bias = (start + 1e-4).log() - (1 - start + 1e-4).log()
        return (last(F.gelu(second(F.gelu(first(features))))).float() + bias).sigmoid()

    def logits(self, features: Tensor, texts: Tensor) -> Tensor:
        """How well each region fits each of `texts`, which are unit vectors."""
        project, shift, scale = self.class_head.values()
        cosines = F.normalize(project(features), dim=-1) @ texts.T
        return ((cosines + shift(features)) * (F.elu(scale(features)) + 1)).float()


class RegionDetector(nn.Module):
    """`settings` are those of OWL-ViT's vision tower, and `tag_size`, its text tower's width."""

    tag_embeddings: Tensor

    def __init__(self, settings: dict[str, Any], num_tags: int, threshold: float) -> None:
        # Late, so that those who only ground do not wait for it.
        from transformers import OwlViTVisionConfig, OwlViTVisionModel

        super().__init__()
        vision = OwlViTVisionConfig(**{k: v for k, v in settings.items() if k != "tag_size"})
        self.threshold = threshold
        self.backbone = OwlViTVisionModel._from_config(vision)
        self.heads = OwlHeads(vision.hidden_size, settings["tag_size"], vision.layer_norm_eps)
        self.register_buffer("tag_embeddings", torch.empty(num_tags, settings["tag_size"]))

    @torch.no_grad()
    def forward(self, pixel_values: Tensor, count: int) -> Regions:
        """Return at most `count` regions a photo."""
        return self.select(self.embed(pixel_values), count)

    @torch.no_grad()
    def select(self, features: Tensor, count: int) -> Regions:
        """The same, from what `embed` gave."""
        scores, tags = self.heads.logits(features, self.tag_embeddings).sigmoid().max(-1)
        corners = to_xyxy(self.heads.boxes(features)).clamp(0, 1)

        iou, _ = iou_and_giou(corners[:, :, None], corners[:, None])
        limit = torch.where(tags[:, :, None] == tags[:, None], SAME_OBJECT, SAME_PLACE)
        is_repeat = ((iou > limit) & (scores[:, :, None] < scores[:, None])).any(-1)
        scores = scores.masked_fill(is_repeat | (scores < self.threshold), 0)
        scores, order = scores.topk(min(count, scores.shape[1]))

        photos = torch.arange(len(order), device=order.device)[:, None]
        low, high = corners[photos, order].chunk(2, -1)
        boxes_cxcywh = torch.cat([(low + high) / 2, high - low], -1)
        return Regions(features[photos, order], boxes_cxcywh, tags[photos, order], scores)

    def embed(self, pixel_values: Tensor) -> Tensor:
        """One vector a patch, with the class token multiplied in."""
        tower = getattr(self.backbone, "vision_model", self.backbone)
        dtype = tower.post_layernorm.weight.dtype  # `DataParallel`'s replicas have no `dtype`
        pixel_values = pixel_values.to(dtype)
        tokens = self.backbone(pixel_values=pixel_values, interpolate_pos_encoding=True)[0]
        tokens = tower.post_layernorm(tokens)
        return self.heads.layer_norm(tokens[:, 1:] * tokens[:, :1])
