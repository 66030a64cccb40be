"""Merge the boxes that were found in each of a photo's windows. This needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .box_overlap import box_iou
from .resize_and_pad import ResizeAndPad
from .suppression import DUPLICATE_IOU
from .tiles import Window

EDGE = 0.02  # of a tile's side: a box this near to an inner edge is cut by it
STRIP_EDGE = 0.08  # a part's box may stop short of the edge, and a strip has overlap to spare
RIVAL = 0.5  # a box with this share of another's score is its rival
LEAST_SUPPORT = 0.02  # so that the tiles' scores decide where the whole photo sees nothing


class Proposals(NamedTuple):
    """Each phrase's one box, (phrases, 4), or its candidates, (phrases, candidates, 4)."""

    boxes_xyxy: np.ndarray
    scores: np.ndarray


def place(
    fit: ResizeAndPad, boxes_cxcywh: np.ndarray, scores: np.ndarray, window: Window
) -> Proposals:
    """Carry the model's boxes on a window into the photo's pixels."""
    x0, y0, x1, y1 = window
    size, corner = (y1 - y0, x1 - x0), np.array([x0, y0, x0, y0], np.float32)
    return Proposals(fit.to_pixels(boxes_cxcywh, size, size) + corner, scores)


def cut_edges(
    boxes_xyxy: np.ndarray, window: Window, whole: Window, margin: float = EDGE
) -> np.ndarray:
    """Whether each side of each box reaches an edge of its window at which the photo goes on."""
    edges = np.array(window)
    inwards = (boxes_xyxy - edges) * [1, 1, -1, -1] / np.tile(edges[2:] - edges[:2], 2)
    return np.asarray((inwards < margin) & (edges != whole))


def merge_candidates(found: Sequence[Proposals], windows: Sequence[Window]) -> Proposals:
    """All windows' candidates. A cut one scores 0: its object is whole in another window."""
    scores = [
        own.scores * ~cut_edges(own.boxes_xyxy, window, windows[0]).any(-1)
        for own, window in zip(found, windows, strict=True)
    ]
    return Proposals(np.hstack([own.boxes_xyxy for own in found]), np.hstack(scores))


def merge_answers(found: Sequence[Proposals], windows: Sequence[Window], sure: float) -> Proposals:
    """The whole photo's box if it scores `sure`, and otherwise the best of all windows.

    Only the whole photo shows which dog is the left one.
    """
    boxes, scores = merge_candidates([Proposals(b[:, None], s[:, None]) for b, s in found], windows)
    chosen = np.arange(len(scores)), np.where(scores[:, 0] >= sure, 0, scores.argmax(1))
    return Proposals(boxes[chosen], scores[chosen])


def stitch(found: Sequence[Proposals], tiles: Sequence[Window], whole: Window) -> Proposals:
    """The candidates of a strip's tiles. An object may be longer than any tile, so a cut box
    is joined to the best one of the tile before that agrees with it where the two overlap.
    """
    joined: list[Proposals] = []
    rows, before = np.arange(len(found[0].scores))[:, None], None
    for number, ((boxes, scores), tile) in enumerate(zip(found, tiles, strict=True)):
        cut = cut_edges(boxes, tile, whole, STRIP_EDGE)
        if before is not None:
            ours, theirs = _clip(boxes, tiles[number - 1]), _clip(before.boxes_xyxy, tile)
            agree = box_iou(ours[:, :, None], theirs[:, None]) > DUPLICATE_IOU
            offers, goes_back = agree * before.scores[:, None], cut[..., 0] | cut[..., 1]
            other = before.boxes_xyxy[rows, offers.argmax(-1)]
            both = np.minimum(boxes, other)[..., :2], np.maximum(boxes, other)[..., 2:]
            boxes = np.where(goes_back[..., None], np.concatenate(both, -1), boxes)
            scores = np.where(goes_back, np.sqrt(scores * offers.max(-1)), scores)
        goes_on = cut[..., 2] | cut[..., 3]
        before = Proposals(boxes, scores * goes_on)
        joined.append(Proposals(boxes, scores * ~goes_on))
    return Proposals(*(np.hstack(column) for column in zip(*joined, strict=True)))


def defer_to_whole(found: Proposals, whole: Proposals, rows: np.ndarray, sure: float) -> Proposals:
    """Each tile has a left dog of its own. So the phrases in `rows` keep, of their best box and
    its rivals, the one that the whole photo supports most, and any other that it is `sure` of.
    """
    scores = found.scores.copy()
    for row in np.flatnonzero(rows):
        own, ious = scores[row], box_iou(found.boxes_xyxy[row, :, None], whole.boxes_xyxy[row])
        support = (ious * whole.scores[row]).max(-1)
        chosen = np.argmax((own >= RIVAL * own.max()) * own * (support + LEAST_SUPPORT))
        own *= (support >= sure) | (np.arange(len(own)) == chosen)
    return Proposals(found.boxes_xyxy, scores)


def _clip(boxes_xyxy: np.ndarray, window: Window) -> np.ndarray:
    return boxes_xyxy.clip(window[:2] * 2, window[2:] * 2)
