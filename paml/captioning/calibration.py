"""Fit corrections to the detector's logits, so that one threshold means the same for each class.

By itself it is far too sure of a keyboard, and hardly sees an airplane. For each class with boxes,
a logistic regression on its best token's key learns whether a photo has one.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from modeling_paml.detector import Tokens
from modeling_paml.oscar_instances import FAMILIAR, OBJECT, PERSON, Queries

# A corrected logit stays on the detector's scale, on which the odds are even at EVEN.
SLOPE, EVEN = 1.5, -1.5
FAINTEST = -5.0  # a photo whose best logit is lower says nothing about the threshold
WEIGHT_DECAY, BIAS_DECAY = 15.0, 0.1
LEAST_PHOTOS = 10  # with the class
PERSON_THRESHOLD = -1.8  # with the captioner's own vote, a person is likelier than the fit says
RARE_BIAS = -0.6  # for an object with no boxes, which would else beat many a corrected look-alike


def calibrate(queries: Queries, photos: Iterable[tuple[Tokens, set[int]]], boxed: set[int]) -> None:
    """Change `queries`. photos: each one's tokens, and which of the `boxed` things it has."""
    rows = defaultdict(list)
    is_own = queries.things == torch.tensor(sorted(boxed))[:, None]
    is_asked = is_own.any(0)
    for photo, present in photos:
        best, tokens = photo.logits(queries.queries[is_asked]).max(0)
        best, places = best.where(is_own[:, is_asked], -torch.inf).max(-1)
        for thing, logit, token in zip(sorted(boxed), best.tolist(), tokens[places], strict=True):
            if logit >= FAINTEST:
                rows[thing].append((photo.keys[token].clone(), logit, thing in present))
    doubt_unfitted(queries)
    for thing, own in rows.items():
        keys, logits, labels = zip(*own, strict=True)
        # A familiar thing keeps its own bias, which suits the captioner's training photos.
        if sum(labels) >= LEAST_PHOTOS and (kind := queries.kinds[thing]) != FAMILIAR:
            weights, bias = _fit(torch.stack(keys), torch.tensor(logits), labels)
            is_thing = queries.things == thing
            queries.corrections[is_thing], queries.biases[is_thing] = weights.half().float(), bias
            queries.thresholds[is_thing] = PERSON_THRESHOLD if kind == PERSON else EVEN


def doubt_unfitted(queries: Queries) -> None:
    """Call it before any thing gets its fitted numbers."""
    queries.biases[queries.kinds == OBJECT] += RARE_BIAS


@torch.enable_grad()
def _fit(keys: Tensor, logits: Tensor, labels: Iterable[bool]) -> tuple[Tensor, float]:
    mean, targets = keys.mean(0), torch.tensor([*labels]).float()
    weights, bias = torch.zeros_like(mean, requires_grad=True), torch.zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        odds = SLOPE * (logits + (keys - mean) @ weights + bias - EVEN)
        total = F.binary_cross_entropy_with_logits(odds, targets, reduction="sum")
        total = total + WEIGHT_DECAY * weights.square().sum() + BIAS_DECAY * bias.square()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach(), (bias - mean @ weights).item()
