"""Every metric, for the rows as they are or for each of many resamples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_curve import ThresholdCurve, safe_divide
from mlflow_imbalance.decision.thresholds import ranked_decision
from mlflow_imbalance.evaluation.bootstrap import Resamples, WeightedSums
from mlflow_imbalance.model.array_types import Flags, Floats, Ints

# Resamples see a ranking this finely; the rounding moves AP by less than 0.0003.
RESAMPLED_LEVELS = 2000
EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Prediction:
    """`ranking` holds raw scores, where they rank the rows better than `probability` can."""

    probability: Floats
    decision: Ints
    ranking: Floats | None = None

    @property
    def scores(self) -> Floats:
        return self.probability if self.ranking is None else self.ranking

    def take(self, rows: Ints | Flags) -> "Prediction":
        ranking = None if self.ranking is None else self.ranking[rows]
        return Prediction(self.probability[rows], self.decision[rows], ranking)


def rank_metrics(sums: WeightedSums, score: Floats, positive: Flags) -> tuple[Floats, Floats]:
    """AP and ROC AUC; NaN without both classes. Only the positives' scores need sorting."""
    levels = np.unique(score[positive])
    coarse = len(sums.counts) > 1 and len(levels) > RESAMPLED_LEVELS
    if coarse:
        levels = levels[np.linspace(0, len(levels), RESAMPLED_LEVELS, endpoint=False).astype(int)]
    reached = np.searchsorted(levels, score, side="right")
    tied = (reached > 0) & (coarse or score == np.append(np.nan, levels)[reached])
    # Going down the ranking: negatives above a level, negatives at it, positives at it.
    cell = 3 * (len(levels) - reached) + tied + positive
    weights = sums.by_cell(cell, 3 * len(levels) + 3)
    above, level_with, found = (weights[:, start::3] for start in range(3))
    tp, fp = found.cumsum(axis=1), (above + level_with).cumsum(axis=1)
    positives, negatives = tp[:, -1], fp[:, -1]
    with np.errstate(invalid="ignore", divide="ignore"):
        average_precision = (found * safe_divide(tp, tp + fp)).sum(axis=1) / positives
        roc_auc = 1 - (found * (fp - level_with / 2)).sum(axis=1) / (positives * negatives)
    return average_precision, roc_auc


def macro(each: Floats, present: Flags) -> Floats:
    """The mean over the classes that are present; `each` is (resamples, classes)."""
    return safe_divide(np.where(present, each, 0).sum(axis=1), present.sum(axis=1))


class Metrics:
    """Each property is one metric, with a value for every resample.

    For several classes, ranking and decision metrics are macro averages.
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
        self.sums = WeightedSums(
            outcomes, resamples or Resamples.whole(len(outcomes)), policy.prevalence
        )

    def names(self) -> list[str]:
        policy = self.policy
        names = ["average_precision", "roc_auc", "log_loss", "brier", "precision", "recall", "f1"]
        names += ["balanced_accuracy", "accuracy", "cost"]
        names += ["fpr", "alert_rate"] * self.binary
        names += ["savings"] * (policy.costs is not None)
        names += ["precision_at_k"] * (policy.top_share is not None)
        if policy.capacity is not None and self.outcomes.time is not None:
            names += ["ranked_precision", "ranked_recall", "ranked_cost"]
            names += ["ranked_savings"] * (policy.costs is not None)
        return list(dict.fromkeys([*names, policy.objective.metric]))

    def __getitem__(self, name: str) -> Floats:
        return getattr(self, name)

    def values(self) -> dict[str, float]:
        return {name: float(self[name][0]) for name in self.names()}

    @property
    def score(self) -> Floats:
        """The objective, signed so that higher is better."""
        return self.policy.objective.sign * self[self.policy.objective.metric]

    @cached_property
    def _ranking(self) -> tuple[Floats, Floats]:
        y, scores = self.outcomes.y, self.prediction.scores
        if self.binary:
            return rank_metrics(self.sums, scores, y == 1)
        each = np.array([rank_metrics(self.sums, s, y == k) for k, s in enumerate(scores.T)])
        precision, auc = (macro(part.T, ~np.isnan(part.T)) for part in each.swapaxes(0, 1))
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
        """Shape (resamples, true class, predicted class)."""
        classes = self.outcomes.classes
        cell = self.outcomes.y * classes + self.prediction.decision
        return self.sums.by_cell(cell, classes**2).reshape(-1, classes, classes)

    @cached_property
    def margins(self) -> tuple[Floats, Floats, Floats]:
        """For each class: the weight that is right, that is true, and that is predicted."""
        cells = self.confusion
        return cells.diagonal(axis1=1, axis2=2), cells.sum(axis=2), cells.sum(axis=1)

    def _of_interest(self, each: Floats) -> Floats:
        _, true, predicted = self.margins
        return each[:, 1] if self.binary else macro(each, true + predicted > 0)

    @property
    def precision(self) -> Floats:
        right, _, predicted = self.margins
        return self._of_interest(safe_divide(right, predicted))

    @property
    def recall(self) -> Floats:
        right, true, _ = self.margins
        return self._of_interest(safe_divide(right, true))

    def _f(self, beta: float) -> Floats:
        right, true, predicted = self.margins
        return self._of_interest(safe_divide((1 + beta**2) * right, beta**2 * true + predicted))

    @property
    def f1(self) -> Floats:
        return self._f(1.0)

    @property
    def f_beta(self) -> Floats:
        return self._f(self.policy.beta)

    @property
    def balanced_accuracy(self) -> Floats:
        right, true, _ = self.margins
        return macro(safe_divide(right, true), true > 0)

    @property
    def accuracy(self) -> Floats:
        right, true, _ = self.margins
        return safe_divide(right.sum(axis=1), true.sum(axis=1))

    @property
    def fpr(self) -> Floats:
        return safe_divide(self.confusion[:, 0, 1], self.confusion[:, 0].sum(axis=1))

    @property
    def alert_rate(self) -> Floats:
        return self.sums.mean(self.prediction.decision)

    def cost_of(self, decision: Ints) -> Floats:
        costs = self.policy.costs_or_errors(self.outcomes.classes)
        return self.sums.mean(costs.incurred(self.outcomes.y, decision, self.outcomes.amounts))

    @property
    def cost(self) -> Floats:
        """Per row. Without costs, every error counts one."""
        return self.cost_of(self.prediction.decision)

    @cached_property
    def constant_costs(self) -> Floats:
        """Of always giving one answer: shape (classes, resamples)."""
        rows = len(self.outcomes)
        return np.array([self.cost_of(np.full(rows, k)) for k in range(self.outcomes.classes)])

    @property
    def savings(self) -> Floats:
        """Per row, against the cheapest rule that always gives the same answer."""
        return self.constant_costs.min(axis=0) - self.cost

    @property
    def precision_at_k(self) -> Floats:
        """Rows tied at the cut count in part, so that row order cannot matter."""
        scores = self.prediction.scores
        curve = ThresholdCurve(scores, self.outcomes.y, self.policy.weights(self.outcomes))
        share = self.policy.top_share or 0.0
        cut = int(np.clip(np.searchsorted(curve.alert_rate, share), 1, len(curve.levels)))
        before, after = curve.alert_rate[cut - 1 : cut + 1]
        level = curve.levels[cut - 1]
        inside = (scores > level) + (scores == level) * (share - before) / (after - before)
        return safe_divide(self.sums.total(inside * self.outcomes.y), self.sums.total(inside))

    @cached_property
    def _ranked(self) -> Ints:
        decision = ranked_decision(self.policy, self.outcomes, self.prediction.probability)
        return self.prediction.decision if decision is None else decision

    @property
    def ranked_precision(self) -> Floats:
        found = self.sums.total(self._ranked * self.outcomes.y)
        return safe_divide(found, self.sums.total(self._ranked))

    @property
    def ranked_recall(self) -> Floats:
        found = self.sums.total(self._ranked * self.outcomes.y)
        return safe_divide(found, self.sums.total(self.outcomes.y))

    @property
    def ranked_cost(self) -> Floats:
        return self.cost_of(self._ranked)

    @property
    def ranked_savings(self) -> Floats:
        return self.constant_costs.min(axis=0) - self.ranked_cost

    @cached_property
    def custom(self) -> Floats:
        """The user's function of (labels, probability), given `sample_weight` only if needed."""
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
    if probability.ndim == 1:
        given = np.where(y == 1, probability, 1 - probability)
    else:
        given = probability[np.arange(len(y)), y]
    return -np.log(np.clip(given, EPSILON, 1 - EPSILON))
