"""Every possible threshold on some scores, from one sort."""

from functools import cached_property

import numpy as np

from mlflow_imbalance.model.array_types import Floats, Ints


def safe_divide(part: Floats, whole: Floats | float) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.divide(part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole != 0)


class ThresholdCurve:
    """Cut 0 flags nothing; cut i flags the rows with the i highest distinct scores."""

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
        """The sum of `values` over the flagged rows, at every cut."""
        return np.append(0, np.cumsum(values[self._order], dtype=np.float64)[self._ends])

    @cached_property
    def rows_flagged(self) -> Ints:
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
        return len(self.levels) - np.searchsorted(self.levels[::-1], threshold, side="left")

    def threshold(self, cut: int) -> float:
        """Halfway between the last score flagged and the first one passed."""
        if cut == 0:
            return float(np.nextafter(self.levels[0], np.inf))
        if cut == len(self.levels):
            return float(self.levels[-1])
        flagged, passed = self.levels[cut - 1], self.levels[cut]
        return float(max((flagged + passed) / 2, np.nextafter(passed, np.inf)))
