"""Evaluates a multiclass model one class at a time."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.rates import Rate, group_rates


def against_the_rest(
    outcomes: Outcomes, prediction: Prediction, k: int
) -> tuple[Outcomes, Prediction]:
    """Returns the one-vs-rest problem for class `k`. A binary problem is returned unchanged."""
    if outcomes.classes == 2:
        return outcomes, prediction
    y, decision = ((each == k).astype(np.int64) for each in (outcomes.y, prediction.decision))
    return (
        Outcomes(y, 2, outcomes.weight, outcomes.group, outcomes.time),
        Prediction(prediction.probability[:, k], decision),
    )


def rarest_first(outcomes: Outcomes) -> list[int]:
    """Returns the classes that have rows, rarest first; for a binary target, the positive one."""
    if outcomes.classes == 2:
        return [1]
    counts = outcomes.counts
    return [int(k) for k in np.argsort(counts, kind="stable") if counts[k]]


@dataclass(frozen=True)
class ClassResult:
    """Holds the one-vs-rest results of class `k`.

    `mistaken_for` is the class that it is most often misclassified as, and `mistaken` is the weight
    of those rows.
    """

    k: int
    rows: int
    recall: Rate
    precision: Rate
    mistaken_for: int
    mistaken: float


def class_results(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> list[ClassResult]:
    """Returns each class's recall, precision and most common error, rarest class first."""
    weight, one_group = policy.weights(outcomes), np.zeros(len(outcomes), dtype=np.int64)
    errors = confusion(outcomes, prediction.decision, weight) * (1 - np.eye(outcomes.classes))
    results = []
    for k in rarest_first(outcomes):
        (whole,) = group_rates(one_group, [""], *against_the_rest(outcomes, prediction, k), weight)
        rates = whole.rates["recall"], whole.rates["precision"]
        worst = int(errors[k].argmax()), float(errors[k].max())
        results.append(ClassResult(k, int(outcomes.counts[k]), *rates, *worst))
    return results
