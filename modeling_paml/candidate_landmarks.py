"""How each candidate lies to a phrase's landmarks: "above the banjo", "with no hat"."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .boxes import GEOMETRY_SIZE, box_geometry
from .layers import Correction

OFFSET_SIZE, PAIR_SIZE, CHANNELS = 8, 16, 4
NUM_FEATURES = 3 * CHANNELS
FLOOR = -6.0  # the log of a probability that counts as none


class Landmarks(NamedTuple):
    """Each landmark's own best tokens, (phrases, landmarks, tokens, ...)."""

    boxes_cxcywh: Tensor
    logits: Tensor  # of being that landmark
    attribute_fit: Tensor  # the log-probability of having its attributes


class LandmarkAttention(nn.Module):
    """The words of a relation turn each pair of boxes into the chance that they lie so. It reads
    no features of the photo, and so what it learns holds for any two nouns.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        geometry = GEOMETRY_SIZE + OFFSET_SIZE
        self.pairs = nn.Sequential(nn.Linear(geometry, PAIR_SIZE), nn.GELU())
        self.text = nn.Sequential(nn.Linear(2 * size, size), nn.GELU())
        self.relation = nn.Linear(size, CHANNELS * (geometry + PAIR_SIZE + 2))
        self.gates = nn.Linear(size, 2 * NUM_FEATURES)
        self.output = nn.Linear(2 * NUM_FEATURES, size, bias=False)
        self.priors = Correction(size, 2 * NUM_FEATURES)

    def forward(
        self, boxes_cxcywh: Tensor, landmarks: Landmarks, text: Tensor, is_named: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what to add to each candidate's features, and to its two logits.

        text: each landmark's head beside its relation's words, (phrases, landmarks, 2 * size).
        is_named: 0 for a landmark that the phrase lacks, (phrases, landmarks).
        """
        text, own, others = self.text(text), boxes_cxcywh[:, None], landmarks.boxes_cxcywh
        geometry = torch.cat([box_geometry(own, others), _offsets(own, others)], -1).to(text.dtype)
        pairs = torch.cat([geometry, self.pairs(geometry)], -1)
        relation = self.relation(text).unflatten(-1, (-1, CHANNELS))
        weights, bias, shift = relation.split([pairs.shape[-1], 1, 1], 2)
        lies_so = F.logsigmoid((pairs.flatten(2, 3) @ weights / 2 + bias).float())
        lies_so = lies_so.unflatten(2, (boxes_cxcywh.shape[1], -1))

        # If the landmark is there, which token is it? Is it there at all? And is it not?
        logits, attributes = landmarks.logits[..., None], landmarks.attribute_fit[..., None]
        which = (logits + attributes).log_softmax(2)
        whether = F.logsigmoid(logits + shift.float()) + attributes
        chosen, present = ((lies_so + each[:, :, None]).logsumexp(3) for each in (which, whether))
        fit = torch.cat([chosen, present, -2 * present.exp()], -1)
        fit = ((F.softplus(fit - FLOOR) + FLOOR / 2) * is_named[..., None, None]).to(text.dtype)
        gated = self.gates(text)[:, :, None] * torch.cat([fit, fit.tanh()], -1)
        priors = fit @ self.priors(text).unflatten(-1, (-1, 2))
        return self.output(gated.sum(1)) / 4, priors.sum(1).float() / 2


def _offsets(own_cxcywh: Tensor, others_cxcywh: Tensor) -> Tensor:
    """The direction and the gap from one box to another, whatever their scale."""
    centre, size = own_cxcywh[..., None, :].chunk(2, -1)
    other_centre, other_size = others_cxcywh[..., None, :, :].chunk(2, -1)
    offset, reach = other_centre - centre, (size + other_size) / 2
    direction = offset / (offset.square().sum(-1, keepdim=True) + 1e-3).sqrt()
    apart, gap = offset.abs() / reach - 1, offset.abs() - reach
    return 2 * torch.cat([direction, (offset / size).tanh(), apart.tanh(), (8 * gap).tanh()], -1)
