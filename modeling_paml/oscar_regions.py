"""Oscar's regions: a detector's best tokens, tagged from a fixed list of words."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .boxes import iou_and_giou, to_xyxy
from .configuration_oscar import OscarConfig
from .configuration_shared import backbone_config
from .detector import Tokens, as_detector, detector_sizes, new_detector_network


class Regions(NamedTuple):
    """Each is (photos, regions, ...), best first. A score of 0 marks padding."""

    features: Tensor
    boxes_cxcywh: Tensor
    tags: Tensor
    scores: Tensor


class RegionDetector(nn.Module):
    """`backbone` is the detector, without its text tower."""

    tag_embeddings: Tensor

    def __init__(self, config: OscarConfig) -> None:
        super().__init__()
        detector = backbone_config(config.detector_config | {"dtype": None})  # but the model's
        self.sizes, self.threshold = detector_sizes(detector), config.detector_threshold
        self.ious = config.same_tag_iou, config.other_tag_iou
        self.backbone = new_detector_network(detector)
        as_detector(self.backbone).drop_text_tower()
        self.register_buffer("tag_embeddings", torch.empty(len(config.tags), self.sizes.query_size))

    def forward(self, pixel_values: Tensor, count: int) -> Regions:
        """Return at most `count` regions a photo."""
        return self.select(self.detect(pixel_values), count)

    @torch.no_grad()
    def detect(self, pixel_values: Tensor) -> Tokens:
        return as_detector(self.backbone).detect(pixel_values)

    def select(self, tokens: Tokens, count: int) -> Regions:
        scores, tags = tokens.logits(self.tag_embeddings).sigmoid().max(-1)
        corners = to_xyxy(tokens.boxes_cxcywh).clamp(0, 1)

        iou, _ = iou_and_giou(corners[:, :, None], corners[:, None])
        limit = torch.where(tags[:, :, None] == tags[:, None], *self.ious)
        is_repeat = ((iou > limit) & (scores[:, :, None] < scores[:, None])).any(-1)
        scores = scores.masked_fill(is_repeat | (scores < self.threshold), 0)
        scores, order = scores.topk(min(count, scores.shape[1]))

        photos = torch.arange(len(order), device=order.device)[:, None]
        low, high = corners[photos, order].chunk(2, -1)
        boxes_cxcywh = torch.cat([(low + high) / 2, high - low], -1)
        return Regions(tokens.features[photos, order], boxes_cxcywh, tags[photos, order], scores)
