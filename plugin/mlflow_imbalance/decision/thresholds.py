"""Evaluates every possible threshold, and chooses the decision rule that a policy asks for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.rules import CostMatrix, Costs, MinimumCostRule, Rule, ThresholdRule

# A minimum precision must not be met by a few alerts that are correct by chance.
MIN_ALERTS = 10
RARITY_POWERS = np.linspace(0, 1, 11)


def safe_divide(part: Floats, whole: Floats | float) -> Floats:
    """Returns `part / whole`, with 0 wherever `whole` is 0."""
    return np.divide(part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole != 0)


@dataclass
class Counts:
    """Holds weighted counts of binary decisions, and computes the rates that follow from them.

    `tp` counts the true positives, and `alerts` all predicted positives. Each field is a number,
    or an array with an entry for each of several thresholds or classes.
    """

    tp: Floats
    alerts: Floats
    positives: Floats
    rows: Floats

    @staticmethod
    def by_class(cells: Floats) -> "Counts":
        """Returns each class's counts against the rest, from one or many confusion matrices."""
        correct, true = cells.diagonal(axis1=-2, axis2=-1), cells.sum(axis=-1)
        return Counts(correct, cells.sum(axis=-2), true, true.sum(axis=-1, keepdims=True))

    @property
    def fp(self) -> Floats:
        return self.alerts - self.tp

    @property
    def negatives(self) -> Floats:
        return self.rows - self.positives

    @cached_property
    def precision(self) -> Floats:
        return safe_divide(self.tp, self.alerts)

    @cached_property
    def recall(self) -> Floats:
        return safe_divide(self.tp, self.positives)

    @cached_property
    def fpr(self) -> Floats:
        return safe_divide(self.fp, self.negatives)

    @cached_property
    def alert_rate(self) -> Floats:
        return self.alerts / self.rows

    @property
    def lift(self) -> Floats:
        return safe_divide(self.precision, self.positives / self.rows)

    def f_beta(self, beta: float) -> Floats:
        return safe_divide((1 + beta**2) * self.tp, beta**2 * self.positives + self.alerts)


class ThresholdCurve(Counts):
    """Holds the counts as arrays, with one entry for each threshold.

    Index 0 predicts no positives, and index i predicts positive for the rows with the i highest
    distinct scores. `levels` holds those scores in descending order.
    """

    def __init__(self, priority: Floats, y: Ints, weight: Floats) -> None:
        self._order = np.argsort(priority)[::-1]
        ranked = priority[self._order]
        distinct = np.append(ranked[1:] != ranked[:-1], True)
        self._ends = slice(None) if distinct.all() else np.flatnonzero(distinct)
        self.levels = ranked[self._ends]
        if np.ptp(weight) == 0:
            self.alerts = np.append(0, np.arange(1.0, len(y) + 1)[self._ends]) * weight[0]
            self.tp = self.accumulate(y.astype(np.int8)) * weight[0]
        else:
            self.alerts, self.tp = self.accumulate(weight), self.accumulate(weight * y)
        self.positives, self.rows = self.tp[-1], self.alerts[-1]

    def accumulate(self, values: np.ndarray) -> Floats:
        """Returns the sum of `values` over the predicted positives, at every threshold."""
        return np.append(0, np.cumsum(values[self._order], dtype=np.float64)[self._ends])

    @cached_property
    def alert_count(self) -> Ints:
        """Returns the unweighted number of predicted positives, at every threshold."""
        return np.append(0, np.arange(1, len(self._order) + 1)[self._ends])

    def index_of(self, threshold: Floats | float) -> Ints:
        """Returns the index that predicts positive for the scores of at least `threshold`."""
        return len(self.levels) - np.searchsorted(self.levels[::-1], threshold, side="left")

    def threshold(self, index: int) -> float:
        """Returns the threshold at an index: halfway between the scores on either side of it."""
        if index == 0:
            return float(np.nextafter(self.levels[0], np.inf))
        if index == len(self.levels):
            return float(self.levels[-1])
        above, below = self.levels[index - 1], self.levels[index]
        return float(max((above + below) / 2, np.nextafter(below, np.inf)))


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
    constraints, bayes = policy.constraints_on(outcomes), bayes_rule(policy)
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
            reached = reached * (curve.alert_count >= min(MIN_ALERTS, positives / 2))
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
    return curve.f_beta({"f1": 1.0, "f_beta": policy.beta}[policy.threshold_metric])


def multiclass_rule(policy: Policy, outcomes: Outcomes, probability: Floats) -> MinimumCostRule:
    """Returns the decision rule for more than two classes.

    Without costs, each class is weighted by its inverse frequency, raised to the power that gives
    the best macro-averaged score.
    """
    if policy.threshold_metric == "cost" and isinstance(policy.costs, CostMatrix):
        return MinimumCostRule(policy.costs)
    rarity = 1 / np.maximum(outcomes.shares, 1 / len(outcomes))
    beta = policy.beta if policy.threshold_metric == "f_beta" else 1.0

    def macro_score(power: float) -> float:
        decision = (probability * rarity**power).argmax(axis=1)
        counts = Counts.by_class(confusion_matrix(outcomes, decision, outcomes.weight))
        if policy.threshold_metric == "balanced_accuracy":
            return float(counts.recall.sum())
        return float(counts.f_beta(beta).sum())

    class_weight = rarity ** max(RARITY_POWERS, key=macro_score)
    return MinimumCostRule(CostMatrix(class_weight[:, None] * (1 - np.eye(outcomes.classes))))


def confusion_matrix(outcomes: Outcomes, decision: Ints, weight: Floats) -> Floats:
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
