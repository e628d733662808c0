"""Sizes the threshold set, and computes confidence bounds on it.

The threshold set is the rows that are held back from training and model selection, so that a
threshold chosen on them can be guaranteed to meet the constraints.
"""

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
from mlflow_imbalance.model.array_types import Floats, Ints, Mask

DEFAULT_SHARE, AMPLE_SHARE, MAX_SHARE = 0.2, 1 / 3, 0.5
# With this many errors allowed, the bound's width is about a quarter of the allowed error rate.
AMPLE_ERRORS = 40
# Precision is a share of the predicted positives, whose number is not yet known.
AMPLE_POSITIVES = 500
DENOMINATOR_NAMES = {
    "recall": "positives",
    "precision": "positives",
    "fpr": "negatives",
    "alert_rate": "rows",
}


def denominators(y: Ints, predicted: Mask) -> dict[str, Mask]:
    """Returns, for each metric that can be constrained, a mask of the rows it is a share of."""
    return {"recall": y == 1, "precision": predicted, "fpr": y == 0, "alert_rate": y >= 0}


def find_errors(constraint: Constraint, y: Ints, predicted: Mask) -> tuple[Mask, Mask]:
    """Returns a mask of the constraint's denominator, and which of those rows count against it."""
    counted = denominators(y, predicted)[constraint.metric]
    wrong = {"recall": ~predicted, "precision": y == 0}.get(constraint.metric, predicted)
    return counted, wrong[counted]


def group_correlation(wrong: Mask, group: Ints) -> float:
    """Estimates the correlation of errors within groups; 1, the worst case, if it cannot."""
    sizes = np.bincount(group)
    pairs = float(sizes @ (sizes - 1))
    if pairs == 0 or wrong.all() or not wrong.any():
        return 1.0
    residual = wrong - wrong.mean()
    sums = np.bincount(group, residual)
    return float(np.clip((sums @ sums - residual @ residual) / (pairs * residual.var()), 0, 1))


@dataclass(frozen=True)
class BinomialBound:
    """Bounds a constraint's metric from one side, with confidence 1 - `alpha`.

    It is the Clopper-Pearson bound, which is exact for independent rows. For grouped rows the
    sample size is divided by Kish's design effect (Korn and Graubard's interval).
    """

    constraint: Constraint
    alpha: float
    correlation: float = 0.0

    @classmethod
    def fit(cls, constraint: Constraint, alpha: float, outcomes: Outcomes, predicted: Mask) -> Self:
        """Returns a bound whose within-group correlation is estimated from these rows.

        They should be other rows than the bound is evaluated on, and more numerous.
        """
        if outcomes.group is None:
            return cls(constraint, alpha)
        counted, wrong = find_errors(constraint, outcomes.y, predicted)
        return cls(constraint, alpha, group_correlation(wrong, outcomes.group[counted]))

    def design_effect(self, outcomes: Outcomes, counted: Mask) -> float:
        """Returns the factor by which grouping shrinks the effective number of counted rows."""
        if outcomes.group is None or not counted.any():
            return 1.0
        sizes = np.bincount(outcomes.group[counted])
        return float(1 + (sizes @ sizes / sizes.sum() - 1) * self.correlation)

    def upper_bound(self, errors: int, rows: int, effect: float) -> float:
        """Returns the upper confidence bound on the error rate, given the design effect."""
        if errors == rows:
            return 1.0
        return float(betaincinv(errors / effect + 1, (rows - errors) / effect, 1 - self.alpha))

    def evaluate(self, outcomes: Outcomes, predicted: Mask) -> tuple[float, float]:
        """Returns the observed metric and its confidence bound, for these predictions."""
        counted, wrong = find_errors(self.constraint, outcomes.y, predicted)
        effect = self.design_effect(outcomes, counted)
        share = float(wrong.mean()) if len(wrong) else 1.0
        worst = self.upper_bound(int(wrong.sum()), len(wrong), effect)
        return (1 - share, 1 - worst) if self.constraint.is_minimum else (share, worst)

    def holds_at(self, outcomes: Outcomes, predicted: Mask) -> bool:
        """Returns whether the confidence bound for these predictions meets the constraint."""
        return bool(self.constraint.shortfall(self.evaluate(outcomes, predicted)[1]) == 0)

    def passing_range(self, outcomes: Outcomes, priority: Floats) -> tuple[float, float]:
        """Returns the lowest and highest thresholds whose bound meets the constraint.

        The metric must be monotone in the threshold. If none passes, the range is empty.
        """
        counted = denominators(outcomes.y, outcomes.y >= 0)[self.constraint.metric]
        scores, effect = np.sort(priority[counted]), self.design_effect(outcomes, counted)

        def too_many(errors: int) -> bool:
            return self.upper_bound(errors, len(scores), effect) > self.constraint.max_error_rate

        allowed = bisect_left(range(len(scores)), True, key=too_many) - 1
        if allowed < 0:
            return np.inf, -np.inf
        if self.constraint.is_minimum:
            return -np.inf, float(scores[allowed])
        return float(np.nextafter(scores[-1 - allowed], np.inf)), np.inf


def usable_rows(constraint: Constraint, outcomes: Outcomes) -> Mask:
    """Returns a mask of the denominator before any prediction; for precision, the positives."""
    return denominators(outcomes.y, outcomes.y == 1)[constraint.metric]


def has_enough_rows(policy: Policy, outcomes: Outcomes) -> bool:
    """Returns whether there are enough rows to guarantee every constraint, given no errors."""
    alpha, constraints = policy.alpha_per_constraint, policy.constraints
    return all(usable_rows(each, outcomes).sum() >= each.rows_needed(alpha) for each in constraints)


def require_enough_rows(policy: Policy, outcomes: Outcomes, where: str, share: float = 1.0) -> None:
    """Raises unless `share` of these rows would be enough to guarantee every constraint.

    `where` says in the message which rows these are.
    """
    for constraint in policy.constraints:
        needed = math.ceil(constraint.rows_needed(policy.alpha_per_constraint) / share)
        if (available := usable_rows(constraint, outcomes).sum()) < needed:
            raise InputError(
                f"Guaranteeing {constraint.option} with {100 * policy.confidence:g}% confidence "
                f"needs at least {needed:,} {DENOMINATOR_NAMES[constraint.metric]} {where}, but "
                f"there are {available:,}. Add rows, lower --confidence, or use --confidence 0 "
                "to choose the threshold without a guarantee."
            )


def threshold_set_share(policy: Policy, outcomes: Outcomes) -> float:
    """Returns the share of the rows to hold back as the threshold set.

    It is a fifth by default, up to a third for a tighter bound, and up to a half if there would
    otherwise be no usable bound.
    """
    require_enough_rows(policy, outcomes, "outside the test set", MAX_SHARE)
    shares = [DEFAULT_SHARE]
    for constraint in policy.constraints:
        rows = usable_rows(constraint, outcomes)
        worst_case = BinomialBound(constraint, policy.alpha_per_constraint, correlation=1)
        effective = rows.sum() / worst_case.design_effect(outcomes, rows)
        is_precision = constraint.metric == "precision"
        ample = AMPLE_POSITIVES if is_precision else AMPLE_ERRORS / constraint.max_error_rate
        # With only just enough rows, a single error fails the bound.
        needed = 2 * constraint.rows_needed(policy.alpha_per_constraint)
        shares += [min(ample / effective, AMPLE_SHARE), min(needed / effective, MAX_SHARE)]
    return float(max(shares))
