"""All that is reported about one model on one set of rows."""

import math

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.calibration import calibration_metrics
from mlflow_imbalance.evaluation.intervals import intervals
from mlflow_imbalance.evaluation.metrics import Measures, Prediction


def scorecard(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> dict[str, float]:
    measures = Measures(outcomes, prediction, policy)
    card = measures.values()
    card |= calibration_metrics(prediction.probability, outcomes.y, policy.weights(outcomes))
    trivial_cost = float(measures.constant_costs.min())
    if policy.costs is not None and trivial_cost > 0:
        card["savings_share"] = card["savings"] / trivial_cost
    if policy.capacity is not None and outcomes.time is not None:
        card["overflow_share"] = policy.capacity.overflow_share(prediction.decision, outcomes.time)
    return defined(card)


def scorecard_with_intervals(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    seed: int = 0,
    table_rows: int | None = None,
) -> dict[str, float]:
    ends: dict[str, float] = {}
    for name, (low, high) in intervals(outcomes, prediction, policy, seed, table_rows).items():
        ends |= {f"{name}_low": low, f"{name}_high": high}
    return scorecard(outcomes, prediction, policy) | defined(ends)


def defined(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
