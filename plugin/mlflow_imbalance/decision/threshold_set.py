"""The rows that are set aside to guarantee constraints, and the binomial bounds on them."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Flags, Floats, Ints

USUAL_SHARE, ROOMY_SHARE, LARGEST_SHARE = 0.2, 1 / 3, 0.5
# With room for this many errors, a bound costs about a quarter of what the limit tolerates.
ROOMY_ERRORS = 40
# Precision counts only the flagged rows, and how many those will be is not yet known.
ROOMY_POSITIVES = 500
COUNTED_ROWS = {
    "recall": "positives",
    "precision": "positives",
    "fpr": "negatives",
    "alert_rate": "rows",
}


def counted_rows(constraint: Constraint, y: Ints, flagged: Flags) -> Flags:
    """The rows that the limit's metric is a share of."""
    rows = {"recall": y == 1, "precision": flagged, "fpr": y == 0, "alert_rate": y >= 0}
    return rows[constraint.metric]


def wrong_rows(constraint: Constraint, y: Ints, flagged: Flags) -> Flags:
    """For each counted row, whether it went against the limit."""
    wrong = {"recall": ~flagged, "precision": y == 0}.get(constraint.metric, flagged)
    return wrong[counted_rows(constraint, y, flagged)]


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
class BinomialBound:
    """Clopper and Pearson's bound, which is exact for independent rows.

    Grouped rows count for fewer, by Kish's design effect (Korn and Graubard's interval).
    """

    constraint: Constraint
    risk: float
    correlation: float = 0.0

    @classmethod
    def learnt(
        cls, constraint: Constraint, risk: float, outcomes: Outcomes, flagged: Flags
    ) -> Self:
        """The correlation comes from other rows than the bound will, and from more of them."""
        if outcomes.group is None:
            return cls(constraint, risk)
        group = outcomes.group[counted_rows(constraint, outcomes.y, flagged)]
        return cls(
            constraint, risk, group_correlation(wrong_rows(constraint, outcomes.y, flagged), group)
        )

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
        wrong = wrong_rows(self.constraint, outcomes.y, flagged)
        effect = self.design_effect(outcomes, counted_rows(self.constraint, outcomes.y, flagged))
        share = float(wrong.mean()) if len(wrong) else 1.0
        worst = self.worst_share(int(wrong.sum()), len(wrong), effect)
        return (1 - share, 1 - worst) if self.constraint.is_floor else (share, worst)

    def proved_at(self, outcomes: Outcomes, flagged: Flags) -> bool:
        return bool(self.constraint.shortfall(self.at(outcomes, flagged)[1]) == 0)

    def safe_thresholds(self, outcomes: Outcomes, priority: Floats) -> tuple[float, float]:
        """The lowest and highest that are proved, for a metric that moves one way with the cut."""
        counted = counted_rows(self.constraint, outcomes.y, outcomes.y >= 0)
        scores, effect = np.sort(priority[counted]), self.design_effect(outcomes, counted)

        def too_many(errors: int) -> bool:
            return self.worst_share(errors, len(scores), effect) > self.constraint.tolerated

        allowed = bisect_left(range(len(scores)), True, key=too_many) - 1
        if allowed < 0:
            return np.inf, -np.inf
        if self.constraint.is_floor:
            return -np.inf, float(scores[allowed])
        return float(np.nextafter(scores[-1 - allowed], np.inf)), np.inf


def counted(constraint: Constraint, outcomes: Outcomes) -> int:
    return int(countable(constraint, outcomes).sum())


def countable(constraint: Constraint, outcomes: Outcomes) -> np.ndarray:
    """The rows that can speak for a limit: for precision, if only positives were flagged."""
    return counted_rows(constraint, outcomes.y, outcomes.y == 1)


def enough_rows(policy: Policy, outcomes: Outcomes) -> bool:
    risk = policy.risk_per_constraint
    return all(
        counted(constraint, outcomes) >= constraint.rows_needed(risk)
        for constraint in policy.constraints
    )


def require_enough(policy: Policy, outcomes: Outcomes, where: str, share: float = 1.0) -> None:
    """Refuses unless `share` of these rows could prove every limit."""
    for constraint in policy.constraints:
        needed = math.ceil(constraint.rows_needed(policy.risk_per_constraint) / share)
        if counted(constraint, outcomes) < needed:
            raise InputError(
                f"Promising {constraint.option} with {100 * policy.confidence:g}% confidence needs "
                f"at least {needed:,} {COUNTED_ROWS[constraint.metric]} {where}, and there are "
                f"{counted(constraint, outcomes):,}. Add rows, lower --confidence, or use "
                "--confidence 0 for the plain threshold with no promise."
            )


def share_to_set_aside(policy: Policy, outcomes: Outcomes) -> float:
    """A fifth of the rows; up to a third for a tighter bound, and half for any bound at all."""
    require_enough(policy, outcomes, "outside the test rows", LARGEST_SHARE)
    shares = [USUAL_SHARE]
    for constraint in policy.constraints:
        rows = countable(constraint, outcomes)
        worst_case = BinomialBound(constraint, policy.risk_per_constraint, correlation=1)
        have = rows.sum() / worst_case.design_effect(outcomes, rows)
        roomy = (
            ROOMY_POSITIVES
            if constraint.metric == "precision"
            else ROOMY_ERRORS / constraint.tolerated
        )
        # With only just enough rows, a single error fails the bound.
        needed = 2 * constraint.rows_needed(policy.risk_per_constraint)
        shares += [min(roomy / have, ROOMY_SHARE), min(needed / have, LARGEST_SHARE)]
    return float(max(shares))
