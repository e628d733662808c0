"""Adds pseudo-counts to bootstrap resamples, for errors that the sample happens not to contain.

A bootstrap redraws only what it has seen: if all 50 positives were found, no resample has a false
negative. So each resample also gets a fraction of a misclassified row of each class. With half a
row each way, that is what Jeffreys' prior does for a proportion.
"""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import Resamples
from mlflow_imbalance.evaluation.metrics import Metrics

CANDIDATES = 200


def weight_ratio(outcomes: Outcomes, policy: Policy) -> float:
    """Returns the mean weight of a negative row divided by that of a positive row."""
    if outcomes.classes > 2 or outcomes.counts.min() == 0:
        return 1.0
    negative, positive = np.bincount(outcomes.y, policy.weights(outcomes)) / outcomes.counts
    return float(negative / positive)


def add_top_negative(metrics: Metrics, resamples: Resamples, count: float, seed: int) -> Metrics:
    """Returns the resampled metrics with `count` of a negative that has the highest score.

    Where each negative represents many, the positives above the highest one seem to have a
    precision of 1 only because the negatives among them were not sampled.
    """
    outcomes, prediction, policy = metrics.outcomes, metrics.prediction, metrics.policy
    drawn = np.random.default_rng([seed, 2]).gamma(count, size=(len(resamples.counts), 1))
    rows, negatives = np.arange(len(outcomes)), np.flatnonzero(outcomes.y == 0)
    typical = negatives[np.argsort(outcomes.weight[negatives])[len(negatives) // 2]]
    prediction = prediction.take(np.append(rows, prediction.scores.argmax()))
    outcomes = outcomes.take(np.append(rows, typical))
    return Metrics(outcomes, prediction, policy, resamples.with_rows(drawn))


def add_errors(metrics: Metrics, resamples: Resamples, count: float, seed: int) -> Metrics:
    """Returns the resampled metrics with synthetic errors, `count` rows per resample on average.

    Each has the label, weight and costs of a row of one class, and the prediction for a row of
    another.
    """
    outcomes, prediction, policy = metrics.outcomes, metrics.prediction, metrics.policy
    rng, present = np.random.default_rng([seed, 1]), np.flatnonzero(outcomes.counts)
    if count == 0 or len(present) < 2:
        return Metrics(outcomes, prediction, policy, resamples)
    repeats, per_class = len(resamples.counts), max(CANDIDATES // len(present), 1)
    label_rows, score_rows = [np.arange(len(outcomes))], [np.arange(len(outcomes))]
    counts = np.zeros((len(present), repeats, per_class))
    for label, drawn in zip(present, counts, strict=True):
        label_rows.append(rng.choice(np.flatnonzero(outcomes.y == label), per_class))
        score_rows.append(rng.choice(np.flatnonzero(outcomes.y != label), per_class))
        chosen = rng.integers(per_class, size=repeats)
        drawn[np.arange(repeats), chosen] = rng.gamma(count / len(present), size=repeats)
    outcomes = outcomes.take(np.concatenate(label_rows))
    prediction = prediction.take(np.concatenate(score_rows))
    return Metrics(outcomes, prediction, policy, resamples.with_rows(np.hstack(list(counts))))
