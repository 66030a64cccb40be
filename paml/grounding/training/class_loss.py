"""The class head's loss, on every token of a photo and for every class."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from modeling_paml.boxes import TINY, intersection, iou_and_giou, to_xyxy
from modeling_paml.candidate_losses import HIT, NEAR

BOX_WEIGHT = 3.0
INSIDE = 0.5  # a box with more of its area in an ignored region is not judged


class Truth(NamedTuple):
    """Each is (photos, targets, ...), and is padded with zeros."""

    boxes_xyxy: Tensor  # as fractions of the photo
    classes: Tensor  # one-hot
    is_ignored: Tensor  # a crowd, or an object that a tile cuts


def class_loss(
    logits: Tensor, boxes_cxcywh: Tensor, first_cxcywh: Tensor, truth: Truth, is_known: Tensor
) -> Tensor:
    """Return each photo's sum.

    logits: (photos, tokens, classes). first_cxcywh: the boxes before their correction.
    is_known: (photos, classes), those of which the photo has every instance boxed.
    """
    boxes, targets = to_xyxy(boxes_cxcywh).clamp(0, 1)[:, :, None], truth.boxes_xyxy[:, None]
    iou = iou_and_giou(boxes, targets)[0] * ~truth.is_ignored[:, None]
    with torch.no_grad():
        own_logits = logits @ truth.classes.mT  # (photos, tokens, targets), as is `iou`
        is_true, weights = assign(iou, own_logits, truth.classes)
        is_within = (_share_inside(boxes, targets) > INSIDE) & truth.is_ignored[:, None]
        weights = weights * (is_true | (is_within.float() @ truth.classes == 0)) * is_known[:, None]

        start = iou_and_giou(to_xyxy(first_cxcywh)[:, :, None], targets)[0]
        is_near = (start > NEAR) & _is_nearest(start) & ~truth.is_ignored[:, None]
        shares = torch.where(is_near, own_logits + 4 * start, -1e9).softmax(1) * is_near
    entropy = F.binary_cross_entropy_with_logits(logits, is_true.float(), weights, reduction="none")
    return entropy.sum((1, 2)) + BOX_WEIGHT * (shares * (1 - iou)).sum((1, 2))


def assign(iou: Tensor, own_logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Give each target one true token, as average precision does. Return those, and each token's
    weight, both (photos, tokens, classes). A close duplicate counts for little, since it will be
    suppressed.
    """
    is_hit = (iou > HIT) & _is_nearest(iou)
    merit = torch.where(is_hit, own_logits + 6 * iou, -torch.inf)
    is_true = (is_hit & (merit == merit.amax(1, keepdim=True))).float() @ classes > 0
    is_duplicate = (is_hit.float() @ classes > 0) & ~is_true
    return is_true, torch.where(is_duplicate, (1 - iou.amax(-1, keepdim=True)).square(), 1.0)


def _is_nearest(iou: Tensor) -> Tensor:
    return iou == iou.amax(-1, keepdim=True)


def _share_inside(boxes_xyxy: Tensor, regions_xyxy: Tensor) -> Tensor:
    return intersection(boxes_xyxy, regions_xyxy) / intersection(boxes_xyxy, boxes_xyxy).clamp(
        min=TINY
    )
