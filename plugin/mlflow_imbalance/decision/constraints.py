"""Operating limits, and review capacity."""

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
ROUNDING = 1e-12


@dataclass(frozen=True)
class Constraint:
    metric: str
    bound: float

    @property
    def is_floor(self) -> bool:
        return self.metric in ("recall", "precision")

    @property
    def option(self) -> str:
        return f"{flag_name(CONSTRAINT_OPTIONS[self.metric])} {self.bound:g}"

    @property
    def tolerated(self) -> float:
        """The share of its rows that may go the wrong way."""
        return 1 - self.bound if self.is_floor else self.bound

    def shortfall(self, value: Any) -> Floats:
        missed = self.bound - value if self.is_floor else value - self.bound
        return np.where(missed > ROUNDING, missed, 0.0)

    def clearly_missed(self, metrics: Mapping[str, float], prefix: str = "") -> bool:
        """Whether the metric's whole interval misses the limit."""
        kinder_end = "high" if self.is_floor else "low"
        return bool(self.shortfall(metrics[f"{prefix}{self.metric}_{kinder_end}"]))

    def rows_needed(self, risk: float) -> float:
        """The fewest rows that can prove the limit, even if none of them goes wrong."""
        if self.tolerated == 0:
            return math.inf
        return math.ceil(math.log(risk) / math.log1p(-self.tolerated))

    def __str__(self) -> str:
        return f"{self.metric.replace('_', ' ')} {'≥' if self.is_floor else '≤'} {self.bound:g}"


def read_constraints(options: DecisionOptions) -> tuple[Constraint, ...]:
    bounds = {metric: getattr(options, name) for metric, name in CONSTRAINT_OPTIONS.items()}
    return tuple(Constraint(metric, bound) for metric, bound in bounds.items() if bound is not None)


@dataclass(frozen=True)
class AlertCapacity:
    """So many alerts can be reviewed in each period."""

    alerts: int
    period: Period

    def allowance(self, time: Floats) -> tuple[Ints, Floats]:
        """Each row's period, and each period's alerts.

        The first and last periods get only the share that the rows cover: a full allowance
        for an hour's rows would flatter the model.
        """
        periods, of_row = np.unique(np.floor(self.period.position(time)), return_inverse=True)
        moments = np.unique(time)
        tick = np.median(np.diff(moments)) if len(moments) > 1 else self.period.length
        start, end = self.period.position(np.array([moments[0], moments[-1] + tick]))
        covered = np.minimum(periods + 1, end) - np.maximum(periods, start)
        return of_row, self.alerts * covered

    def alert_rate(self, time: Floats) -> float:
        return float(self.allowance(time)[1].sum() / len(time))

    def top_of_each_period(self, priority: Floats, time: Floats) -> Ints:
        of_row, allowed = self.allowance(time)
        # Ties are broken at random, since a file may be sorted by its labels.
        mixed = np.random.default_rng(0).permutation(len(priority))
        order = mixed[np.lexsort((-priority[mixed], of_row[mixed]))]
        rank = np.empty(len(order))
        rank[order] = np.arange(len(order)) - np.searchsorted(of_row[order], of_row[order])
        return (rank < np.round(allowed)[of_row]).astype(np.int64)

    def overflow_share(self, decision: Ints, time: Floats) -> float:
        """The share of periods with more alerts than allowed; a partial one counts in part."""
        of_row, allowed = self.allowance(time)
        return float(np.average(np.bincount(of_row, decision) > np.round(allowed), weights=allowed))
