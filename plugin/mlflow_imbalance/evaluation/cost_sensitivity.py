"""Shows how the decisions would change if false negatives cost more or less than stated."""

from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.rules import CostMatrix, Costs, ThresholdRule, probability_threshold

COST_FACTORS = (0.1, 0.5, 1.0, 2.0, 10.0)
COST_RATIOS = (1.0, 2.0, 10.0, 100.0)
NO_ALERTS = ThresholdRule(float(np.nextafter(1, 2)))


@dataclass(frozen=True)
class Scenario:
    """Describes the rule of least expected cost if a false negative cost `factor` times as much.

    Attributes
    ----------
    changed : The share of rows whose prediction differs from that of the model's own rule.
    cost, cost_unchanged : The scaled cost per row of this rule, and of the model's own.
    """

    factor: float
    threshold: float | None
    precision: float
    recall: float
    changed: float
    cost: float
    cost_unchanged: float


def cost_scenarios(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> list[Scenario]:
    """Returns one scenario for each of a range of false-negative costs.

    Without stated costs, a factor is the cost of a false negative in false positives.
    """
    factors = COST_RATIOS if policy.costs is None else COST_FACTORS
    return [scenario(outcomes, prediction, policy, factor) for factor in factors]


def scenario(outcomes: Outcomes, prediction: Prediction, policy: Policy, factor: float) -> Scenario:
    majority = int(outcomes.counts.argmax())
    costs = scale_costs(policy.costs_or_unit_costs(outcomes.classes), factor, majority)
    # An empirical or constrained threshold would be evaluated on the rows that it was chosen on.
    policy = Policy(threshold_metric="cost", costs=costs, prevalence=policy.prevalence)
    futile = isinstance(costs, Costs) and not costs.columns and costs.fn.factor <= costs.tp.factor
    rule = NO_ALERTS if futile else choose_rule(policy, outcomes, prediction.probability).rule
    decision = rule.decide(prediction.probability, outcomes.amounts)
    metrics = Metrics(outcomes, replace(prediction, decision=decision), policy)
    return Scenario(
        factor,
        probability_threshold(rule),
        float(metrics.precision[0]),
        float(metrics.recall[0]),
        float(metrics.sums.mean(decision != prediction.decision)[0]),
        float(metrics.cost[0]),
        float(metrics.cost_of(prediction.decision)[0]),
    )


def scale_costs(costs: Costs | CostMatrix, factor: float, majority: int) -> Costs | CostMatrix:
    """Scales the cost of a false negative, and any gain from a true positive, by `factor`.

    A positive cost of a true positive is the cost of a review, and stays as it is. In a matrix, the
    row of every class but the majority is scaled.
    """
    if isinstance(costs, CostMatrix):
        rare = np.arange(len(costs.cells)) != majority
        return CostMatrix(costs.cells * np.where(rare, factor, 1.0)[:, None])
    fn = replace(costs.fn, factor=costs.fn.factor * factor)
    tp = replace(costs.tp, factor=costs.tp.factor * (factor if costs.tp.factor < 0 else 1))
    return replace(costs, fn=fn, tp=tp)
