"""Platt scaling: make a score of 0.7 mean that 7 such boxes in 10 are right. And the threshold."""

from typing import Any

import numpy as np

IDENTITY = (1.0, 0.0)
PRIOR = 4.0  # pulls towards IDENTITY, which matters only when there are few rows
MIN_SCALE = 0.1  # calibration never turns the scores' order around
STEPS = 500
LEFT_OUT = 0.9  # the share of absent phrases that the threshold is to leave out
FEWEST_ABSENT = 20  # rows, to choose it on
FEWEST_HITS, HALF_TRUSTED = 5, 20  # boxes of a class, for a threshold of its own


def fit_calibration(scores: np.ndarray, hits: np.ndarray) -> tuple[float, float]:
    """Return the scale and shift of the scores' logits that predict `hits` best."""
    design = np.stack([_logits(scores), np.ones_like(scores)], 1)
    # Newton's method with a bound on the curvature in place of the curvature, so it cannot diverge.
    inverse = np.linalg.inv(design.T @ design / 4 + PRIOR * np.eye(2))
    fitted = np.array(IDENTITY)
    for _ in range(STEPS):
        predicted = (1 + np.tanh(design @ fitted / 2)) / 2
        fitted -= inverse @ (design.T @ (predicted - hits) + PRIOR * (fitted - IDENTITY))
    return max(MIN_SCALE, float(fitted[0])), float(fitted[1])


def calibrate(scores: np.ndarray, calibration: tuple[float, Any]) -> np.ndarray:
    scale, shift = calibration
    return (1 + np.tanh((scale * _logits(scores) + shift) / 2)) / 2


def best_threshold(scores: np.ndarray, hits: np.ndarray, targets: int) -> float:
    """The threshold with the best F1, in steps of 0.05. Of equals, the middle one."""
    thresholds = np.arange(1, 20) / 20
    kept = scores >= thresholds[:, None]
    f1 = 2 * (kept & hits).sum(1) / (kept.sum(1) + targets).clip(1)
    best = thresholds[f1 == f1.max()]
    return float(best[len(best) // 2])


def class_shifts(
    scores: np.ndarray, hits: np.ndarray, labels: np.ndarray, targets: np.ndarray, threshold: float
) -> np.ndarray:
    """What to add to each class's logits, so that its best threshold becomes `threshold`.

    A class with few `targets` stays near the threshold that is best for all.
    """
    own = [best_threshold(scores[labels == n], hits[labels == n], t) for n, t in enumerate(targets)]
    common, wanted = _logits(np.array([best_threshold(scores, hits, targets.sum()), threshold]))
    has_hits = np.bincount(labels, hits, len(targets)) >= FEWEST_HITS
    trust = has_hits * targets / (targets + HALF_TRUSTED)
    return np.asarray(wanted - common - trust * (_logits(np.array(own)) - common))


def presence_threshold(absent_scores: np.ndarray) -> float:
    """It goes by false alarms and not by misses, since a rare name scores lower than a common one
    where it is right, but no higher where it is wrong.
    """
    return float(np.ceil(100 * np.quantile(absent_scores, LEFT_OUT)).clip(1, 50) / 100)


def recalibrate(threshold: float, before: tuple[float, float], after: tuple[float, float]) -> float:
    """The threshold that keeps the same boxes under another calibration."""
    raw = calibrate(np.array(threshold), (1 / before[0], -before[1] / before[0]))
    return float(calibrate(raw, after))


def _logits(scores: np.ndarray) -> np.ndarray:
    scores = np.nan_to_num(scores).clip(1e-6, 1 - 1e-6)
    return np.log(scores / (1 - scores))
