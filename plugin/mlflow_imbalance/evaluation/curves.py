"""Computes the numbers behind a model's charts, and its classification report."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import unit_costs
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import Counts, ThresholdCurve, confusion_matrix
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.rates import one_vs_rest
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.rules import Costs

STEPS = 100


class Curves:
    """Computes the curves of class `k` against the rest.

    Ranking curves order the rows by `prediction.scores`, as the logged average precision and
    ROC AUC do. Thresholds apply to the probability, which orders cross-validated rows a little
    differently. Without costs, or with more than two classes, every error costs 1.
    """

    def __init__(self, outcomes: Outcomes, prediction: Prediction, policy: Policy, k: int) -> None:
        costs = policy.costs if isinstance(policy.costs, Costs) else unit_costs(2)
        assert isinstance(costs, Costs)
        self.costs, self.weight = costs, policy.weights(outcomes)
        self.scores = prediction.scores if outcomes.classes == 2 else prediction.scores[:, k]
        self.outcomes, self.prediction = one_vs_rest(outcomes, prediction, k)

    @cached_property
    def operating_point(self) -> Counts:
        """Returns the counts of the model's own decisions."""
        (tn, fp), (fn, tp) = confusion_matrix(self.outcomes, self.prediction.decision, self.weight)
        return Counts(tp, tp + fp, tp + fn, tp + fn + tn + fp)

    @cached_property
    def own_cost(self) -> float:
        """Returns the cost per row of the model's own decisions."""
        return self._cost_of(self.prediction.decision)

    @cached_property
    def ranking(self) -> Counts:
        """Returns the counts at a few hundred points down the ranking, from no alerts to all."""
        curve = ThresholdCurve(self.scores, self.outcomes.y, self.weight)
        points = informative_points(curve)
        tp = curve.tp[points]
        return Counts(tp, np.maximum(curve.alerts[points], tp), curve.positives, curve.rows)

    def informative_thresholds(self) -> Floats:
        """Returns a few hundred rising thresholds, from alerts on every row to no alerts."""
        curve = ThresholdCurve(self.prediction.probability, self.outcomes.y, self.weight)
        return np.unique([curve.threshold(point) for point in informative_points(curve).tolist()])

    def counts_at(self, thresholds: Floats) -> Counts:
        """Returns the counts at each of some rising thresholds."""
        y, totals = self.outcomes.y, self.operating_point
        tp, fp = (self._sum_over_alerts(each, thresholds) for each in (y, 1 - y))
        return Counts(tp, tp + fp, totals.positives, totals.rows)

    def cost_at(self, thresholds: Floats) -> Floats:
        """Returns the cost per row at each of some rising thresholds."""
        gain = self.costs.gain(self.outcomes.y * 1.0, self.outcomes.amounts)
        return self._cost_of(0) - self._sum_over_alerts(gain, thresholds) / self.weight.sum()

    def net_benefit(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Returns Vickers and Elkin's decision curve of the model, and of alerts on every row.

        The thresholds must be below 1.
        """
        at, odds = self.counts_at(thresholds), thresholds / (1 - thresholds)
        return (at.tp - odds * at.fp) / at.rows, (at.positives - odds * at.negatives) / at.rows

    def _cost_of(self, decision: Any) -> float:
        """Returns the cost per row of a decision for each row, or of one for all of them."""
        costs = self.costs.incurred(self.outcomes.y, decision, self.outcomes.amounts)
        return float(np.average(costs, weights=self.weight))

    def _sum_over_alerts(self, values: Floats | Ints, thresholds: Floats) -> Floats:
        reached = np.searchsorted(thresholds, self.prediction.probability, side="right")
        sums = np.bincount(reached, self.weight * values, len(thresholds) + 1)
        return np.cumsum(sums[:0:-1])[::-1]


def informative_points(curve: ThresholdCurve) -> Ints:
    """Returns indices into the curve at even steps in recall, FPR and log(alerts)."""
    # The tolerance keeps a recall of exactly 15% from missing its step by a rounding error.
    last, shares = len(curve.levels), np.linspace(0, 1, STEPS + 1) - 1e-12
    points = [
        np.searchsorted(curve.recall, shares),
        np.searchsorted(curve.fpr, shares),
        np.geomspace(1, last, STEPS).round().astype(np.int64),
        np.array([0, last]),
    ]
    return np.unique(np.concatenate(points).clip(0, last))


def classification_report(cells: Floats, labels: Sequence[Any]) -> dict[str, Any]:
    """Returns scikit-learn's classification report as a dict, from a confusion matrix."""
    counts, true = Counts.by_class(cells), cells.sum(axis=1)
    table = np.array([counts.precision, counts.recall, counts.f_beta(1.0)])

    def row(values: Floats, support: float) -> dict[str, float]:
        names = ("precision", "recall", "f1-score", "support")
        return dict(zip(names, map(float, (*values, support)), strict=True))

    averages = {
        "accuracy": float(counts.tp.sum() / true.sum()),
        "macro avg": row(table[:, true + counts.alerts > 0].mean(axis=1), true.sum()),
        "weighted avg": row(table @ true / true.sum(), true.sum()),
    }
    names = [f"class {label}" if str(label) in averages else str(label) for label in labels]
    return {name: row(table[:, k], true[k]) for k, name in enumerate(names)} | averages
