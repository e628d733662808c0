"""Computes a model's rates for each group of rows or class, with their effective sample sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion_matrix
from mlflow_imbalance.evaluation.bootstrap import WeightedSums, bootstrap
from mlflow_imbalance.evaluation.intervals import Z, wilson
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints

FEW_ROWS = 20
RESAMPLES = 300
# Each rate's numerator and denominator, among the cells (tn, fp, fn, tp).
RATES = {
    "precision": ([3], [1, 3]),
    "recall": ([3], [2, 3]),
    "fpr": ([1], [0, 1]),
    "selection_rate": ([1, 3], [0, 1, 2, 3]),
    "observed": ([2, 3], [0, 1, 2, 3]),
}


@dataclass(frozen=True)
class Rate:
    """Holds a proportion, and in `rows` its effective sample size. It is NaN without rows."""

    value: float
    rows: float

    @property
    def few(self) -> bool:
        """Returns whether there are too few rows for the rate to be reliable."""
        return round(self.rows) < FEW_ROWS

    def interval(self, z: float = Z) -> tuple[float, float]:
        """Returns Wilson's interval at `z` standard errors."""
        return wilson(self.value, self.rows * (Z / z) ** 2) if self.rows else (np.nan, np.nan)


@dataclass(frozen=True)
class Group:
    """Holds one group's results: the weighted (tn, fp, fn, tp), rates and mean probability."""

    name: str
    rows: int
    cells: Floats
    rates: Mapping[str, Rate]
    predicted: float

    @property
    def small(self) -> bool:
        """Returns whether the group has few positives or few negatives."""
        return self.rates["recall"].few or self.rates["fpr"].few


def group_rates(
    codes: Ints, names: list[str], outcomes: Outcomes, prediction: Prediction, weight: Floats
) -> list[Group]:
    """Returns the results of each group. `codes` gives each row's index into `names`."""
    cell, size = 4 * codes + 2 * outcomes.y + prediction.decision, 4 * len(names)
    cells, squares = (np.bincount(cell, w, size).reshape(-1, 4) for w in (weight, weight**2))
    drawn = np.zeros((0, len(names), 4))
    if not outcomes.independent:
        sums = WeightedSums(outcomes, bootstrap(outcomes, RESAMPLES, seed=0), None)
        drawn = sums.by_cell(cell, size).reshape(RESAMPLES, -1, 4)
    predicted = np.bincount(codes, weight * prediction.probability) / cells.sum(axis=1)
    groups = []
    for g, (name, rows) in enumerate(zip(names, np.bincount(codes), strict=True)):
        rates = {rate: compute_rate(rate, cells[g], squares[g], drawn[:, g]) for rate in RATES}
        groups.append(Group(name, int(rows), cells[g], rates, float(predicted[g])))
    return groups


def compute_rate(name: str, cells: Floats, squares: Floats, drawn: Floats) -> Rate:
    """Returns one rate, from a group's confusion cells, squared weights and resampled cells.

    Unequal weights, and dependence within groups or periods, lower the effective sample size.
    """
    part, whole = RATES[name]
    if cells[whole].sum() == 0:
        return Rate(np.nan, 0.0)
    rows = cells[whole].sum() ** 2 / squares[whole].sum()
    drawn = drawn[drawn[:, whole].sum(axis=1) > 0]
    shares = drawn[:, part].sum(axis=1) / drawn[:, whole].sum(axis=1)
    if len(shares) and shares.var() > 0:
        rows = min(rows, shares.mean() * (1 - shares.mean()) / shares.var())
    return Rate(float(cells[part].sum() / cells[whole].sum()), float(rows))


def one_vs_rest(outcomes: Outcomes, prediction: Prediction, k: int) -> tuple[Outcomes, Prediction]:
    """Returns the one-vs-rest problem for class `k`. A binary problem is returned unchanged."""
    if outcomes.classes == 2:
        return outcomes, prediction
    y, decision = ((each == k).astype(np.int64) for each in (outcomes.y, prediction.decision))
    return (
        Outcomes(y, 2, outcomes.weight, outcomes.group, outcomes.time),
        Prediction(prediction.probability[:, k], decision),
    )


def rarest_first(outcomes: Outcomes) -> list[int]:
    """Returns the classes that have rows, rarest first; for a binary target, the positive one."""
    if outcomes.classes == 2:
        return [1]
    counts = outcomes.counts
    return [int(k) for k in np.argsort(counts, kind="stable") if counts[k]]


@dataclass(frozen=True)
class ClassResult:
    """Holds the one-vs-rest results of class `k`.

    `confused_with` is the class that it is most often misclassified as, and `confused_weight` is
    the weight of those rows.
    """

    k: int
    rows: int
    recall: Rate
    precision: Rate
    confused_with: int
    confused_weight: float


def class_results(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> list[ClassResult]:
    """Returns each class's recall, precision and most common error, rarest class first."""
    weight, one_group = policy.weights(outcomes), np.zeros(len(outcomes), dtype=np.int64)
    errors = confusion_matrix(outcomes, prediction.decision, weight)
    np.fill_diagonal(errors, 0)
    results = []
    for k in rarest_first(outcomes):
        (whole,) = group_rates(one_group, [""], *one_vs_rest(outcomes, prediction, k), weight)
        rates = whole.rates["recall"], whole.rates["precision"]
        worst = int(errors[k].argmax()), float(errors[k].max())
        results.append(ClassResult(k, int(outcomes.counts[k]), *rates, *worst))
    return results
