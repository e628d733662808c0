"""All that is reported about one model on one set of rows."""

import math

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.calibration import calibration_metrics
from mlflow_imbalance.evaluation.intervals import intervals
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import ThresholdRule, probability_threshold


def compute_metrics(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> dict[str, float]:
    measures = Metrics(outcomes, prediction, policy)
    metadata = measures.values()
    metadata |= calibration_metrics(prediction.probability, outcomes.y, policy.weights(outcomes))
    trivial_cost = float(measures.constant_costs.min())
    if policy.costs is not None and trivial_cost > 0:
        metadata["savings_share"] = metadata["savings"] / trivial_cost
    if policy.capacity is not None and outcomes.time is not None:
        metadata["overflow_share"] = policy.capacity.overflow_share(
            prediction.decision, outcomes.time
        )
    return defined(metadata)


def metrics_with_intervals(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    seed: int = 0,
    table_rows: int | None = None,
) -> dict[str, float]:
    ends: dict[str, float] = {}
    for name, (low, high) in intervals(outcomes, prediction, policy, seed, table_rows).items():
        ends |= {f"{name}_low": low, f"{name}_high": high}
    return compute_metrics(outcomes, prediction, policy) | defined(ends)


def defined(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def trivial_prediction(trained_on: Outcomes, evaluated: Outcomes, policy: Policy) -> Prediction:
    """The training share as every row's probability, and the best decision that ignores the row."""
    probability = np.tile(policy.shares(trained_on), (len(evaluated), 1))
    if evaluated.classes == 2:
        probability = probability[:, 1]
    decision = trivial_decision(evaluated, probability, policy)
    if policy.objective.function is None:
        return Prediction(probability, decision)
    # A user's function may break ties by row order, or fail on a constant.
    jitter = 1 - 1e-9 * np.random.default_rng(0).random(probability.shape)
    return Prediction(probability * jitter, decision, ranking=probability)


def trivial_decision(evaluated: Outcomes, probability: Floats, policy: Policy) -> Ints:
    rows = len(evaluated)
    if evaluated.classes > 2 or policy.threshold_metric == "cost":
        costs = Metrics(evaluated, Prediction(probability, evaluated.y), policy).constant_costs
        return np.full(rows, costs.argmin())
    # Blind flags leave precision at the prevalence, so F1 and recall want all that are allowed.
    rates = [
        1.0,
        *(constraint.bound for constraint in policy.constraints if not constraint.is_floor),
    ]
    floors = [
        constraint.bound for constraint in policy.constraints if constraint.metric == "precision"
    ]
    rates += [0.0 for floor in floors if floor > probability[0]]
    if policy.capacity is not None and evaluated.time is not None:
        rates.append(policy.capacity.alert_rate(evaluated.time))
    # Spread evenly over each class, they give what random flags would on average.
    decision = np.empty(rows, dtype=np.int64)
    decision[np.argsort(evaluated.y, kind="stable")] = np.diff(
        np.round(np.arange(rows + 1) * min(rates))
    )
    return decision


def baseline_metrics(trained_on: Outcomes, evaluated: Outcomes, policy: Policy) -> dict[str, float]:
    """Cost and accuracy are those of the constant answer that is best for each of them."""
    trivial = trivial_prediction(trained_on, evaluated, policy)
    metadata = compute_metrics(evaluated, trivial, policy)
    metadata["cost"] = float(Metrics(evaluated, trivial, policy).constant_costs.min())
    metadata["accuracy"] = float(policy.shares(evaluated).max())
    metadata |= {name: 0.0 for name in ("savings", "savings_share") if name in metadata}
    return {name: value for name, value in metadata.items() if not name.startswith("calibration_")}


def rule_metrics(predictor: Predictor) -> dict[str, float]:
    threshold = probability_threshold(predictor.rule)
    if threshold is not None:
        return {"threshold": threshold}
    return (
        {"gain_threshold": predictor.rule.threshold}
        if isinstance(predictor.rule, ThresholdRule)
        else {}
    )
