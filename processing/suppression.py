"""From each phrase's candidates to its instances: non-maximum suppression. This needs no torch."""

from typing import NamedTuple

import numpy as np

from .box_overlap import box_iou
from .errors import PamlError

MIN_SCORE = 0.001  # no instance is given under this, whatever the threshold
# The IoU above which the weaker of two boxes loses: of one phrase, and of two. The second is high,
# so that a person does not suppress their coat.
DUPLICATE_IOU, SAME_OBJECT_IOU = 0.5, 0.8
BLOCK = 64  # boxes that are compared with the rest at once


class Kept(NamedTuple):
    """One row for each box to give, in phrase order and then best first."""

    labels: np.ndarray
    boxes_xyxy: np.ndarray
    scores: np.ndarray


def choose_threshold(asked: float | None, all_instances: bool, stored: float | None) -> float:
    """`stored` is the model's own threshold for instances, or None if it cannot give them."""
    if all_instances and stored is None:
        raise PamlError("this model gives one box a phrase, and not every instance. Use base.")
    if asked is not None:
        return asked
    return stored if all_instances and stored else 0.0


def keep(
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    threshold: float,
    all_instances: bool,
    stored: float | None,
) -> Kept:
    """What to give of one photo's answers, or of its candidates."""
    if all_instances:
        return find_instances(boxes_xyxy, scores, threshold, stored or 0.0)
    [labels] = np.nonzero(~(scores < threshold))
    return Kept(labels, boxes_xyxy[labels], scores[labels])


def find_instances(
    boxes_xyxy: np.ndarray, scores: np.ndarray, threshold: float, demotion: float = 0.0
) -> Kept:
    """boxes_xyxy, scores: one photo's, (phrases, candidates, 4) and (phrases, candidates).

    A phrase that loses an object to another has its score multiplied by `demotion`. That is the
    model's own threshold, so a runner-up shows only to someone who asks for weaker boxes.
    A higher threshold only leaves boxes out: it never brings a suppressed one back.
    """
    threshold = max(threshold, MIN_SCORE)
    labels, candidates = np.nonzero(~(scores < threshold))  # NaN stays, and shows
    boxes, scores = boxes_xyxy[labels, candidates], scores[labels, candidates]
    order = np.argsort(-scores, kind="stable")
    distinct = np.zeros(len(order), bool)
    for label in np.unique(labels):
        distinct[suppress(boxes, order[labels[order] == label], DUPLICATE_IOU)] = True
    winners = suppress(boxes, order[distinct[order]], SAME_OBJECT_IOU)
    final = scores * demotion
    final[winners] = scores[winners]
    [kept] = np.nonzero(distinct & ~(final < threshold))
    kept = kept[np.lexsort([-final[kept], labels[kept]])]
    return Kept(labels[kept], boxes[kept], final[kept])


def suppress(boxes_xyxy: np.ndarray, order: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Go through `order`, and drop each box whose IoU with a kept one is above the threshold."""
    kept = [order[:0]]
    while len(order):
        block, order = order[:BLOCK], order[BLOCK:]
        beats = np.triu(box_iou(boxes_xyxy[block, None], boxes_xyxy[block]) > iou_threshold, 1)
        is_lost = np.zeros(len(block), bool)
        for place in np.flatnonzero(beats.any(1)).tolist():
            if not is_lost[place]:
                is_lost |= beats[place]
        kept.append(block[~is_lost])
        if len(order):
            ious = box_iou(boxes_xyxy[kept[-1], None], boxes_xyxy[order])
            order = order[~(ious > iou_threshold).any(0)]
    return np.concatenate(kept)
