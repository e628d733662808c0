"""Chooses the decision rule that a policy asks for, from calibrated probabilities."""

from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_curve import ThresholdCurve, safe_divide
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.rules import CostMatrix, Costs, MinimumCostRule, Rule, ThresholdRule

# A precision floor is not met by one lucky alert.
FEWEST_ALERTS = 10
RARITY_POWERS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class ChosenRule:
    """`shortfall` is by how much the rule misses its limits on the rows that chose it."""

    rule: Rule
    shortfall: float = 0.0


def choose_rule(policy: Policy, outcomes: Outcomes, probability: Floats) -> ChosenRule:
    if outcomes.classes > 2:
        return ChosenRule(choose_among_classes(policy, outcomes, probability))
    constraints = list(policy.constraints)
    if policy.capacity is not None and outcomes.time is not None:
        constraints.append(Constraint("alert_rate", policy.capacity.alert_rate(outcomes.time)))
    bayes = bayes_rule(policy)
    if bayes is not None and not constraints:
        return ChosenRule(bayes)

    priority = ThresholdRule(0, policy.row_costs).priority(probability, outcomes.amounts)
    curve = ThresholdCurve(priority, outcomes.y, policy.weights(outcomes))
    if bayes is None:
        value = threshold_scores(policy, outcomes, curve)
    else:
        value = -np.abs(
            np.arange(len(curve.tp), dtype=np.float64) - curve.index_of(bayes.threshold)
        )
    shortfall = 0.0
    if constraints:
        shortfalls = total_shortfall(constraints, curve, int(outcomes.counts[1]))
        shortfall = float(shortfalls.min())
        value = np.where(shortfalls == shortfall, value, -np.inf)
    best = int(value.argmax())
    if bayes is not None and value[best] == 0:
        return ChosenRule(bayes, shortfall)
    return ChosenRule(ThresholdRule(curve.threshold(best), policy.row_costs), shortfall)


def bayes_rule(policy: Policy) -> ThresholdRule | None:
    """The cut of least expected cost, for a policy that aims at it. It needs no scores."""
    if (
        policy.threshold_metric == "cost"
        and isinstance(policy.costs, Costs)
        and not policy.empirical_costs
    ):
        return ThresholdRule(bayes_threshold(policy.costs), policy.row_costs)
    return None


def total_shortfall(constraints: list[Constraint], curve: ThresholdCurve, positives: int) -> Floats:
    total = np.zeros(len(curve.tp))
    for constraint in constraints:
        reached = getattr(curve, constraint.metric)
        if constraint.metric == "precision":
            reached = reached * (curve.rows_flagged >= min(FEWEST_ALERTS, positives / 2))
        total += constraint.shortfall(reached)
    return total


def threshold_scores(policy: Policy, outcomes: Outcomes, curve: ThresholdCurve) -> Floats:
    """How good each cut is for the policy's aim; higher is better."""
    if policy.threshold_metric == "cost":
        assert isinstance(policy.costs, Costs)
        saved = policy.costs.gain(outcomes.y.astype(np.float64), outcomes.amounts)
        return curve.accumulate(saved * policy.weights(outcomes))
    if policy.threshold_metric == "balanced_accuracy":
        return curve.recall - curve.fpr
    if policy.threshold_metric == "precision_at_k":
        return -np.abs(curve.alert_rate - (policy.top_share or 0))
    if policy.threshold_metric in ("precision", "recall"):
        return getattr(curve, policy.threshold_metric)
    return curve.f_beta(policy.beta if policy.threshold_metric == "f_beta" else 1.0)


def choose_among_classes(
    policy: Policy, outcomes: Outcomes, probability: Floats
) -> MinimumCostRule:
    """Without costs, rare classes are favoured by the power of their rarity that scores best."""
    if policy.threshold_metric == "cost" and isinstance(policy.costs, CostMatrix):
        return MinimumCostRule(policy.costs)
    rarity = 1 / np.maximum(outcomes.shares, 1 / len(outcomes))

    def macro_score(power: float) -> float:
        cells = confusion(outcomes, (probability * rarity**power).argmax(axis=1), outcomes.weight)
        right, true, predicted = np.diag(cells), cells.sum(axis=1), cells.sum(axis=0)
        if policy.threshold_metric == "balanced_accuracy":
            return float(safe_divide(right, true).sum())
        squared = policy.beta**2 if policy.threshold_metric == "f_beta" else 1.0
        return float(safe_divide(right, squared * true + predicted).sum())

    favour = rarity ** max(RARITY_POWERS, key=macro_score)
    return MinimumCostRule(CostMatrix(favour[:, None] * (1 - np.eye(outcomes.classes))))


def confusion(outcomes: Outcomes, decision: Ints, weight: Floats) -> Floats:
    classes = outcomes.classes
    return np.bincount(outcomes.y * classes + decision, weight, classes**2).reshape(classes, -1)


def ranked_decision(policy: Policy, outcomes: Outcomes, probability: Floats) -> Ints | None:
    """Whom reviewers would see if they ranked each whole period, and skipped losing alerts."""
    if policy.capacity is None or outcomes.time is None:
        return None
    if policy.threshold_metric != "cost" or not isinstance(policy.costs, Costs):
        return policy.capacity.top_of_each_period(probability, outcomes.time)
    gain = policy.costs.priority(probability, outcomes.amounts)
    return policy.capacity.top_of_each_period(gain, outcomes.time) * (gain > 0)
