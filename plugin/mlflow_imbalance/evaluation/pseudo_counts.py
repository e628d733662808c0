"""Errors that the rows at hand happen not to show.

A bootstrap redraws only what it has seen: if all 50 positives were caught, no resample has a
miss. So each resample also gets a fraction of a row of each class that the model takes for
another class. With half a row each way, that is what Jeffreys' prior does for a proportion.
"""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import Resamples
from mlflow_imbalance.evaluation.metrics import Prediction

CANDIDATES = 200


def weight_ratio(outcomes: Outcomes, policy: Policy) -> float:
    """How many positive rows weigh as much as one negative row."""
    if outcomes.classes > 2 or outcomes.counts.min() == 0:
        return 1.0
    negative, positive = np.bincount(outcomes.y, policy.weights(outcomes)) / outcomes.counts
    return float(negative / positive)


def with_top_negative(
    outcomes: Outcomes, prediction: Prediction, resamples: Resamples, worth: float, seed: int
) -> tuple[Outcomes, Prediction, Resamples]:
    """Appends a negative that outranks every positive.

    Where each negative stands for many, the positives above the highest one seem to have a
    precision of 1 only because the negatives among them were not sampled.
    """
    repeats = len(resamples.counts)
    drawn = np.random.default_rng([seed, 2]).gamma(worth, size=(repeats, 1))
    rows, negatives = np.arange(len(outcomes)), np.flatnonzero(outcomes.y == 0)
    typical = negatives[np.argsort(outcomes.weight[negatives])[len(negatives) // 2]]
    looks = prediction.take(np.append(rows, prediction.scores.argmax()))
    return outcomes.take(np.append(rows, typical)), looks, resamples.with_rows(drawn)


def with_pseudo_counts(
    outcomes: Outcomes, prediction: Prediction, resamples: Resamples, worth: float, seed: int
) -> tuple[Outcomes, Prediction, Resamples]:
    """Appends rows with one class's label, weight and costs, and another's prediction.

    In a resample they are `worth` that many rows in all, on average.
    """
    random = np.random.default_rng([seed, 1])
    present = np.flatnonzero(outcomes.counts)
    if len(present) < 2:
        return outcomes, prediction, resamples
    repeats = len(resamples.counts)
    each = max(CANDIDATES // len(present), 1)
    truths, looks = [np.arange(len(outcomes))], [np.arange(len(outcomes))]
    counts = np.zeros((len(present), repeats, each))
    for label, drawn in zip(present, counts, strict=True):
        truths.append(random.choice(np.flatnonzero(outcomes.y == label), each))
        looks.append(random.choice(np.flatnonzero(outcomes.y != label), each))
        chosen = random.integers(each, size=repeats)
        drawn[np.arange(repeats), chosen] = random.gamma(worth / len(present), size=repeats)
    extended = resamples.with_rows(np.hstack(list(counts)))
    return outcomes.take(np.concatenate(truths)), prediction.take(np.concatenate(looks)), extended
