"""Errors that the rows at hand happen not to show.

A bootstrap redraws only what it has seen: if all 50 positives were caught, no resample has a
miss. So each resample also gets a fraction of a row of each class that the model takes for
another class. With half a row each way, that is what Jeffreys' prior does for a proportion.
"""

from dataclasses import replace

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.resamples import Resamples

CANDIDATES = 200


def with_surprises(
    outcomes: Outcomes, prediction: Prediction, resamples: Resamples, worth: float, seed: int
) -> tuple[Outcomes, Prediction, Resamples]:
    """Appends rows with one class's label, weight and costs, and another's prediction.

    In a resample they are `worth` that many rows in all, on average.
    """
    random = np.random.default_rng([seed, 1])
    present = np.flatnonzero(outcomes.counts)
    if len(present) < 2:
        return outcomes, prediction, resamples
    repeats, units = resamples.counts.shape
    each = max(CANDIDATES // len(present), 1)
    truths, looks = [np.arange(len(outcomes))], [np.arange(len(outcomes))]
    counts = np.zeros((len(present), repeats, each))
    for label, drawn in zip(present, counts, strict=True):
        truths.append(random.choice(np.flatnonzero(outcomes.y == label), each))
        looks.append(random.choice(np.flatnonzero(outcomes.y != label), each))
        chosen = random.integers(each, size=repeats)
        drawn[np.arange(repeats), chosen] = random.gamma(worth / len(present), size=repeats)
    extended = replace(
        resamples,
        unit_of_row=np.append(resamples.unit_of_row, units + np.arange(each * len(present))),
        counts=np.hstack([resamples.counts, *counts]),
    )
    return outcomes.take(np.concatenate(truths)), prediction.take(np.concatenate(looks)), extended
