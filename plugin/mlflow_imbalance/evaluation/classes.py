"""How each of several classes fares."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.one_class import against_the_rest, rarest_first
from mlflow_imbalance.evaluation.rates import Rate, tally_groups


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
