"""How the decisions would change if the costs were not as stated."""

from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.rules import CostMatrix, Costs, ThresholdRule, probability_threshold

OFF_BY = (0.1, 0.5, 1.0, 2.0, 10.0)
WITHOUT_COSTS = (1.0, 2.0, 10.0, 100.0)
NO_ALERTS = ThresholdRule(float(np.nextafter(1, 2)))


@dataclass(frozen=True)
class Scenario:
    """The rule of least expected cost, when a miss costs `factor` times as much.

    Attributes
    ----------
    changed : The share of rows that it decides otherwise than the model's own rule.
    cost, cost_unchanged : Per row, at those stakes: of this rule, and of the model's own.
    """

    factor: float
    threshold: float | None
    precision: float
    recall: float
    changed: float
    cost: float
    cost_unchanged: float


def scenarios(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> list[Scenario]:
    """Without costs, the factors count how many false alerts a miss is worth."""
    factors = WITHOUT_COSTS if policy.costs is None else OFF_BY
    return [scenario(outcomes, prediction, policy, factor) for factor in factors]


def scenario(outcomes: Outcomes, prediction: Prediction, policy: Policy, factor: float) -> Scenario:
    costs = scaled(policy.costs_or_errors(outcomes.classes), factor, int(outcomes.counts.argmax()))
    # An empirical cut, or one placed at a limit, would be judged on the very rows that chose it.
    policy = replace(
        policy,
        costs=costs,
        threshold_metric="cost",
        empirical_costs=False,
        constraints=(),
        capacity=None,
    )
    futile = isinstance(costs, Costs) and not costs.columns and costs.fn.factor <= costs.tp.factor
    rule = NO_ALERTS if futile else choose_rule(policy, outcomes, prediction.probability).rule
    decision = rule.decide(prediction.probability, outcomes.amounts)
    measures = Metrics(outcomes, replace(prediction, decision=decision), policy)
    return Scenario(
        factor,
        probability_threshold(rule),
        float(measures.precision[0]),
        float(measures.recall[0]),
        float(measures.sums.mean(decision != prediction.decision)[0]),
        float(measures.cost[0]),
        float(measures.cost_of(prediction.decision)[0]),
    )


def scaled(costs: Costs | CostMatrix, factor: float, commonest: int) -> Costs | CostMatrix:
    """Scales the cost of a miss, and the gain from a catch. A review costs what it did."""
    if isinstance(costs, CostMatrix):
        rare = np.arange(len(costs.cells)) != commonest
        return CostMatrix(costs.cells * np.where(rare, factor, 1.0)[:, None])
    fn = replace(costs.fn, factor=costs.fn.factor * factor)
    tp = replace(costs.tp, factor=costs.tp.factor * (factor if costs.tp.factor < 0 else 1))
    return replace(costs, fn=fn, tp=tp)
