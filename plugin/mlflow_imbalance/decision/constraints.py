"""Defines constraints on a threshold, such as a minimum recall, and alert review capacity."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.periods import Period
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.settings import DecisionOptions, flag_name

CONSTRAINT_OPTIONS = {
    "recall": "min_recall",
    "precision": "min_precision",
    "fpr": "max_fpr",
    "alert_rate": "max_alert_rate",
}
TOLERANCE = 1e-12


@dataclass(frozen=True)
class Constraint:
    """Requires a minimum recall or precision, or a maximum false-positive rate or alert rate."""

    metric: str
    bound: float

    @property
    def is_minimum(self) -> bool:
        return self.metric in ("recall", "precision")

    @property
    def option(self) -> str:
        """Returns the constraint as it is typed, such as `--min-recall 0.8`."""
        return f"{flag_name(CONSTRAINT_OPTIONS[self.metric])} {self.bound:g}"

    @property
    def max_error_rate(self) -> float:
        """Returns the share of the metric's denominator that may count against the constraint."""
        return 1 - self.bound if self.is_minimum else self.bound

    def shortfall(self, value: Any) -> Floats:
        """Returns by how much each value violates the constraint, or 0 where it meets it."""
        excess = self.bound - value if self.is_minimum else value - self.bound
        return np.where(excess > TOLERANCE, excess, 0.0)

    def clearly_violated(self, metrics: Mapping[str, float], prefix: str = "") -> bool:
        """Returns whether the metric's whole confidence interval violates the constraint."""
        best_case = "high" if self.is_minimum else "low"
        return bool(self.shortfall(metrics[f"{prefix}{self.metric}_{best_case}"]))

    def rows_needed(self, alpha: float) -> float:
        """Returns the fewest rows that can guarantee the constraint, if none is an error."""
        if self.max_error_rate == 0:
            return math.inf
        return math.ceil(math.log(alpha) / math.log1p(-self.max_error_rate))

    def __str__(self) -> str:
        return f"{self.metric.replace('_', ' ')} {'≥' if self.is_minimum else '≤'} {self.bound:g}"


def read_constraints(options: DecisionOptions) -> tuple[Constraint, ...]:
    bounds = {metric: getattr(options, name) for metric, name in CONSTRAINT_OPTIONS.items()}
    return tuple(Constraint(metric, bound) for metric, bound in bounds.items() if bound is not None)


@dataclass(frozen=True)
class AlertCapacity:
    """Holds the number of alerts that can be reviewed in each period."""

    alerts: int
    period: Period

    def alerts_allowed(self, time: Floats) -> tuple[Ints, Floats]:
        """Returns the index of each row's period, and the number of alerts allowed in each period.

        The first and last periods get only the share that the rows cover: a full day's alerts for
        an hour's rows would make the metrics optimistic.
        """
        periods, row_period = np.unique(np.floor(self.period.position(time)), return_inverse=True)
        timestamps = np.unique(time)
        tick = np.median(np.diff(timestamps)) if len(timestamps) > 1 else self.period.length
        start, end = self.period.position(np.array([timestamps[0], timestamps[-1] + tick]))
        covered = np.minimum(periods + 1, end) - np.maximum(periods, start)
        return row_period, self.alerts * covered

    def alert_rate(self, time: Floats) -> float:
        """Returns the share of rows that can be reviewed, over all periods."""
        return float(self.alerts_allowed(time)[1].sum() / len(time))

    def top_per_period(self, priority: Floats, time: Floats) -> Ints:
        """Returns 1 for the highest-priority rows that fit in each period's capacity, else 0."""
        row_period, allowed = self.alerts_allowed(time)
        # Ties are broken at random, since a file may be sorted by its labels.
        shuffled = np.random.default_rng(0).permutation(len(priority))
        order = shuffled[np.lexsort((-priority[shuffled], row_period[shuffled]))]
        rank = np.empty(len(order))
        periods = row_period[order]
        rank[order] = np.arange(len(order)) - np.searchsorted(periods, periods)
        return (rank < np.round(allowed)[row_period]).astype(np.int64)

    def overflow_share(self, decision: Ints, time: Floats) -> float:
        """Returns the share of periods with too many alerts. A partial period counts in part."""
        row_period, allowed = self.alerts_allowed(time)
        overflows = np.bincount(row_period, decision) > np.round(allowed)
        return float(np.average(overflows, weights=allowed))
