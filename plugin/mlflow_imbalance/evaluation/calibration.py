"""Measures calibration: how well predicted probabilities match observed rates."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import bin_scores, fit_logistic
from mlflow_imbalance.evaluation.intervals import wilson
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import log_odds

BINS, BINS_BY_POSITIVES = 10, 8
MIN_LOG_ODDS_RANGE = 0.01


@dataclass(frozen=True)
class Bins:
    """Holds each bin's mean probability, share of positives, total weight and number of rows."""

    predicted: Floats
    observed: Floats
    weight: Floats
    rows: Ints


def make_bins(probability: Floats, y: Ints, weight: Floats, bins: int, size: Floats) -> Bins:
    """Groups the rows by probability into bins with equal sums of `size`. Ties share a bin."""
    order = np.argsort(probability)
    filled = np.cumsum(size[order])
    last = np.searchsorted(filled, filled[-1] * (np.arange(1, bins) / bins - 1e-12))
    row_bin = np.searchsorted(probability[order[last]], probability, side="left")
    mass, rows = np.bincount(row_bin, weight), np.bincount(row_bin)
    used = mass > 0
    predicted, observed = (np.bincount(row_bin, weight * each)[used] for each in (probability, y))
    return Bins(predicted / mass[used], observed / mass[used], mass[used], rows[used])


def top_label(probability: Floats, y: Ints) -> tuple[Floats, Ints]:
    """Returns the most probable class's probability, and whether that class is the true one.

    Two classes are returned unchanged.
    """
    if probability.ndim == 1:
        return probability, y
    return probability.max(axis=1), (probability.argmax(axis=1) == y).astype(np.int64)


def is_constant(probability: Floats) -> bool:
    """Returns whether every row gets the same probability, apart from noise that breaks ties."""
    return bool(np.ptp(log_odds(probability), axis=0).max() < MIN_LOG_ODDS_RANGE)


def calibration_metrics(probability: Floats, y: Ints, weight: Floats) -> dict[str, float]:
    """Returns the calibration error, slope and intercept, and the terms of the Brier score.

    With more than two classes, they describe the probability of the most probable class.
    """
    probability, y = top_label(probability, y)
    bins = make_bins(probability, y, weight, BINS, weight)
    share, prevalence = bins.weight / bins.weight.sum(), np.average(y, weights=weight)
    score, positive, mass = bin_scores(log_odds(probability), y, weight)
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


def reliability_curve(
    probability: Floats, y: Ints, weight: Floats, by_positives: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """Returns each bin's mean probability, observed rate, and the ends of its Wilson interval.

    Bins hold equally many rows, as for the calibration error. That puts nearly all rare
    positives in the last bin, so with `by_positives` they hold equally many expected positives.
    With more than two classes, the curve is that of the most probable class.
    """
    probability, y = top_label(probability, y)
    count, size = (BINS_BY_POSITIVES, weight * probability) if by_positives else (BINS, weight)
    bins = make_bins(probability, y, weight, count, size)
    # Unequal weights make a row count for less than one (Kish's effective sample size).
    effective_rows = bins.rows * weight.mean() ** 2 / (weight**2).mean()
    low, high = np.transpose(list(map(wilson, bins.observed.clip(max=1), effective_rows)))
    return bins.predicted, bins.observed, low, high
