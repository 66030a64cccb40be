"""The objective for phrases with any number of targets. Each loss gives one number a phrase."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .boxes import TINY, iou_and_giou, to_xyxy
from .candidate_decoder import Choices
from .candidate_encoder import Candidates
from .configuration_paml import CandidateConfig

HIT, NEAR = 0.5, 0.4  # IoUs: a right box, and one that is worth correcting
TEACHER_BOX_SHARE, ABSENT_CHOICE_SHARE = 0.3, 0.3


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
    """Scores learn each target. The choice learns any of them, or for a plural all together."""
    is_target = targets[..., 2] > 0
    _, nearest, truth, iou = own = _match(choices, candidates, targets)
    scoring = sum(instance_loss(each, iou, nearest, is_target) for each in logits)

    if candidates.is_plural is not None:
        group = _enclose(targets, is_target)[:, None]
        own = _match(choices, candidates, group.where(candidates.is_plural[..., None], targets))
    start, _, truth, iou = own
    weights = choices.logits[:, -1].detach().softmax(-1).add(0.02) * (start > NEAR)
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=TINY)
    fit = choice_loss(choices.logits, iou) + fit_loss(choices, truth, weights, config)
    if candidates.is_plain is not None:  # where nothing fits, the best guess is still the subject
        fit = fit + ABSENT_CHOICE_SHARE * _divergence(choices, candidates) * ~is_target.any(-1)
    return fit + config.score_loss_weight * scoring


def _match(choices: Choices, candidates: Candidates, targets: Tensor) -> tuple[Tensor, ...]:
    """Each candidate answers for the target that it overlaps most. Return that overlap, the
    target's index and box, and the corrected box's overlap.
    """
    pairs = to_xyxy(candidates.boxes_cxcywh)[:, :, None], to_xyxy(targets)[:, None]
    start, nearest = iou_and_giou(*pairs)[0].max(-1)
    truth = targets.gather(1, nearest[..., None].expand(-1, -1, 4))
    iou, _ = iou_and_giou(to_xyxy(choices.boxes_cxcywh[:, -1].detach()), to_xyxy(truth))
    return start, nearest, truth, iou


def _enclose(targets: Tensor, is_target: Tensor) -> Tensor:
    corners = to_xyxy(targets.where(is_target[..., None], targets[:, :1]))
    low, high = corners[..., :2].amin(1), corners[..., 2:].amax(1)
    return torch.cat([(low + high) / 2, high - low], -1)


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
    fit = 2 * _divergence(choices, candidates) + TEACHER_BOX_SHARE * boxes
    return fit + config.score_loss_weight * scoring
