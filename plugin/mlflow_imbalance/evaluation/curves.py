"""The numbers behind a model's figures and its classification report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import unit_costs
from mlflow_imbalance.decision.cuts import Cuts, ratio
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.calibration import reliability
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.one_class import against_the_rest
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.rules import Costs

POINTS = 150
RELIABILITY_BINS = 8
THRESHOLDS = np.geomspace(1e-6, 1, 6 * 24 + 1)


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
    cuts = Cuts(prediction.scores, y, weight)
    grid = np.linspace(0, 1, POINTS)
    by_recall = np.unique(np.searchsorted(cuts.recall, grid).clip(1, len(cuts.levels)))
    by_either = np.union1d(by_recall, np.searchsorted(cuts.fpr, grid).clip(0, len(cuts.levels)))
    (tn, fp), (fn, tp) = confusion(outcomes, prediction.decision, weight)
    precision, recall, fpr = ratio(np.array([tp, tp, fp]), np.array([tp + fp, tp + fn, fp + tn]))
    # Bins of equally many rows would put all rare positives in the last one.
    bins = reliability(probability, y, weight, RELIABILITY_BINS, equal=weight * probability)
    place = np.nan if threshold is None else threshold
    paid = np.average(costs.incurred(y, prediction.decision, outcomes.amounts), weights=weight)
    return ClassCurves(
        Line(cuts.recall[by_recall], cuts.precision[by_recall], (recall, precision)),
        Line(cuts.fpr[by_either], cuts.recall[by_either], (fpr, recall)),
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
        [ratio(right, predicted), ratio(right, true), ratio(2 * right, true + predicted)]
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
