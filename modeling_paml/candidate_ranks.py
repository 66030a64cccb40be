"""Each candidate's rank among the subject's instances: "left", "second from the right", "largest".

Attention tells what share of the rivals lies to the left, but not how many. So the instances are
found first, without the words, and then counted.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .boxes import log_area, mutual_overlaps, to_xyxy
from .candidate_parts import PartSuppression
from .layers import Correction

NUM_RANKS = 5
NUM_ORDERS = 8  # by x, y, the lower edge and the area, each from both ends
NUM_FEATURES = 2 * NUM_ORDERS + 6


class InstanceRanks(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.instances = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, size // 2), nn.GELU(), Correction(size // 2, 1)
        )
        self.parts = PartSuppression()
        self.counting = Correction(3, 1)
        self.text = nn.Sequential(nn.Linear(2 * size, size), nn.GELU())
        self.ranks = nn.Linear(size, NUM_RANKS)
        self.gates = nn.Linear(size, NUM_FEATURES)
        self.output = nn.Linear(NUM_FEATURES, size, bias=False)
        self.priors = Correction(size, 2 * NUM_FEATURES)

    def find_instances(self, image: Tensor, teacher_score: Tensor, boxes_cxcywh: Tensor) -> Tensor:
        """Logits before and after parts are suppressed, (phrases, 2, candidates)."""
        logits = teacher_score + self.instances(image)[..., 0].float()
        return torch.stack([logits, self.parts(logits, boxes_cxcywh)], 1)

    def forward(self, logits: Tensor, boxes_cxcywh: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """Return what to add to each candidate's features, and to its two logits.

        logits: of being an instance. text: the phrase and its choosing words, side by side.
        """
        # A rare name scores low everywhere, so an instance counts by its share of the best score.
        gap, chance = logits - logits.amax(-1, keepdim=True), F.logsigmoid(logits)
        share = (chance - chance.amax(-1, keepdim=True)).exp()
        strength = torch.stack([chance, gap], -1).clamp(min=-6) / 2 + 1
        learnt = self.counting(torch.cat([strength, share[..., None]], -1).to(text.dtype))
        weights = (10 * share - 4 + learnt[..., 0].float()).sigmoid()
        moments = torch.stack([weights, weights * (1 - weights)], -1)
        ahead, nested = count_instances(boxes_cxcywh, logits, moments)

        text = self.text(text)
        ranks = torch.arange(NUM_RANKS, device=logits.device)
        asked = (2 * self.ranks(text).float() - ranks / 2).softmax(-1)
        mean, variance = ahead.chunk(2, -1)
        fit = (_chance_of(ranks, mean, variance) * asked[:, None, None]).sum(-1)
        left, right = mean[:, :, 0], mean[:, :, NUM_ORDERS // 2]
        others = torch.cat([(left - right).abs(), left.minimum(right), nested[..., 0]], -1)
        counted = torch.cat([(fit + 0.005).log() + 2, 2 * fit, 1 - 2 * others.tanh()], -1)
        features = torch.cat([counted, strength], -1).to(text.dtype)
        priors = features @ self.priors(text).unflatten(-1, (-1, 2))
        return self.output(self.gates(text)[:, None] * features) / 2, priors.float()


def count_instances(boxes_cxcywh: Tensor, logits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """How many instances come before each box in each order, and how many lie in it and around it.

    weights: what each box adds to each sum, (phrases, boxes, sums). Duplicates add it once between
    them. Return (phrases, boxes, NUM_ORDERS, sums) and (phrases, boxes, 2, sums).
    """
    corners, sizes = to_xyxy(boxes_cxcywh), boxes_cxcywh[..., 2:]
    inside, around, iou = mutual_overlaps(boxes_cxcywh)
    is_same = _ramp(iou, 0.4, 0.6)
    lead = (3 * (logits[:, None] - logits[:, :, None])).clamp(max=8).exp()
    weights = weights / (is_same * lead).sum(-1, keepdim=True).clamp(min=1)

    nesting = torch.stack([_ramp(each, 0.75, 0.95) for each in (around, inside)], 2)
    is_other = (1 - is_same)[:, :, None]
    is_apart = is_other * (1 - nesting.amax(2, keepdim=True))
    places = *boxes_cxcywh[..., :2].unbind(-1), corners[..., 3], log_area(boxes_cxcywh)
    scales = *sizes.unbind(-1), sizes[..., 1], torch.ones_like(logits)
    place, scale = torch.stack(places, -1), torch.stack(scales, -1)
    steps = (place[..., None] - place.mT[:, None]) / (scale[..., None] + scale.mT[:, None] + 0.02)
    before = ((20 * steps).sigmoid() * is_apart) @ weights[:, None]
    ahead = torch.cat([before, is_apart @ weights[:, None] - before], 2)
    return ahead, (nesting * is_other) @ weights[:, None]


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def _chance_of(counts: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Each box is an instance or not, and a normal distribution stands in for their sum."""
    spread = variance.clamp(min=0) + 0.15
    return (-(counts - mean).square() / (2 * spread)).exp() * (0.15 / spread).sqrt()
