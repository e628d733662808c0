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

# A minimum precision must not be met by a few alerts that are correct by chance.
MIN_ALERTS = 10
RARITY_POWERS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class ChosenRule:
    """Holds a rule, and by how much it violates the constraints on the rows it was chosen on."""

    rule: Rule
    shortfall: float = 0.0


def choose_rule(policy: Policy, outcomes: Outcomes, probability: Floats) -> ChosenRule:
    """Returns the best rule for the policy's threshold metric that meets its constraints.

    If no threshold meets them on these rows, it is the best of those that violate them least.
    """
    if outcomes.classes > 2:
        return ChosenRule(multiclass_rule(policy, outcomes, probability))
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
        # The nearer to the Bayes threshold, the better.
        value = -np.abs(np.arange(float(len(curve.tp))) - curve.index_of(bayes.threshold))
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
    """Returns the rule of least expected cost if the policy asks for it. It needs no data."""
    by_expected_cost = policy.threshold_metric == "cost" and not policy.empirical_costs
    if by_expected_cost and isinstance(policy.costs, Costs):
        return ThresholdRule(bayes_threshold(policy.costs), policy.row_costs)
    return None


def total_shortfall(constraints: list[Constraint], curve: ThresholdCurve, positives: int) -> Floats:
    """Returns the sum of the constraints' violations, at every threshold."""
    total = np.zeros(len(curve.tp))
    for constraint in constraints:
        reached = getattr(curve, constraint.metric)
        if constraint.metric == "precision":
            reached = reached * (curve.rows_flagged >= min(MIN_ALERTS, positives / 2))
        total += constraint.shortfall(reached)
    return total


def threshold_scores(policy: Policy, outcomes: Outcomes, curve: ThresholdCurve) -> Floats:
    """Returns the policy's threshold metric at every threshold, as a score to maximise."""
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


def multiclass_rule(policy: Policy, outcomes: Outcomes, probability: Floats) -> MinimumCostRule:
    """Returns the decision rule for more than two classes.

    Without costs, each class is weighted by its inverse frequency, raised to the power that gives
    the best macro-averaged score.
    """
    if policy.threshold_metric == "cost" and isinstance(policy.costs, CostMatrix):
        return MinimumCostRule(policy.costs)
    rarity = 1 / np.maximum(outcomes.shares, 1 / len(outcomes))

    def macro_score(power: float) -> float:
        cells = confusion(outcomes, (probability * rarity**power).argmax(axis=1), outcomes.weight)
        correct, true, predicted = np.diag(cells), cells.sum(axis=1), cells.sum(axis=0)
        if policy.threshold_metric == "balanced_accuracy":
            return float(safe_divide(correct, true).sum())
        squared = policy.beta**2 if policy.threshold_metric == "f_beta" else 1.0
        return float(safe_divide(correct, squared * true + predicted).sum())

    class_weight = rarity ** max(RARITY_POWERS, key=macro_score)
    return MinimumCostRule(CostMatrix(class_weight[:, None] * (1 - np.eye(outcomes.classes))))


def confusion(outcomes: Outcomes, decision: Ints, weight: Floats) -> Floats:
    """Returns the weighted confusion matrix, with a row for each true class."""
    classes = outcomes.classes
    return np.bincount(outcomes.y * classes + decision, weight, classes**2).reshape(classes, -1)


def ranked_decision(policy: Policy, outcomes: Outcomes, probability: Floats) -> Ints | None:
    """Returns 1 for the top-ranked rows that fit in each period's capacity, else 0.

    When deciding by cost, rows that are expected to lose money are left out. Without a capacity or
    times, the result is None.
    """
    if policy.capacity is None or outcomes.time is None:
        return None
    if policy.threshold_metric != "cost" or not isinstance(policy.costs, Costs):
        return policy.capacity.top_per_period(probability, outcomes.time)
    gain = policy.costs.priority(probability, outcomes.amounts)
    return policy.capacity.top_per_period(gain, outcomes.time) * (gain > 0)
