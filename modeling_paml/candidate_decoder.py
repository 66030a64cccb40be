"""The decoder (sections 3.4 and 3.5) on candidates: it picks, corrects and scores all."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .boxes import apply_deltas, iou_and_giou, to_xyxy
from .candidate_encoder import Candidates
from .candidate_parts import PartSuppression
from .configuration_paml import CandidateConfig
from .layers import Calibrated, Correction, MultiStageDecoder

NUM_SCORE_FEATURES = 6


class Choices(NamedTuple):
    logits: Tensor  # of a softmax over the candidates, (phrases, stages, candidates)
    boxes_cxcywh: Tensor  # (phrases, stages, candidates, 4)
    attentions: Tensor  # (phrases, stages, heads, candidates)
    states: Tensor  # each candidate as the last stage sees it, (phrases, candidates, hidden)


class Instances(NamedTuple):
    boxes_cxcywh: Tensor  # (phrases, candidates, 4)
    scores: Tensor


class TeacherGate(nn.Module):
    """Goes from the detector's own logits to the teacher's in the first steps of training. Whatever
    is learnt on top of that can then stay near zero for an unfamiliar word.
    """

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__()
        self.gain = config.gains["teacher_gate"]
        self.share = nn.Parameter(torch.empty(()))

    def init_own_weights(self) -> None:
        init.zeros_(self.share)

    def forward(self, logits: Tensor, teacher: Tensor) -> Tensor:
        return torch.lerp(logits, teacher, (self.gain * self.share.float()).clamp(max=1))


class CandidateDecoder(MultiStageDecoder):
    def __init__(self, config: CandidateConfig) -> None:
        super().__init__(config)
        size, self.gains = config.hidden_size, config.gains
        self.key_projection = nn.Linear(2 * size, size)
        self.modulation = nn.Linear(size, 2 * size)
        self.head = Correction(size, 5)
        self.teacher_gate = TeacherGate(config)

    def forward(self, keys: Tensor, candidates: Candidates) -> Choices:
        """keys: f_q. Each stage looks most at what the one before it chose."""
        projected = self.key_projection(torch.cat([keys, candidates.image], -1))
        start = self.teacher_gate(candidates.logits, candidates.teacher_choice)
        start = start if candidates.priors is None else start + candidates.priors[..., 0]
        query, logits = self.first_query.expand(keys.shape[0], -1), start
        steps = []
        for stage in self.stages:
            prior = logits.detach()[:, None] / 2
            query, attention = stage(query, keys, candidates, None, prior)  # Eq. 11-14
            scale, shift = self.modulation(query)[:, None].chunk(2, -1)
            states = F.gelu(torch.addcmul(shift, 1 + scale, projected))
            deltas = self.head(states).float()  # Eq. 15
            logits = start + self.gains["logit"] * deltas[..., 0]
            boxes = apply_deltas(candidates.boxes_cxcywh, self.gains["box"] * deltas[..., 1:])
            steps.append((logits, boxes, attention))
        stacked = [torch.stack(each, 1) for each in zip(*steps, strict=True)]
        return Choices(stacked[0], stacked[1], stacked[2], states)


class CandidateScorer(Calibrated):
    """How likely each candidate's box is to be a target. It starts from the detector's logit."""

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__()
        size, self.learnt_share = config.hidden_size, config.learnt_score_share
        self.doubt_offset, self.doubt_weight = config.doubt_offset, config.doubt_weight
        self.state_projection = nn.Linear(size, size)
        self.feature_projection = nn.Linear(NUM_SCORE_FEATURES, size)
        self.output = Correction(size + NUM_SCORE_FEATURES, 1)
        self.teacher_gate = TeacherGate(config)
        self.parts = PartSuppression() if config.use_part_suppression else None

    def forward(self, choices: Choices, candidates: Candidates) -> tuple[list[Tensor], Instances]:
        """Return the logits of each step that trains, (phrases, candidates), and the instances."""
        logits, chosen = candidates.logits, choices.logits[:, -1].detach()
        columns = (
            candidates.teacher_score / 2 + 1,
            logits - logits.amax(-1, keepdim=True) + 2,
            logits - candidates.objectness + 4,
            (chosen - chosen.amax(-1, keepdim=True)).clamp(min=-8) / 2 + 2,
            4 * chosen.softmax(-1),
            candidates.boxes_cxcywh[..., 2:].log().mean(-1) + 1.5,
        )
        features = torch.stack(columns, -1).to(choices.states.dtype)
        hidden = F.gelu(self.state_projection(choices.states) + self.feature_projection(features))
        learnt = self.output(torch.cat([hidden, features], -1))[..., 0].float()
        start = self.teacher_gate(logits, candidates.teacher_score)
        start = start if candidates.priors is None else start + candidates.priors[..., 1]
        steps, kept = [start + learnt], start + self.learnt_share * learnt
        if candidates.is_name is not None:  # any other word counts in full, if the subject is there
            doubt = F.relu(-self.doubt_offset - candidates.teacher_score.amax(-1, keepdim=True))
            kept = torch.where(candidates.is_name, kept, steps[0] - self.doubt_weight * doubt)
        boxes = choices.boxes_cxcywh[:, -1]
        if self.parts is not None:
            steps.append(kept := self.parts(kept.detach(), boxes.detach()))
        return steps, Instances(boxes, self.probability(defer_to_teacher(kept, candidates)))


def defer_to_teacher(logits: Tensor, candidates: Candidates) -> Tensor:
    """The teacher judges better than the head whether an unfamiliar thing is there at all.

    So such a name's best score becomes the teacher's, and attributes can only lower it.
    """
    is_name, is_plain = candidates.is_name, candidates.is_plain
    if candidates.novelty is None or is_name is None or is_plain is None:
        return logits
    lead = logits.amax(-1, keepdim=True) - candidates.teacher_score.amax(-1, keepdim=True)
    lead = torch.where(is_name, lead, lead.relu() * is_plain)
    return logits - (lead + candidates.penalty) * candidates.novelty


def answer(
    box_cxcywh: Tensor, instances: Instances, is_plural: Tensor, member_ratio: float
) -> tuple[Tensor, Tensor]:
    """Each phrase's one box, with the best score of its duplicates, as every instance would show.

    A plural's box goes round its instances, down to `member_ratio` of the best one's score.
    """
    corners, scores = to_xyxy(instances.boxes_cxcywh), instances.scores
    is_duplicate = iou_and_giou(to_xyxy(box_cxcywh)[:, None], corners)[0] > 0.5
    is_member = (scores >= member_ratio * scores.amax(-1, keepdim=True))[..., None]
    low = corners[..., :2].where(is_member, 1.0).amin(1)
    high = corners[..., 2:].where(is_member, 0.0).amax(1)
    group = torch.cat([(low + high) / 2, high - low], -1)
    return group.where(is_plural, box_cxcywh), (scores * (is_duplicate | is_plural)).amax(-1)
