"""Looks at several classes one at a time."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.rates import Rate, tally_groups


def against_the_rest(
    outcomes: Outcomes, prediction: Prediction, k: int
) -> tuple[Outcomes, Prediction]:
    """Class k as the positive of two. Two classes stay as they are."""
    if outcomes.classes == 2:
        return outcomes, prediction
    y, decision = ((each == k).astype(np.int64) for each in (outcomes.y, prediction.decision))
    return (
        Outcomes(y, 2, outcomes.weight, outcomes.group, outcomes.time),
        Prediction(prediction.probability[:, k], decision),
    )


def rarest_first(outcomes: Outcomes) -> list[int]:
    """The classes to show against the rest: the positive one, or all that have rows."""
    if outcomes.classes == 2:
        return [1]
    counts = outcomes.counts
    return [int(k) for k in np.argsort(counts, kind="stable") if counts[k]]


@dataclass(frozen=True)
class ClassResult:
    """`mistaken` is the weight of its rows taken for `mistaken_for`, its commonest error."""

    k: int
    rows: int
    recall: Rate
    precision: Rate
    mistaken_for: int
    mistaken: float


def class_results(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> list[ClassResult]:
    """The rarest class first."""
    weight, everyone = policy.weights(outcomes), np.zeros(len(outcomes), dtype=np.int64)
    errors = confusion(outcomes, prediction.decision, weight) * (1 - np.eye(outcomes.classes))
    results = []
    for k in rarest_first(outcomes):
        (whole,) = tally_groups(everyone, [""], *against_the_rest(outcomes, prediction, k), weight)
        rates = whole.rates["recall"], whole.rates["precision"]
        worst = int(errors[k].argmax()), float(errors[k].max())
        results.append(ClassResult(k, int(outcomes.counts[k]), *rates, *worst))
    return results
