"""Platt scaling: make a score of 0.7 mean that 7 such boxes in 10 are right."""

import numpy as np

IDENTITY = (1.0, 0.0)
PRIOR = 4.0  # pulls towards IDENTITY, which matters only when there are few rows
MIN_SCALE = 0.1  # calibration never turns the scores' order around
STEPS = 500


def fit_calibration(scores: np.ndarray, hits: np.ndarray) -> tuple[float, float]:
    """Return the scale and shift of the scores' log-odds that predict `hits` best."""
    scores = np.nan_to_num(scores).clip(1e-6, 1 - 1e-6)
    design = np.stack([np.log(scores / (1 - scores)), np.ones_like(scores)], 1)
    # Newton's method with a bound on the curvature in place of the curvature, so it cannot diverge.
    inverse = np.linalg.inv(design.T @ design / 4 + PRIOR * np.eye(2))
    fitted = np.array(IDENTITY)
    for _ in range(STEPS):
        predicted = (1 + np.tanh(design @ fitted / 2)) / 2
        fitted -= inverse @ (design.T @ (predicted - hits) + PRIOR * (fitted - IDENTITY))
    return max(MIN_SCALE, float(fitted[0])), float(fitted[1])
