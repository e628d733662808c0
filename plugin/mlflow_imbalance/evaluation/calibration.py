"""How far probabilities can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import fit_logistic, summarise
from mlflow_imbalance.evaluation.intervals import wilson
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import log_odds

BINS = 10
LEAST_LOG_ODDS_RANGE = 0.01

BINS_OF_CASES = 6


@dataclass(frozen=True)
class Reliability:
    """Bins of rows, by probability: mean probability, share of positives, weight and rows."""

    predicted: Floats
    observed: Floats
    weight: Floats
    rows: Ints


def reliability(
    probability: Floats, y: Ints, weight: Floats, bins: int = BINS, equal: Floats | None = None
) -> Reliability:
    """Bins hold equal weight, or equal sums of `equal`. Equal probabilities share a bin."""
    order = np.argsort(probability)
    filled = np.cumsum((weight if equal is None else equal)[order])
    last = np.searchsorted(filled, filled[-1] * (np.arange(1, bins) / bins - 1e-12))
    of_row = np.searchsorted(probability[order[last]], probability, side="left")
    mass, rows = np.bincount(of_row, weight), np.bincount(of_row)
    used = mass > 0
    predicted, observed = (np.bincount(of_row, weight * each)[used] for each in (probability, y))
    return Reliability(predicted / mass[used], observed / mass[used], mass[used], rows[used])


def as_two_classes(probability: Floats, y: Ints) -> tuple[Floats, Ints]:
    """Of several classes: the likeliest one's probability, and whether it was right."""
    if probability.ndim == 1:
        return probability, y
    return probability.max(axis=1), (probability.argmax(axis=1) == y).astype(np.int64)


def is_constant(probability: Floats) -> bool:
    """Whether every row gets the same odds, but for a trace that only breaks ties."""
    return bool(np.ptp(log_odds(probability), axis=0).max() < LEAST_LOG_ODDS_RANGE)


def calibration_metrics(probability: Floats, y: Ints, weight: Floats) -> dict[str, float]:
    """For several classes, these describe the probability of the likeliest one."""
    probability, y = as_two_classes(probability, y)
    bins = reliability(probability, y, weight)
    share, prevalence = bins.weight / bins.weight.sum(), np.average(y, weights=weight)
    score, positive, mass = summarise(log_odds(probability), y, weight)
    slope, intercept = fit_logistic(score[:, None], positive, mass)
    parts = {
        "brier_reliability": share @ (bins.predicted - bins.observed) ** 2,
        "brier_resolution": share @ (bins.observed - prevalence) ** 2,
        "brier_uncertainty": prevalence * (1 - prevalence),
    }
    binned = parts["brier_reliability"] - parts["brier_resolution"] + parts["brier_uncertainty"]
    metrics = {
        "ece": share @ np.abs(bins.predicted - bins.observed),
        "calibration_slope": slope,
        "calibration_intercept": intercept,
        **parts,
        # Rare positives crowd into the top bin, so what the bins hide is not small.
        "brier_within_bins": np.average((probability - y) ** 2, weights=weight) - binned,
    }
    return {name: float(value) for name, value in metrics.items()}


def reliability_bands(
    probability: Floats, y: Ints, weight: Floats, by_cases: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """Predicted, observed, and Wilson's interval. Of several classes, the likeliest counts.

    Bins hold equally many rows, or with `by_cases` equally many expected positives.
    """
    probability, y = as_two_classes(probability, y)
    count, equal = (BINS_OF_CASES, weight * probability) if by_cases else (BINS, None)
    bins = reliability(probability, y, weight, count, equal)
    worth = weight.mean() ** 2 / (weight**2).mean()
    ends = [wilson(min(s, 1.0), n * worth) for s, n in zip(bins.observed, bins.rows, strict=True)]
    low, high = np.array(ends).T
    return bins.predicted, bins.observed, low, high
