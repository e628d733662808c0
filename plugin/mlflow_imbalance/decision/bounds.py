"""One-sided binomial bounds on a limit's metric, allowing for rows that share a group."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.model.arrays import Flags, Floats, Ints


def counted_rows(limit: Limit, y: Ints, flagged: Flags) -> Flags:
    """The rows that the limit's metric is a share of."""
    rows = {"recall": y == 1, "precision": flagged, "fpr": y == 0, "alert_rate": y >= 0}
    return rows[limit.metric]


def wrong_rows(limit: Limit, y: Ints, flagged: Flags) -> Flags:
    """For each counted row, whether it went against the limit."""
    wrong = {"recall": ~flagged, "precision": y == 0}.get(limit.metric, flagged)
    return wrong[counted_rows(limit, y, flagged)]


def group_correlation(wrong: Flags, group: Ints) -> float:
    """How alike two rows of a group are in going wrong. Taken as 1 where the rows cannot tell."""
    sizes = np.bincount(group)
    pairs = float(sizes @ (sizes - 1))
    if pairs == 0 or wrong.all() or not wrong.any():
        return 1.0
    residual = wrong - wrong.mean()
    sums = np.bincount(group, residual)
    return float(np.clip((sums @ sums - residual @ residual) / (pairs * residual.var()), 0, 1))


@dataclass(frozen=True)
class Bound:
    """Clopper and Pearson's bound, which is exact for independent rows.

    Grouped rows count for fewer, by Kish's design effect (Korn and Graubard's interval).
    """

    limit: Limit
    risk: float
    correlation: float = 0.0

    @classmethod
    def learnt(cls, limit: Limit, risk: float, outcomes: Outcomes, flagged: Flags) -> Self:
        """The correlation comes from other rows than the bound will, and from more of them."""
        if outcomes.group is None:
            return cls(limit, risk)
        group = outcomes.group[counted_rows(limit, outcomes.y, flagged)]
        return cls(limit, risk, group_correlation(wrong_rows(limit, outcomes.y, flagged), group))

    def design_effect(self, outcomes: Outcomes, counted: Flags) -> float:
        if outcomes.group is None or not counted.any():
            return 1.0
        sizes = np.bincount(outcomes.group[counted])
        return float(1 + (sizes @ sizes / sizes.sum() - 1) * self.correlation)

    def worst_share(self, errors: int, rows: int, effect: float) -> float:
        if errors == rows:
            return 1.0
        return float(betaincinv(errors / effect + 1, (rows - errors) / effect, 1 - self.risk))

    def at(self, outcomes: Outcomes, flagged: Flags) -> tuple[float, float]:
        """The metric as observed at one cut, and the worst that it can be."""
        wrong = wrong_rows(self.limit, outcomes.y, flagged)
        effect = self.design_effect(outcomes, counted_rows(self.limit, outcomes.y, flagged))
        share = float(wrong.mean()) if len(wrong) else 1.0
        worst = self.worst_share(int(wrong.sum()), len(wrong), effect)
        return (1 - share, 1 - worst) if self.limit.is_floor else (share, worst)

    def proved_at(self, outcomes: Outcomes, flagged: Flags) -> bool:
        return bool(self.limit.shortfall(self.at(outcomes, flagged)[1]) == 0)

    def safe_thresholds(self, outcomes: Outcomes, priority: Floats) -> tuple[float, float]:
        """The lowest and highest that are proved, for a metric that moves one way with the cut."""
        counted = counted_rows(self.limit, outcomes.y, outcomes.y >= 0)
        scores, effect = np.sort(priority[counted]), self.design_effect(outcomes, counted)

        def too_many(errors: int) -> bool:
            return self.worst_share(errors, len(scores), effect) > self.limit.tolerated

        allowed = bisect_left(range(len(scores)), True, key=too_many) - 1
        if allowed < 0:
            return np.inf, -np.inf
        if self.limit.is_floor:
            return -np.inf, float(scores[allowed])
        return float(np.nextafter(scores[-1 - allowed], np.inf)), np.inf
