"""Applies fitted calibrators, which map raw scores to probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit, softmax

from .array_types import Floats
from .serialization import stored

CalibrationMap = Callable[[Floats], Floats]
TIE_BREAK = 1e-9
TINY = 1e-15


@stored("sigmoid")
class Sigmoid:
    """Applies Platt scaling to log-odds."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, score: Floats) -> Floats:
        return expit(self.slope * score + self.intercept)


@stored("beta")
class Beta:
    """Applies beta calibration (Kull et al.), with one slope for low scores and one for high."""

    low_slope: float
    high_slope: float
    intercept: float

    def __call__(self, score: Floats) -> Floats:
        low, high = beta_terms(score)
        return expit(self.low_slope * low + self.high_slope * high + self.intercept)


@stored("isotonic")
class Isotonic:
    """Interpolates between the points of an isotonic regression."""

    scores: Floats
    probabilities: Floats

    def __call__(self, score: Floats) -> Floats:
        return np.interp(score, self.scores, self.probabilities)


@stored("strictly_increasing")
class StrictlyIncreasing:
    """Adds a tiny increasing term to a calibrator, so that its flat parts create no ties."""

    inner: CalibrationMap

    def __call__(self, score: Floats) -> Floats:
        rising = 0.5 + 0.5 * score / (1 + np.abs(score))
        return (1 - TIE_BREAK) * self.inner(score) + TIE_BREAK * rising


@stored("temperature")
class Temperature:
    """Applies temperature scaling to the classes' logits, with a bias for each class."""

    slope: float
    biases: Floats

    def __call__(self, logits: Floats) -> Floats:
        return softmax(self.slope * logits + self.biases, axis=1)


@stored("one_vs_rest")
class OneVsRest:
    """Calibrates each class against the rest, then makes the probabilities sum to one."""

    maps: Sequence[CalibrationMap]

    def __call__(self, logits: Floats) -> Floats:
        scores = against_rest(logits)
        each = np.column_stack([fitted(scores[:, k]) for k, fitted in enumerate(self.maps)])
        return each / each.sum(axis=1, keepdims=True)


def beta_terms(score: Floats) -> tuple[Floats, Floats]:
    """Returns log(p) and -log(1 - p) for p = expit(score), without rounding p."""
    shared = np.log1p(np.exp(-np.abs(score)))
    return np.minimum(score, 0) - shared, np.maximum(score, 0) + shared


def log_odds(probability: Floats) -> Floats:
    """Turns probabilities into raw scores: log-odds, or log-probabilities if multiclass."""
    logs = np.log(np.maximum(probability, TINY))
    return logs if probability.ndim == 2 else logs - np.log(np.maximum(1 - probability, TINY))


def against_rest(logits: Floats) -> Floats:
    """Returns each class's log-odds against all the others."""
    return log_odds(softmax(logits, axis=1).ravel()).reshape(logits.shape)


def shift_prior(probability: Floats, shift: float) -> Floats:
    """Adds `shift` to the log-odds, which is what a change of prevalence does."""
    if shift == 0:
        return probability
    moved = probability * np.exp(shift)
    return moved / (moved + (1 - probability))
