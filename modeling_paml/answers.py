"""From the decoder's boxes and the scorer's log-odds to the fields of the model's output."""

from typing import Any

import torch
from torch import Tensor

from .boxes import TINY
from .candidate_decoder import Choices
from .candidate_encoder import Candidates
from .decoder import Decoding
from .encoder import Encoding
from .scoring import Calibrated


def grid_answer(
    decoding: Decoding, odds: Tensor, encoding: Encoding, scorer: Calibrated
) -> dict[str, Any]:
    """The one box that the decoder regressed."""
    return _answer(decoding.stage_boxes, scorer.probability(odds), decoding.attentions)


def candidate_answer(
    choices: Choices, odds: tuple[Tensor, Tensor], candidates: Candidates, scorer: Calibrated
) -> dict[str, Any]:
    """The candidate that each stage chose, and all of the last stage's as instances."""
    return _chosen(choices, scorer.probability(odds[1]), candidates)


def class_answer(
    choices: Choices, odds: tuple[Tensor, Tensor], candidates: Candidates, scorer: Calibrated
) -> dict[str, Any]:
    """A phrase about a taught class gets the class head's boxes, and a bare name also its scores.

    A longer phrase's choice is weighed by those scores, or "left" could win over the noun.
    """
    scores, is_name = candidates.class_scores, candidates.is_class_name
    assert scores is not None and is_name is not None
    is_taught = scores >= 0
    prior = torch.where(is_taught, scores.clamp(min=TINY), 1.0).log()
    logits, boxes = candidates.logits[:, None], candidates.boxes_cxcywh[:, None]
    choices = choices._replace(
        logits=torch.where(is_name[:, None], logits, choices.logits + prior[:, None]),
        boxes_cxcywh=torch.where(is_taught[:, None, :, None], boxes, choices.boxes_cxcywh),
    )
    scores = torch.where(is_name, scores, scorer.probability(odds[1]))
    return _chosen(choices, scores, candidates)


def _chosen(choices: Choices, scores: Tensor, candidates: Candidates) -> dict[str, Any]:
    chosen = choices.logits.argmax(-1)
    boxes = choices.boxes_cxcywh.gather(2, chosen[..., None, None].expand(-1, -1, 1, 4))
    return {
        **_answer(boxes[:, :, 0], scores.gather(1, chosen[:, -1:])[:, 0], choices.attentions),
        "candidate_boxes": choices.boxes_cxcywh[:, -1],
        "candidate_scores": scores,
        "candidate_tokens": candidates.tokens,
    }


def _answer(stage_boxes: Tensor, scores: Tensor, attentions: Tensor) -> dict[str, Any]:
    return {
        "pred_boxes": stage_boxes[:, -1],
        "scores": scores,
        "stage_boxes": stage_boxes,
        "attentions": attentions[:, :, :, None].unbind(1),
    }
