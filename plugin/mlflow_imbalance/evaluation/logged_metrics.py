"""Gathers the metrics that are logged for one model on one set of rows, and for its baseline."""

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
    """Returns the point estimate of every metric that is defined on these rows."""
    metrics = Metrics(outcomes, prediction, policy)
    values = metrics.values()
    values |= calibration_metrics(prediction.probability, outcomes.y, policy.weights(outcomes))
    baseline_cost = float(metrics.constant_costs.min())
    if policy.costs is not None and baseline_cost > 0:
        values["savings_share"] = values["savings"] / baseline_cost
    if policy.capacity is not None and outcomes.time is not None:
        values["overflow_share"] = policy.capacity.overflow_share(
            prediction.decision, outcomes.time
        )
    return finite_only(values)


def metrics_with_intervals(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    seed: int = 0,
    table_rows: int | None = None,
) -> dict[str, float]:
    """Returns every metric, with the ends of its 95% interval as `<name>_low` and `<name>_high`.

    `table_rows` is the size of the table that these rows are a stratified split of, if they are.
    """
    ends: dict[str, float] = {}
    for name, (low, high) in intervals(outcomes, prediction, policy, seed, table_rows).items():
        ends |= {f"{name}_low": low, f"{name}_high": high}
    return compute_metrics(outcomes, prediction, policy) | finite_only(ends)


def with_interval(name: str, value: float, low: float, high: float) -> dict[str, float]:
    """Returns a metric and the ends of its interval, under their logged names."""
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def finite_only(metrics: dict[str, float]) -> dict[str, float]:
    """Returns the metrics without those that are NaN or infinite."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def baseline_prediction(trained_on: Outcomes, evaluated: Outcomes, policy: Policy) -> Prediction:
    """Returns the baseline's prediction, which ignores the features.

    Every row's probability is the training prevalence, and the decision is the best one that does
    not depend on the row.
    """
    probability = np.tile(policy.shares(trained_on), (len(evaluated), 1))
    if evaluated.classes == 2:
        probability = probability[:, 1]
    decision = baseline_decision(evaluated, probability, policy)
    if policy.objective.function is None:
        return Prediction(probability, decision)
    # A user's function may break ties by row order, or fail on a constant.
    jitter = 1 - 1e-9 * np.random.default_rng(0).random(probability.shape)
    return Prediction(probability * jitter, decision, ranking=probability)


def baseline_decision(evaluated: Outcomes, probability: Floats, policy: Policy) -> Ints:
    """Returns the cheapest constant class, or as many random alerts as the constraints allow."""
    rows = len(evaluated)
    if evaluated.classes > 2 or policy.threshold_metric == "cost":
        costs = Metrics(evaluated, Prediction(probability, evaluated.y), policy).constant_costs
        return np.full(rows, costs.argmin())
    # Random alerts keep precision at the prevalence, so more is better for F1 and recall.
    rates = [1.0]
    for constraint in policy.constraints_on(evaluated):
        if not constraint.is_minimum:
            rates.append(constraint.bound)
        elif constraint.metric == "precision" and constraint.bound > probability[0]:
            rates.append(0.0)
    # Alerts spread evenly over each class give the metrics that random ones would on average.
    decision = np.empty(rows, dtype=np.int64)
    by_class = np.argsort(evaluated.y, kind="stable")
    decision[by_class] = np.diff(np.round(np.arange(rows + 1) * min(rates)))
    return decision


def baseline_metrics(trained_on: Outcomes, evaluated: Outcomes, policy: Policy) -> dict[str, float]:
    """Returns the metrics of the baseline, which ignores the features.

    Cost and accuracy are those of the constant prediction that is best for each of them.
    """
    baseline = baseline_prediction(trained_on, evaluated, policy)
    values = compute_metrics(evaluated, baseline, policy)
    values["cost"] = float(Metrics(evaluated, baseline, policy).constant_costs.min())
    values["accuracy"] = float(policy.shares(evaluated).max())
    values |= {name: 0.0 for name in ("savings", "savings_share") if name in values}
    return {name: value for name, value in values.items() if not name.startswith("calibration_")}


def rule_metrics(predictor: Predictor) -> dict[str, float]:
    """Returns the rule's threshold as a metric: on the probability, or on the expected gain."""
    threshold = probability_threshold(predictor.rule)
    if threshold is not None:
        return {"threshold": threshold}
    if isinstance(predictor.rule, ThresholdRule):
        return {"gain_threshold": predictor.rule.threshold}
    return {}
