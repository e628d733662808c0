"""Computes metrics at every possible threshold, with one sort of the scores."""

from functools import cached_property

import numpy as np

from mlflow_imbalance.model.array_types import Floats, Ints


def safe_divide(part: Floats, whole: Floats | float) -> Floats:
    """Returns `part / whole`, with 0 wherever `whole` is 0."""
    return np.divide(part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole != 0)


class ThresholdCurve:
    """Holds binary classification metrics as arrays, with one entry for each threshold.

    Index 0 predicts no positives, and index i predicts positive for the rows with the i highest
    distinct scores. `levels` holds those scores in descending order. `flagged` is the weight of the
    predicted positives, and `tp` that of the true positives.
    """

    def __init__(self, priority: Floats, y: Ints, weight: Floats) -> None:
        self._order = np.argsort(priority)[::-1]
        ranked = priority[self._order]
        distinct = np.append(ranked[1:] != ranked[:-1], True)
        self._ends = slice(None) if distinct.all() else np.flatnonzero(distinct)
        self.levels = ranked[self._ends]
        if np.ptp(weight) == 0:
            self.flagged = np.append(0, np.arange(1.0, len(y) + 1)[self._ends]) * weight[0]
            self.tp = self.accumulate(y.astype(np.int8)) * weight[0]
        else:
            self.flagged, self.tp = self.accumulate(weight), self.accumulate(weight * y)

    def accumulate(self, values: np.ndarray) -> Floats:
        """Returns the sum of `values` over the predicted positives, at every threshold."""
        return np.append(0, np.cumsum(values[self._order], dtype=np.float64)[self._ends])

    @cached_property
    def rows_flagged(self) -> Ints:
        """Returns the unweighted number of predicted positives, at every threshold."""
        return np.append(0, np.arange(1, len(self._order) + 1)[self._ends])

    @cached_property
    def precision(self) -> Floats:
        return safe_divide(self.tp, self.flagged)

    @cached_property
    def recall(self) -> Floats:
        return safe_divide(self.tp, self.tp[-1])

    @cached_property
    def fpr(self) -> Floats:
        return safe_divide(self.flagged - self.tp, self.flagged[-1] - self.tp[-1])

    @cached_property
    def alert_rate(self) -> Floats:
        return self.flagged / self.flagged[-1]

    def f_beta(self, beta: float) -> Floats:
        return safe_divide((1 + beta**2) * self.tp, beta**2 * self.tp[-1] + self.flagged)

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
