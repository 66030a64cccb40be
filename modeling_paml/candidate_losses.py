"""The objective for phrases with any number of targets. Each loss gives one number a phrase."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .boxes import TINY, iou_and_giou, to_xyxy
from .candidate_decoder import Choices
from .candidate_encoder import Candidates
from .configuration_paml import CandidateConfig

HIT, NEAR = 0.5, 0.4  # IoUs: a right box, and one that is worth correcting
TEACHER_BOX_SHARE, ABSENT_CHOICE_SHARE, INSTANCE_SHARE = 0.3, 0.3, 0.5


def candidate_loss(
    choices: Choices,
    logits: list[Tensor],
    candidates: Candidates,
    labels: Tensor,
    config: CandidateConfig,
) -> Tensor:
    """The mean. labels: (phrases, targets, 4) padded with zeros, negative for a pseudo-label."""
    labels = (labels if labels.ndim == 3 else labels[:, None]).float()
    with torch.autocast(labels.device.type, enabled=False):
        labelled = target_loss(choices, logits, candidates, labels.clamp(min=0), config)
        pseudo_labelled = teacher_loss(choices, logits[0], candidates, config)
    return torch.where(labels[:, 0, 2] < 0, pseudo_labelled, labelled).mean()


def target_loss(
    choices: Choices,
    logits: list[Tensor],
    candidates: Candidates,
    targets: Tensor,
    config: CandidateConfig,
) -> Tensor:
    """Scores learn each target, and the choice any of them."""
    is_target = targets[..., 2] > 0
    pairs = to_xyxy(candidates.boxes_cxcywh)[:, :, None], to_xyxy(targets)[:, None]
    start, nearest = iou_and_giou(*pairs)[0].max(-1)  # each answers for the one it overlaps most
    truth = targets.gather(1, nearest[..., None].expand(-1, -1, 4))
    iou, _ = iou_and_giou(to_xyxy(choices.boxes_cxcywh[:, -1].detach()), to_xyxy(truth))
    scoring = sum(instance_loss(each, iou, nearest, is_target) for each in logits)

    weights = choices.logits[:, -1].detach().softmax(-1).add(0.02) * (start > NEAR)
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=TINY)
    fit = choice_loss(choices.logits, iou) + fit_loss(choices, truth, weights, config)
    if candidates.is_plain is not None:  # where nothing fits, the best guess is still the subject
        fit = fit + ABSENT_CHOICE_SHARE * _divergence(choices, candidates) * ~is_target.any(-1)
        if candidates.instance_logits is not None:  # only a plain phrase's targets are all of them
            counted = instance_loss(candidates.instance_logits[:, 1], start, nearest, is_target)
            scoring = scoring + INSTANCE_SHARE * counted * candidates.is_plain[:, 0]
    return fit + config.score_loss_weight * scoring


def _divergence(choices: Choices, candidates: Candidates) -> Tensor:
    teacher = candidates.teacher_choice.log_softmax(-1)[:, None]
    each = F.kl_div(choices.logits.log_softmax(-1), teacher, None, None, "none", True)
    return each.sum(-1).mean(-1)


def choice_loss(logits: Tensor, iou: Tensor) -> Tensor:
    """A softmax in which every right candidate counts, and the tighter ones more."""
    quality = ((iou - 0.45) / 0.4).clamp(0, 1)
    best = quality.amax(-1, keepdim=True)
    credit = (quality / best.clamp(min=TINY)).clamp(min=TINY).log()
    losses = -(logits.log_softmax(-1) + credit[:, None]).logsumexp(-1)
    return (losses * (best > 0)).mean(-1)


def fit_loss(
    choices: Choices, truth_cxcywh: Tensor, weights: Tensor, config: CandidateConfig
) -> Tensor:
    """Eq. 16 for each candidate, as a mean over the stages."""
    boxes, truth_cxcywh = choices.boxes_cxcywh, truth_cxcywh[:, None]
    l1 = (boxes - truth_cxcywh).abs().sum(-1)
    _, giou = iou_and_giou(to_xyxy(boxes), to_xyxy(truth_cxcywh))
    each = config.l1_loss_weight * l1 + config.giou_loss_weight * (1 - giou)
    return (each.mean(1) * weights).sum(-1)


def instance_loss(logits: Tensor, iou: Tensor, nearest: Tensor, is_target: Tensor) -> Tensor:
    """Cross-entropy, in which each target has one true candidate, as it has in average precision.

    A close duplicate of that one counts for little, since it will be suppressed.
    """
    is_hit = iou > HIT
    merit = torch.where(is_hit, logits.detach() + 6 * iou, -torch.inf)
    best = merit.new_full(is_target.shape, -torch.inf).scatter_reduce(1, nearest, merit, "amax")
    is_true = is_hit & (merit == best.gather(1, nearest))
    weights = torch.where(is_hit & ~is_true, (1 - iou).square(), 1.0)
    entropy = F.binary_cross_entropy_with_logits(logits, is_true.float(), weights, reduction="none")
    return entropy.sum(-1) / is_target.sum(-1).clamp(min=1).sqrt()


def teacher_loss(
    choices: Choices, logits: Tensor, candidates: Candidates, config: CandidateConfig
) -> Tensor:
    """Keep the detector's choice and its boxes, and a score that follows from its logits."""
    target, teacher = candidates.teacher_score, candidates.teacher_choice.softmax(-1)
    boxes = fit_loss(choices, candidates.boxes_cxcywh, teacher, config)
    entropy = F.binary_cross_entropy_with_logits(logits, target.sigmoid(), reduction="none")
    # Cross-entropy hardly tells low scores apart, and their order is what ranks wrong names.
    order = F.smooth_l1_loss(logits, target, reduction="none")
    scoring = entropy.sum(-1) + 2 * (order * teacher).sum(-1)
    if candidates.instance_logits is not None:
        drift = F.smooth_l1_loss(candidates.instance_logits[:, 0], target, reduction="none")
        scoring = scoring + 2 * INSTANCE_SHARE * (drift * teacher).sum(-1)
    fit = 2 * _divergence(choices, candidates) + TEACHER_BOX_SHARE * boxes
    return fit + config.score_loss_weight * scoring
