"""The objective on a grid. Each of its losses gives one number a phrase."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .boxes import grid_side, iou_and_giou, rasterize, to_xyxy
from .configuration_paml import GridConfig
from .grid_dense_map import DenseMap


def grid_loss(
    stage_boxes_cxcywh: Tensor,
    score_logits: Tensor,
    dense_map: DenseMap | None,
    mask: Tensor | None,
    labels: Tensor,
    config: GridConfig,
) -> Tensor:
    """The mean of Eq. 16, the score's loss and the dense ones. An absent object has no box loss."""
    if labels.ndim != 2:
        raise ValueError("this model learns one box a phrase, and a phrase has several. Use base.")
    labels = labels.float()
    loss = config.score_loss_weight * score_loss(score_logits, stage_boxes_cxcywh[:, -1], labels)
    fit = box_loss(stage_boxes_cxcywh, labels, config.l1_loss_weight, config.giou_loss_weight)
    if dense_map is not None:
        target = rasterize(labels, grid_side(dense_map.phrase_map.shape[1]))
        loss = loss + config.dense_loss_weight * dense_loss(dense_map.phrase_map, target, mask)
        if dense_map.seed is not None:
            # A seed on another object must not pull its box away from that object.
            fit = fit + config.dense_loss_weight * dense_loss(dense_map.object_map, target, mask)
            fit = fit * ((dense_map.seed * target).sum(-1) > 0)
    return (loss + fit * (labels[:, 2] > 0)).mean()


def box_loss(
    stage_boxes_cxcywh: Tensor, truth_cxcywh: Tensor, l1_weight: float, giou_weight: float
) -> Tensor:
    """Eq. 16: L1 and GIoU, summed over the stages."""
    truth_cxcywh = truth_cxcywh[:, None]
    l1 = (stage_boxes_cxcywh - truth_cxcywh).abs().sum(-1)
    _, giou = iou_and_giou(to_xyxy(stage_boxes_cxcywh), to_xyxy(truth_cxcywh))
    return (l1_weight * l1 + giou_weight * (1 - giou)).sum(-1)


def dense_loss(logits: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
    """Cross-entropy plus Dice between the map and the rasterized box, both (phrases, cells)."""
    real = torch.ones_like(target) if mask is None else mask.to(target.dtype)
    entropy = F.binary_cross_entropy_with_logits(logits, target, real, reduction="none")
    predicted, target = logits.sigmoid() * real, target * real
    dice = (2 * (predicted * target).sum(-1) + 1) / (predicted.sum(-1) + target.sum(-1) + 1)
    return entropy.sum(-1) / real.sum(-1) + 1 - dice


def score_loss(logits: Tensor, boxes_cxcywh: Tensor, truth_cxcywh: Tensor) -> Tensor:
    """Cross-entropy against whether each box is a hit. For an absent object, none is."""
    iou, _ = iou_and_giou(to_xyxy(boxes_cxcywh.detach()).clamp(0, 1), to_xyxy(truth_cxcywh))
    return F.binary_cross_entropy_with_logits(logits, (iou > 0.5).float(), reduction="none")
