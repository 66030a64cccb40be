"""Of many names, run the head only on those that the detector's own scores leave a chance."""

from typing import Any

import numpy as np

from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import Prediction, is_crowded
from .backend import Backend, Features

ALWAYS = 32  # this many of a photo's likeliest phrases are never skipped
ROUNDING = 0.01  # of a score, in half precision


def choose_floor(fit: ResizeAndPad, num_phrases: int, threshold: float) -> float:
    """The score under which a name may be skipped, or 0 if none may.

    That saves time only in a long list, and no more above the model's own thresholds.
    """
    if not (fit.skip_margin and num_phrases > ALWAYS):
        return 0.0
    return min(threshold, fit.threshold or 1, fit.instance_threshold or 1)


def ground_likely(
    backend: Backend, features: Features, phrases: list[list[str]], threshold: float, **wanted: bool
) -> tuple[list[Prediction], Any]:
    """As `backend.ground`, but a name that cannot reach `threshold` may get only zeros."""
    fit = backend.resize_and_pad
    if not (floor := choose_floor(fit, max(map(len, phrases)), threshold)):
        return backend.ground(features, phrases, **wanted)
    kept = [_likely(fit, each, floor) for each in backend.estimate(features, phrases)]
    asked = [[own[row] for row in rows] for own, rows in zip(phrases, kept, strict=True)]
    found = zip(backend.ground(features, asked)[0], kept, map(len, phrases), strict=True)
    return [_spread(*each) for each in found], None


def _likely(fit: ResizeAndPad, estimate: Prediction, floor: float) -> np.ndarray:
    scores = estimate["candidate_scores"].max(-1)
    odds = floor / (1 - floor) / np.exp(fit.skip_margin or 0)
    is_kept = (scores >= odds / (1 + odds)) | (estimate["is_name"] < 0.5)
    is_kept &= (scores >= floor - ROUNDING) | (estimate["is_bound"] < 0.5)
    is_kept[np.argsort(-scores)[:ALWAYS]] = True
    return np.flatnonzero(is_kept | is_crowded(estimate, fit.instance_threshold or 0, ~is_kept))


def _spread(found: Prediction, rows: np.ndarray, count: int) -> Prediction:
    spread = {name: np.zeros((count, *own.shape[1:]), own.dtype) for name, own in found.items()}
    for name, own in found.items():
        spread[name][rows] = own
    return spread
