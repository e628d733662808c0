"""The numbers behind a model's figures and its classification report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import unit_costs
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_curve import ThresholdCurve, safe_divide
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.calibration import reliability
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.multiclass import against_the_rest
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.rules import Costs

POINTS = 150
RELIABILITY_BINS = 8
THRESHOLDS = np.geomspace(1e-6, 1, 6 * 24 + 1)

STEPS = 100


@dataclass(frozen=True)
class Line:
    """`point` is the operating point. Its x is NaN where the rule has no place on that axis."""

    x: Floats
    y: Floats
    point: tuple[float, float]


@dataclass(frozen=True)
class ClassCurves:
    precision_recall: Line
    roc: Line
    reliability: Line
    cost: Line


@dataclass(frozen=True)
class Curves:
    """Curves of the positive class, or of each of several against the rest."""

    classes: Sequence[ClassCurves]
    confusion: Floats


def curves(
    outcomes: Outcomes, prediction: Prediction, policy: Policy, threshold: float | None
) -> Curves:
    weight = policy.weights(outcomes)
    cells = confusion(outcomes, prediction.decision, weight)
    if outcomes.classes == 2:
        costs = policy.costs_or_errors(2)
        return Curves([class_curves(outcomes, prediction, weight, costs, threshold)], cells)
    each = [
        class_curves(*against_the_rest(outcomes, prediction, k), weight, unit_costs(2), None)
        for k in range(outcomes.classes)
    ]
    return Curves(each, cells)


def class_curves(
    outcomes: Outcomes, prediction: Prediction, weight: Floats, costs: Any, threshold: float | None
) -> ClassCurves:
    y, probability = outcomes.y, prediction.probability
    curve = ThresholdCurve(prediction.scores, y, weight)
    grid = np.linspace(0, 1, POINTS)
    by_recall = np.unique(np.searchsorted(curve.recall, grid).clip(1, len(curve.levels)))
    by_either = np.union1d(by_recall, np.searchsorted(curve.fpr, grid).clip(0, len(curve.levels)))
    (tn, fp), (fn, tp) = confusion(outcomes, prediction.decision, weight)
    precision, recall, fpr = safe_divide(
        np.array([tp, tp, fp]), np.array([tp + fp, tp + fn, fp + tn])
    )
    # Bins of equally many rows would put all rare positives in the last one.
    bins = reliability(probability, y, weight, RELIABILITY_BINS, equal=weight * probability)
    place = np.nan if threshold is None else threshold
    paid = np.average(costs.incurred(y, prediction.decision, outcomes.amounts), weights=weight)
    return ClassCurves(
        Line(curve.recall[by_recall], curve.precision[by_recall], (recall, precision)),
        Line(curve.fpr[by_either], curve.recall[by_either], (fpr, recall)),
        Line(
            bins.predicted, bins.observed, (place, np.interp(place, bins.predicted, bins.observed))
        ),
        Line(THRESHOLDS, cost_at(THRESHOLDS, outcomes, probability, weight, costs), (place, paid)),
    )


def cost_at(
    thresholds: Floats, outcomes: Outcomes, probability: Floats, weight: Floats, costs: Costs
) -> Floats:
    """Cost per row of flagging by each of some rising thresholds."""
    y, amounts = outcomes.y, outcomes.amounts
    flagging_all = weight @ costs.incurred(y, np.ones_like(y), amounts)
    passed_from = np.searchsorted(thresholds, probability, side="right")
    forgone = np.bincount(passed_from, weight * costs.gain(y * 1.0, amounts), len(thresholds) + 1)
    return (flagging_all + np.cumsum(forgone)[:-1]) / weight.sum()


def classification_report(cells: Floats, labels: Sequence[Any]) -> dict[str, Any]:
    """As scikit-learn's, from the confusion matrix."""
    right, true, predicted = np.diag(cells), cells.sum(axis=1), cells.sum(axis=0)
    table = np.array(
        [
            safe_divide(right, predicted),
            safe_divide(right, true),
            safe_divide(2 * right, true + predicted),
        ]
    )

    def row(values: Floats, support: float) -> dict[str, float]:
        names = ("precision", "recall", "f1-score", "support")
        return dict(zip(names, map(float, (*values, support)), strict=True))

    averages = {
        "accuracy": float(right.sum() / true.sum()),
        "macro avg": row(table[:, true + predicted > 0].mean(axis=1), true.sum()),
        "weighted avg": row(table @ true / true.sum(), true.sum()),
    }
    names = [f"class {label}" if str(label) in averages else str(label) for label in labels]
    return {name: row(table[:, k], true[k]) for k, name in enumerate(names)} | averages


@dataclass(frozen=True)
class Tallies:
    """Weighted counts and the cost per row, for each of some rules."""

    tp: Floats
    fp: Floats
    cost: Floats
    positives: float
    negatives: float

    @property
    def rows(self) -> float:
        return self.positives + self.negatives

    @property
    def prevalence(self) -> float:
        return self.positives / self.rows

    @property
    def precision(self) -> Floats:
        return safe_divide(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return safe_divide(self.tp, self.positives)

    @property
    def fpr(self) -> Floats:
        return safe_divide(self.fp, self.negatives)

    @property
    def alert_rate(self) -> Floats:
        return (self.tp + self.fp) / self.rows

    @property
    def lift(self) -> Floats:
        return safe_divide(self.precision, self.prevalence)


@dataclass(frozen=True)
class Sweep:
    """`thresholds` rise from flagging all rows to flagging none. `own` is the model's rule."""

    thresholds: Floats
    at: Tallies
    own: Tallies

    def net_benefit(self) -> tuple[Floats, Floats, Floats]:
        """Vickers and Elkin's decision curve: thresholds, the model, and flagging every row."""
        inside = (self.thresholds > 0) & (self.thresholds < 1)
        thresholds, at = self.thresholds[inside], self.at
        odds = thresholds / (1 - thresholds)
        model, everyone = at.tp[inside] - odds * at.fp[inside], at.positives - odds * at.negatives
        return thresholds, model / at.rows, everyone / at.rows


def sweep(
    outcomes: Outcomes, prediction: Prediction, policy: Policy, k: int, marks: Sequence[float] = ()
) -> Sweep:
    """Class k against the rest. `marks` are thresholds that must be among those tried."""
    costs = policy.costs if isinstance(policy.costs, Costs) else unit_costs(2)
    assert isinstance(costs, Costs)
    weight = policy.weights(outcomes)
    outcomes, prediction = against_the_rest(outcomes, prediction, k)
    y, amounts = outcomes.y, outcomes.amounts
    curve = ThresholdCurve(prediction.probability, y, weight)
    thresholds = np.union1d(telling_thresholds(curve), marks)
    at = curve.index_of(thresholds)

    def cost_of(decision: np.ndarray) -> float:
        return float(np.average(costs.incurred(y, decision, amounts), weights=weight))

    saved = curve.accumulate(weight * costs.gain(y * 1.0, amounts))[at] / weight.sum()
    (tn, fp), (fn, tp) = confusion(outcomes, prediction.decision, weight)
    false_alerts = np.maximum(curve.flagged[at] - curve.tp[at], 0)
    own_cost = np.array([cost_of(prediction.decision)])
    return Sweep(
        thresholds,
        Tallies(curve.tp[at], false_alerts, cost_of(np.zeros_like(y)) - saved, tp + fn, tn + fp),
        Tallies(np.array([tp]), np.array([fp]), own_cost, tp + fn, tn + fp),
    )


def telling_thresholds(curve: ThresholdCurve) -> Floats:
    """Even steps in recall, in the share of rows flagged, and in its logarithm."""
    last, shares = len(curve.levels), np.linspace(0, 1, STEPS + 1)
    chosen = [
        np.searchsorted(curve.recall, shares),
        np.searchsorted(curve.alert_rate, shares[::2]),
        np.geomspace(1, last, STEPS).round().astype(np.int64),
        np.array([0, last]),
    ]
    return np.array(
        [curve.threshold(cut) for cut in np.unique(np.concatenate(chosen).clip(0, last)).tolist()]
    )
