"""The decoder and prediction head (sections 3.4 and 3.5) on a grid, and the score of its box."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .boxes import TINY, fit_box, grid_side, iou_and_giou, rasterize, to_xyxy
from .configuration_paml import GridConfig
from .grid_dense_map import DenseMap
from .grid_encoder import Encoding
from .layers import Calibrated, MultiStageDecoder

NUM_SCORE_FEATURES = 9


class Decoding(NamedTuple):
    stage_boxes: Tensor  # cxcywh, (phrases, stages, 4)
    attentions: Tensor  # over the photo, (phrases, stages, heads, cells)
    query: Tensor  # the last stage's, (phrases, hidden)


class GridDecoder(MultiStageDecoder):
    def __init__(self, config: GridConfig) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.use_anchors = config.use_anchors
        self.num_heads = config.num_attention_heads
        self.norm = nn.LayerNorm(size)
        self.box_head = nn.Sequential(
            nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 4)
        )

    def forward(self, keys: Tensor, encoding: Encoding, dense_map: DenseMap | None) -> Decoding:
        """keys: f_q, (phrases, cells, hidden).

        With anchors, the first head starts from the dense map, and Eq. 15 corrects the box that
        this head's attention covers. Without them it must learn coordinates from features alone.
        """
        prior = None
        if self.use_anchors and dense_map is not None:
            first_head = 2 * F.logsigmoid(dense_map.object_map)[:, None]
            prior = F.pad(first_head, (0, 0, 0, self.num_heads - 1))
        query = self.first_query.expand(keys.shape[0], -1)
        steps = []
        for stage in self.stages:
            query, attention = stage(query, keys, encoding, encoding.image_mask, prior)
            steps.append((query, attention))
        queries, attentions = (torch.stack(each, 1) for each in zip(*steps, strict=True))

        logits = self.box_head(self.norm(queries)).float()  # Eq. 15
        if self.use_anchors:
            logits = logits + fit_box(attentions[:, :, 0].float()).logit(eps=0.01)
        return Decoding(logits.sigmoid(), attentions, query)


class GridScorer(Calibrated):
    """How likely the box is to be right. No gradient flows back into the rest of the model."""

    def __init__(self, config: GridConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.state_projection = nn.Linear(2 * size, size)
        self.feature_projection = nn.Linear(NUM_SCORE_FEATURES, size)
        self.output = nn.Linear(size, 1)

    def forward(self, decoding: Decoding, encoding: Encoding, similarity: Tensor | None) -> Tensor:
        """Return each phrase's logit, before calibration."""
        states = torch.cat([decoding.query, encoding.text[:, 0]], -1).detach()
        features = _score_features(decoding, similarity, encoding.image_mask).to(states.dtype)
        hidden = self.state_projection(states) / 4 + self.feature_projection(features)
        return self.output(hidden.relu())[:, 0].float()


@torch.no_grad()
def _score_features(decoding: Decoding, similarity: Tensor | None, mask: Tensor | None) -> Tensor:
    """How strong the match is in and around the box, how the stages agree, and its size."""
    boxes = decoding.stage_boxes[:, -1]
    attention = decoding.attentions[:, -1].float()
    real = torch.ones_like(attention[:, 0]) if mask is None else mask.float()
    inside = rasterize(boxes, grid_side(real.shape[1])) * real
    match = torch.zeros_like(real) if similarity is None else 5 * similarity.float()
    agreement, _ = iou_and_giou(to_xyxy(decoding.stage_boxes[:, 0]), to_xyxy(boxes))
    features = []
    for part in (inside, real - inside):
        features.append((match * part).sum(-1) / part.sum(-1).clamp(min=TINY))
        features.append(((match + 5) * part).amax(-1) - 5)
    features += [4 * (a * inside).sum(-1) - 2 for a in (attention[:, 0], attention.mean(1))]
    features += [4 * agreement - 2, *boxes[:, 2:].clamp(min=0.01).log().unbind(-1)]
    return torch.stack(features, -1)
