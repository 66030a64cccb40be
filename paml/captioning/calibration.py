"""Fit the detector's queries to labelled photos, by regressions on its tokens' keys.

By itself it is far too sure of a keyboard, hardly sees an airplane, takes any white patch for snow,
and cannot tell sitting from standing.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from modeling_paml.boxes import log_area
from modeling_paml.detector import Tokens
from modeling_paml.oscar_instances import OBJECT, Queries

from ..core.minimise import minimise

# A corrected logit stays on the detector's scale, on which the odds are even at EVEN.
SLOPE, EVEN = 1.5, -1.5
FAINTEST = -5.0  # a photo whose best logit is lower says nothing about the threshold
WEIGHT_DECAY, BIAS_DECAY, STEPS = 30.0, 0.1, 50
LEAST_PHOTOS = 10  # with the thing or the attribute
RARE_BIAS = -0.6  # for an object with no boxes, which would else beat many a corrected look-alike


class ThingFit:
    """For each of `things`, whether a photo has one, from its best token."""

    def __init__(self, queries: Queries, things: Collection[int], threshold: float) -> None:
        self.queries, self.things, self.threshold = queries, sorted(things), threshold
        is_own = queries.things == torch.tensor(self.things)[:, None]
        self.is_own, self.asked = is_own[:, is_own.any(0)], queries.queries[is_own.any(0)]
        self.rows: dict[int, list[tuple[Tensor, float, bool]]] = defaultdict(list)

    def add(self, photo: Tokens, present: Collection[int]) -> None:
        best, tokens = photo.logits(self.asked).max(0)
        best, places = best.where(self.is_own, -torch.inf).max(-1)
        for thing, logit, token in zip(self.things, best.tolist(), tokens[places], strict=True):
            if logit >= FAINTEST:
                self.rows[thing].append((photo.keys[token].half(), logit, thing in present))

    def apply(self) -> None:
        queries = self.queries
        for thing, rows in self.rows.items():
            keys, logits, labels = zip(*rows, strict=True)
            if sum(labels) >= LEAST_PHOTOS:
                own = queries.things == thing
                fitted = _correction(torch.stack(keys).float(), torch.tensor(logits), labels)
                queries.corrections[own], queries.biases[own] = fitted
                queries.thresholds[own] = self.threshold


class AttributeFit:
    """Which of one group's `attributes` is said of the most prominent of `things`."""

    def __init__(self, queries: Queries, attributes: list[int], things: list[int]) -> None:
        self.queries, self.attributes = queries, attributes
        self.asked = queries.queries[torch.isin(queries.things, torch.tensor(things))]
        self.rows: list[tuple[Tensor, Tensor]] = []

    def add(self, photo: Tokens, counts: Sequence[int]) -> None:
        """counts: how often each attribute of the lexicon is said."""
        if (own := torch.tensor(counts)[self.attributes]).any():
            prominence = photo.logits(self.asked).amax(-1) + log_area(photo.boxes_cxcywh) / 2
            self.rows.append((photo.keys[prominence.argmax()].clone(), own / own.sum()))

    def apply(self) -> None:
        if len(self.rows) < LEAST_PHOTOS * len(self.attributes):
            return
        keys, shares = map(torch.stack, zip(*self.rows, strict=True))
        start = self.queries.attribute_queries[self.attributes]

        def loss(change: Tensor) -> Tensor:
            fit = F.cross_entropy(SLOPE * keys @ (start + change).T, shares, reduction="sum")
            return fit + WEIGHT_DECAY * change.square().sum()

        change = minimise(loss, torch.zeros_like(start), STEPS)
        self.queries.attribute_queries[self.attributes] += change


def doubt_unfitted(queries: Queries) -> None:
    """Call it once, after the fits."""
    is_object, is_fitted = queries.kinds == OBJECT, queries.corrections.any(-1)
    if (is_object & is_fitted).any():
        queries.biases[is_object & ~is_fitted] += RARE_BIAS


def _correction(keys: Tensor, logits: Tensor, labels: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """The weights and the bias of a logistic regression that starts from the logits."""
    mean, targets = keys.mean(0), torch.tensor(labels).float()
    centred = keys - mean

    def loss(fitted: Tensor) -> Tensor:
        weights, bias = fitted[1:], fitted[0]
        odds = SLOPE * (logits + centred @ weights + bias - EVEN)
        fit = F.binary_cross_entropy_with_logits(odds, targets, reduction="sum")
        return fit + WEIGHT_DECAY * weights.square().sum() + BIAS_DECAY * bias.square()

    fitted = minimise(loss, torch.zeros(1 + len(mean)), STEPS)
    weights = fitted[1:].half().float()  # as the built-in model stores them
    return weights, fitted[0] - mean @ weights
