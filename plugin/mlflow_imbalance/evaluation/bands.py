"""Reliability bins with an interval for each."""

import numpy as np

from mlflow_imbalance.evaluation.calibration import BINS, as_two_classes, reliability
from mlflow_imbalance.evaluation.intervals import wilson
from mlflow_imbalance.model.arrays import Floats, Ints

BINS_OF_CASES = 6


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
