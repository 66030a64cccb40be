"""What is reported of a model's outputs: thresholds and suppression. This needs no torch."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .box_overlap import box_iou
from .errors import PamlError
from .resize_and_pad import ResizeAndPad

ANSWERS, CANDIDATES = ("pred_boxes", "scores"), ("candidate_boxes", "candidate_scores")
OUTPUTS = (*ANSWERS, *CANDIDATES, "kind_embeddings", "is_plain")
Prediction = dict[str, np.ndarray]  # those of the `OUTPUTS` that a model gives, on one photo
Threshold = float | Sequence[float]  # for all labels, or for each
Rivals = Callable[[np.ndarray, np.ndarray], np.ndarray]  # which pairs of boxes compete, by index

MIN_SCORE = 0.001  # no instance is given under this, whatever the threshold
# The IoU above which the weaker of two boxes loses: of one phrase, and of two. The second is high,
# so that a person does not suppress their coat.
DUPLICATE_IOU, SAME_OBJECT_IOU = 0.5, 0.8
BLOCK = 64  # boxes that are compared with the rest at once
CROWD_AREA = 1 / 40  # of the photo: a larger box is not one of a crowd
FULL_SHARE, FULL_SCORE = 0.625, 0.1  # this share of the candidates, at this score, fills the list
TWINS, TWIN_SCORE, TWIN_RATIO = 13, 0.02, 1.1  # twins' sides differ by less than this factor


class CrowdWarning(UserWarning):
    """A photo has more instances than the model can find in one look."""


class Kept(NamedTuple):
    """One row for each box to give, in phrase order and then best first."""

    labels: np.ndarray
    boxes_xyxy: np.ndarray
    scores: np.ndarray


def choose_threshold(asked: float | None, all_instances: bool, fit: ResizeAndPad) -> float:
    """The one that was asked for, or else the model's own."""
    if all_instances and fit.instance_threshold is None:
        raise PamlError("this model gives one box a phrase, and not every instance. Use base.")
    if asked is not None:
        return asked
    return (fit.instance_threshold if all_instances else fit.threshold) or 0.0


def keep(
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    threshold: Threshold,
    all_instances: bool,
    stored: float | None,
    kind_embeddings: np.ndarray | None = None,
    owners: Sequence[int] | None = None,
) -> Kept:
    """What to give of one photo's answers, or of its candidates.

    stored: the model's own threshold for instances.
    owners: each phrase's label, where several are prompts of one class. By default its own place.
    """
    if all_instances:
        return find_instances(boxes_xyxy, scores, threshold, stored or 0.0, kind_embeddings, owners)
    labels = np.arange(len(scores)) if owners is None else np.array(owners)
    order = np.lexsort([-scores, labels])
    best = order[np.unique(labels[order], return_index=True)[1]]
    best = best[~(scores[best] < np.asarray(threshold, scores.dtype))]
    return Kept(labels[best], boxes_xyxy[best], scores[best])


def find_instances(
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    threshold: Threshold,
    demotion: float = 0.0,
    kind_embeddings: np.ndarray | None = None,
    owners: Sequence[int] | None = None,
) -> Kept:
    """boxes_xyxy, scores: one photo's, (phrases, candidates, 4) and (phrases, candidates).

    A label that loses an object to another has its score multiplied by `demotion`. That is the
    model's own threshold, so a runner-up shows only to someone who asks for weaker boxes.
    Two phrases share an object where one is a kind of the other: a man is a person.
    The prompts of one label do not compete: the best of them gives the object's one box.
    A higher threshold only leaves boxes out: it never brings a suppressed one back.
    """
    label_of = np.arange(len(scores)) if owners is None else np.array(owners)
    least = np.maximum(threshold, MIN_SCORE).astype(scores.dtype)
    phrases, candidates = np.nonzero(~(scores < least.min()))  # NaN stays, and shows
    labels = label_of[phrases]
    boxes, scores = boxes_xyxy[phrases, candidates], scores[phrases, candidates]
    order = np.argsort(-scores, kind="stable")
    distinct = np.zeros(len(order), bool)
    for label in np.unique(labels):
        distinct[suppress(boxes, order[labels[order] == label], DUPLICATE_IOU)] = True
    rivals = None if kind_embeddings is None else _rivals(kind_embeddings, phrases)
    winners = suppress(boxes, order[distinct[order]], SAME_OBJECT_IOU, rivals)
    final = scores * demotion
    final[winners] = scores[winners]
    [kept] = np.nonzero(distinct & ~(final < (least[labels] if least.ndim else least)))
    kept = kept[np.lexsort([-final[kept], labels[kept]])]
    return Kept(labels[kept], boxes[kept], final[kept])


def _rivals(kind_embeddings: np.ndarray, phrases: np.ndarray) -> Rivals:
    present, places = np.unique(phrases, return_inverse=True)
    heads = kind_embeddings[present].transpose(1, 2, 0, 3)
    is_kind = np.any([narrow @ broad.T > 0 for narrow, broad in heads], 0)
    excludes = ~(is_kind | is_kind.T)
    return lambda some, others: excludes[places[some, None], places[others]]


def suppress(
    boxes_xyxy: np.ndarray, order: np.ndarray, iou_threshold: float, rivals: Rivals | None = None
) -> np.ndarray:
    """Go through `order`, and drop each box whose IoU with a kept rival is above the threshold."""

    def clash(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        overlaps = box_iou(boxes_xyxy[some, None], boxes_xyxy[others]) > iou_threshold
        return overlaps & rivals(some, others) if rivals else overlaps

    kept = [order[:0]]
    while len(order):
        block, order = order[:BLOCK], order[BLOCK:]
        beats = np.triu(clash(block, block), 1)
        is_lost = np.zeros(len(block), bool)
        for place in np.flatnonzero(beats.any(1)).tolist():
            if not is_lost[place]:
                is_lost |= beats[place]
        kept.append(block[~is_lost])
        if len(order):
            order = order[~clash(kept[-1], order).any(0)]
    return np.concatenate(kept)


def is_crowded(found: Prediction, sure: float, wanted: np.ndarray | bool = True) -> np.ndarray:
    """Whether each `wanted` phrase has too many instances for one look.

    Either small things fill its list of candidates, or it has many of one size and is not `sure`
    of them: as a crowd grows its scores fall, and boxes around groups take up the list.
    """
    boxes, scores = (found[name] for name in CANDIDATES)
    is_member = (scores > TWIN_SCORE) & (boxes[..., 2:].prod(-1) < CROWD_AREA)
    is_asked = (found.get("is_plain", 1) > 0.5) & wanted
    crowded = np.asarray(is_asked & (is_member.sum(1) >= TWINS))
    for row in np.flatnonzero(crowded):
        centres, sides, order = boxes[row, :, :2], boxes[row, :, 2:], np.argsort(-scores[row])
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
        distinct = suppress(corners, order[is_member[row, order]], DUPLICATE_IOU)
        own, sides = scores[row, distinct], sides[distinct]
        is_alike = (sides[:, None] <= TWIN_RATIO * sides).all(-1)
        twins = own[max(is_alike & is_alike.T, key=np.count_nonzero)]
        is_full = (own > FULL_SCORE).sum() >= FULL_SHARE * scores.shape[1]
        crowded[row] = is_full or (len(twins) >= TWINS and np.median(twins) < sure)
    return crowded


def warn_of_crowd() -> None:
    message = "a photo has too many instances for one look, so some may be left out"
    warnings.warn(f"{message}. Use tiles, or parts of the photo", CrowdWarning, stacklevel=3)
