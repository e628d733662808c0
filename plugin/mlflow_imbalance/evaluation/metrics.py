"""Computes every metric, either on the rows as they are or on many resamples at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import (
    Counts,
    ThresholdCurve,
    ranked_decision,
    safe_divide,
)
from mlflow_imbalance.evaluation.bootstrap import Resamples, WeightedSums
from mlflow_imbalance.model.array_types import Floats, Ints, Mask

# For resamples, scores are binned into this many levels, which moves AP by less than 0.0003.
RESAMPLED_LEVELS = 2000
EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Prediction:
    """Holds a model's probabilities and predicted classes for some rows.

    `ranking` holds raw scores, where they order the rows better than `probability` can.
    """

    probability: Floats
    decision: Ints
    ranking: Floats | None = None

    @property
    def scores(self) -> Floats:
        """Returns what ranking metrics use: the raw scores if any, else the probabilities."""
        return self.probability if self.ranking is None else self.ranking

    def take(self, rows: Ints | Mask) -> "Prediction":
        ranking = None if self.ranking is None else self.ranking[rows]
        return Prediction(self.probability[rows], self.decision[rows], ranking)

    def where(self, rows: Mask, other: "Prediction") -> "Prediction":
        """Returns this prediction for `rows`, and `other` for the rest."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        merged: list[Any] = [None if a is None else np.where(rows, a.T, b.T).T for a, b in pairs]
        return Prediction(*merged)


def rank_metrics(sums: WeightedSums, score: Floats, positive: Mask) -> tuple[Floats, Floats]:
    """Returns average precision and ROC AUC for each resample; NaN without both classes.

    Only the positives' scores need to be sorted.
    """
    levels = np.unique(score[positive])
    coarse = len(sums.counts) > 1 and len(levels) > RESAMPLED_LEVELS
    if coarse:
        levels = levels[np.linspace(0, len(levels), RESAMPLED_LEVELS, endpoint=False).astype(int)]
    reached = np.searchsorted(levels, score, side="right")
    tied = (reached > 0) & (coarse or score == np.append(np.nan, levels)[reached])
    # Going down the ranking: negatives above a level, negatives at it, positives at it.
    cell = 3 * (len(levels) - reached) + tied + positive
    weights = sums.by_cell(cell, 3 * len(levels) + 3)
    above, tied_with, hits = (weights[:, start::3] for start in range(3))
    tp, fp = hits.cumsum(axis=1), (above + tied_with).cumsum(axis=1)
    positives, negatives = tp[:, -1], fp[:, -1]
    with np.errstate(invalid="ignore", divide="ignore"):
        average_precision = (hits * safe_divide(tp, tp + fp)).sum(axis=1) / positives
        roc_auc = 1 - (hits * (fp - tied_with / 2)).sum(axis=1) / (positives * negatives)
    return average_precision, roc_auc


def macro_average(each: Floats, present: Mask) -> Floats:
    """Returns the mean over the classes that are present. `each` is (resamples, classes)."""
    return safe_divide(np.where(present, each, 0).sum(axis=1), present.sum(axis=1))


class Metrics:
    """Computes each metric on demand, as a property with one value for each resample.

    Without `resamples` there is one value, for the rows as they are. With more than two classes,
    ranking and decision metrics are macro averages.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        prediction: Prediction,
        policy: Policy,
        resamples: Resamples | None = None,
    ) -> None:
        self.outcomes, self.prediction, self.policy = outcomes, prediction, policy
        self.binary = outcomes.classes == 2
        resamples = resamples or Resamples.whole(len(outcomes))
        self.sums = WeightedSums(outcomes, resamples, policy.prevalence)

    def names(self) -> list[str]:
        """Returns the names of the metrics that apply to these rows and this policy."""
        policy = self.policy
        names = ["average_precision", "roc_auc", "log_loss", "brier", "precision", "recall", "f1"]
        names += ["balanced_accuracy", "accuracy", "cost"]
        names += ["fpr", "alert_rate"] if self.binary else []
        names += ["savings"] if policy.costs is not None else []
        names += ["precision_at_k"] if policy.top_share is not None else []
        if policy.capacity is not None and self.outcomes.time is not None:
            names += ["ranked_precision", "ranked_recall", "ranked_cost"]
            names += ["ranked_savings"] if policy.costs is not None else []
        return list(dict.fromkeys([*names, policy.objective.metric]))

    def __getitem__(self, name: str) -> Floats:
        return getattr(self, name)

    def values(self) -> dict[str, float]:
        """Returns every applicable metric by name, for the first or only resample."""
        return {name: float(self[name][0]) for name in self.names()}

    @property
    def score(self) -> Floats:
        """Returns the objective, signed so that higher is better."""
        return self.policy.objective.sign * self[self.policy.objective.metric]

    @cached_property
    def _ranking(self) -> tuple[Floats, Floats]:
        y, scores = self.outcomes.y, self.prediction.scores
        if self.binary:
            return rank_metrics(self.sums, scores, y == 1)
        each = np.array([rank_metrics(self.sums, s, y == k) for k, s in enumerate(scores.T)])
        precision, auc = (macro_average(part.T, ~np.isnan(part.T)) for part in each.swapaxes(0, 1))
        return precision, auc

    @property
    def average_precision(self) -> Floats:
        return self._ranking[0]

    @property
    def roc_auc(self) -> Floats:
        return self._ranking[1]

    @property
    def log_loss(self) -> Floats:
        return self.sums.mean(row_log_loss(self.prediction.probability, self.outcomes.y))

    @property
    def brier(self) -> Floats:
        y, probability = self.outcomes.y, self.prediction.probability
        if self.binary:
            return self.sums.mean((probability - y) ** 2)
        return self.sums.mean(((probability - np.eye(self.outcomes.classes)[y]) ** 2).sum(axis=1))

    @cached_property
    def confusion(self) -> Floats:
        """Returns the confusion matrices, with shape (resamples, true class, predicted class)."""
        classes = self.outcomes.classes
        cell = self.outcomes.y * classes + self.prediction.decision
        return self.sums.by_cell(cell, classes**2).reshape(-1, classes, classes)

    @cached_property
    def _by_class(self) -> Counts:
        return Counts.by_class(self.confusion)

    def _average(self, each: Floats) -> Floats:
        """Returns the positive class's value, or the macro average for more than two classes."""
        present = self._by_class.positives + self._by_class.alerts > 0
        return each[:, 1] if self.binary else macro_average(each, present)

    @property
    def precision(self) -> Floats:
        return self._average(self._by_class.precision)

    @property
    def recall(self) -> Floats:
        return self._average(self._by_class.recall)

    @property
    def f1(self) -> Floats:
        return self._average(self._by_class.f_beta(1.0))

    @property
    def f_beta(self) -> Floats:
        return self._average(self._by_class.f_beta(self.policy.beta))

    @property
    def balanced_accuracy(self) -> Floats:
        return macro_average(self._by_class.recall, self._by_class.positives > 0)

    @property
    def accuracy(self) -> Floats:
        return safe_divide(self._by_class.tp.sum(axis=1), self._by_class.positives.sum(axis=1))

    @property
    def fpr(self) -> Floats:
        return safe_divide(self.confusion[:, 0, 1], self.confusion[:, 0].sum(axis=1))

    @property
    def alert_rate(self) -> Floats:
        return self.sums.mean(self.prediction.decision)

    def cost_of(self, decision: Ints) -> Floats:
        """Returns the cost per row of other predictions for the same rows."""
        costs = self.policy.costs_or_unit_costs(self.outcomes.classes)
        return self.sums.mean(costs.incurred(self.outcomes.y, decision, self.outcomes.amounts))

    @property
    def cost(self) -> Floats:
        """Returns the cost per row. Without stated costs, every error costs 1."""
        return self.cost_of(self.prediction.decision)

    @cached_property
    def constant_costs(self) -> Floats:
        """Returns the cost per row of always predicting each class: (classes, resamples)."""
        rows = len(self.outcomes)
        return np.array([self.cost_of(np.full(rows, k)) for k in range(self.outcomes.classes)])

    @property
    def savings(self) -> Floats:
        """Returns the cost saved per row, against always predicting the cheapest class."""
        return self.constant_costs.min(axis=0) - self.cost

    @property
    def precision_at_k(self) -> Floats:
        """Returns the precision of the top rows. Ties count in part, so row order cannot matter."""
        scores = self.prediction.scores
        curve = ThresholdCurve(scores, self.outcomes.y, self.policy.weights(self.outcomes))
        share = self.policy.top_share or 0.0
        index = int(np.clip(np.searchsorted(curve.alert_rate, share), 1, len(curve.levels)))
        before, after = curve.alert_rate[index - 1 : index + 1]
        level = curve.levels[index - 1]
        inside = (scores > level) + (scores == level) * (share - before) / (after - before)
        return safe_divide(self.sums.total(inside * self.outcomes.y), self.sums.total(inside))

    @cached_property
    def _ranked(self) -> Ints:
        decision = ranked_decision(self.policy, self.outcomes, self.prediction.probability)
        return self.prediction.decision if decision is None else decision

    @property
    def ranked_precision(self) -> Floats:
        hits = self.sums.total(self._ranked * self.outcomes.y)
        return safe_divide(hits, self.sums.total(self._ranked))

    @property
    def ranked_recall(self) -> Floats:
        hits = self.sums.total(self._ranked * self.outcomes.y)
        return safe_divide(hits, self.sums.total(self.outcomes.y))

    @property
    def ranked_cost(self) -> Floats:
        return self.cost_of(self._ranked)

    @property
    def ranked_savings(self) -> Floats:
        return self.constant_costs.min(axis=0) - self.ranked_cost

    @cached_property
    def custom(self) -> Floats:
        """Returns the user's objective, which is passed `sample_weight` only for weighted rows."""
        function, y = self.policy.objective.function, self.outcomes.y
        assert function is not None
        weighted = self.outcomes.is_weighted or self.policy.prevalence is not None
        values = np.full(len(self.sums.counts), np.nan)
        for resample in range(len(values)):
            if weighted:
                weight = self.sums.row_weights(resample)
                rows = np.flatnonzero(weight)
                extra = {"sample_weight": weight[rows]}
            else:
                rows, extra = self.sums.drawn_rows(resample), {}
            if len(rows) and np.ptp(y[rows]) > 0:
                values[resample] = function(y[rows], self.prediction.probability[rows], **extra)
        return values


def row_log_loss(probability: Floats, y: Ints) -> Floats:
    """Returns the log loss of each row."""
    if probability.ndim == 1:
        given = np.where(y == 1, probability, 1 - probability)
    else:
        given = probability[np.arange(len(y)), y]
    return -np.log(np.clip(given, EPSILON, 1 - EPSILON))
