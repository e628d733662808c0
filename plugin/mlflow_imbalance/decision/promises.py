"""Sets a frozen model's cut so that its limits hold on new data, with a stated confidence.

The rows used here must have neither fitted nor selected the model. Recall, false-positive rate
and alert rate move one way with the cut, so an order statistic bounds each exactly. Precision
does not, so its cuts are tested in a sequence fixed beforehand, stopping at the first failure
(Angelopoulos et al., "Learn then Test"). Limits share the error rate equally.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.bounds import Bound, counted_rows
from mlflow_imbalance.decision.cuts import Cuts
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.decision.outlook import Outlook, nearest
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.rules import Cut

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


@dataclass(frozen=True)
class LimitCheck:
    """How one limit fares at the model's cut, on the rows that set it.

    Attributes
    ----------
    assured : The one-sided bound. None when nothing is promised.
    validated : The metric on the cross-validated rows.
    """

    limit: Limit
    observed: float
    assured: float | None
    met: bool
    validated: float

    def describe(self, confidence: float) -> str:
        text = f"{self.limit.metric.replace('_', ' ')} {self.validated:.3g} in cross-validation"
        if self.assured is None:
            return text
        side = "at least" if self.limit.is_floor else "at most"
        return (
            f"{text}, and {self.observed:.3g} on the rows set aside ({side} {self.assured:.3g} "
            f"with {100 * confidence:g}% confidence)"
        )


@dataclass(frozen=True)
class Promise:
    rule: Cut
    checks: tuple[LimitCheck, ...]
    confidence: float
    rows: int

    @property
    def met(self) -> bool:
        return all(check.met for check in self.checks)

    def describe(self, roles: Roles) -> str:
        """Says what is promised, and what is not."""
        limits = " and ".join(str(check.limit) for check in self.checks)
        if not self.met:
            return self._describe_failure(limits)
        if self.confidence == 0:
            return (
                f"The limit {limits} is met on the rows that set the threshold. Nothing is "
                "promised: new rows miss such a limit about half the time."
            )
        text = f"With {100 * self.confidence:g}% confidence, {limits} holds for rows like these"
        text += f" (set on {self.rows:,} rows that neither fitted nor chose the model)."
        if roles.time is not None:
            text += (
                " That covers the period of those rows, taking them as independent. Nothing is "
                "promised about bursts, or drift after it."
            )
        if roles.group is not None:
            text += (
                " That covers rows pooled over new groups, not each group. The bound allows for "
                "how alike a group's rows are, so it is approximate."
            )
        return text

    def _describe_failure(self, limits: str) -> str:
        reached = "; ".join(check.describe(self.confidence) for check in self.checks)
        sure = f" with {100 * self.confidence:g}% confidence" * (self.confidence > 0)
        text = f"The limit {limits} is NOT met{sure}. The nearest that was reached: {reached}."
        if self.confidence > 0 and not any(c.limit.shortfall(c.validated) for c in self.checks):
            return f"{text} It may hold, but is not proved: add rows, or lower --confidence."
        return f"{text} Loosen the limit, or add features."

    def as_dict(self, roles: Roles) -> dict[str, Any]:
        return {
            "met": self.met,
            "confidence": self.confidence,
            "checks": [{**asdict(check), "limit": str(check.limit)} for check in self.checks],
            "text": self.describe(roles),
        }


def counted(limit: Limit, outcomes: Outcomes) -> int:
    return int(countable(limit, outcomes).sum())


def countable(limit: Limit, outcomes: Outcomes) -> np.ndarray:
    """The rows that can speak for a limit: for precision, if only positives were flagged."""
    return counted_rows(limit, outcomes.y, outcomes.y == 1)


def enough_rows(policy: Policy, outcomes: Outcomes) -> bool:
    risk = policy.risk_per_limit
    return all(counted(limit, outcomes) >= limit.rows_needed(risk) for limit in policy.limits)


def require_enough(policy: Policy, outcomes: Outcomes, where: str, share: float = 1.0) -> None:
    """Refuses unless `share` of these rows could prove every limit."""
    for limit in policy.limits:
        needed = math.ceil(limit.rows_needed(policy.risk_per_limit) / share)
        if counted(limit, outcomes) < needed:
            raise InputError(
                f"Promising {limit.option} with {100 * policy.confidence:g}% confidence needs "
                f"at least {needed:,} {COUNTED_ROWS[limit.metric]} {where}, and there are "
                f"{counted(limit, outcomes):,}. Add rows, lower --confidence, or use "
                "--confidence 0 for the plain threshold with no promise."
            )


def share_to_set_aside(policy: Policy, outcomes: Outcomes) -> float:
    """A fifth of the rows; up to a third for a tighter bound, and half for any bound at all."""
    require_enough(policy, outcomes, "outside the test rows", LARGEST_SHARE)
    shares = [USUAL_SHARE]
    for limit in policy.limits:
        rows = countable(limit, outcomes)
        worst_case = Bound(limit, policy.risk_per_limit, correlation=1)
        have = rows.sum() / worst_case.design_effect(outcomes, rows)
        roomy = ROOMY_POSITIVES if limit.metric == "precision" else ROOMY_ERRORS / limit.tolerated
        # With only just enough rows, a single error fails the bound.
        needed = 2 * limit.rows_needed(policy.risk_per_limit)
        shares += [min(roomy / have, ROOMY_SHARE), min(needed / have, LARGEST_SHARE)]
    return float(max(shares))


def proved_threshold(
    bounds: Sequence[Bound], outlook: Outlook, held: Outcomes, priority: Floats, wanted: float
) -> float | None:
    """The one nearest to `wanted` at which every limit is proved, if there is any."""
    precision = next((bound for bound in bounds if bound.limit.metric == "precision"), None)
    ranges = [bound.safe_thresholds(held, priority) for bound in bounds if bound is not precision]
    lowest = max((low for low, _ in ranges), default=-math.inf)
    highest = min((high for _, high in ranges), default=math.inf)
    if precision is None:
        return min(max(wanted, lowest), highest) if lowest <= highest else None
    sequence = outlook.precision_sequence(wanted)
    proved = takewhile(lambda cut: precision.proved_at(held, priority >= cut), sequence)
    safe = np.array([cut for cut in proved if lowest <= cut <= highest])
    return nearest(safe, wanted) if len(safe) else None


def keep_promise(
    policy: Policy,
    validation: Outcomes,
    validation_probability: Floats,
    held: Outcomes,
    held_probability: Floats,
) -> Promise:
    """Validation scores say which cut is wanted; the held rows say which cuts are safe."""
    plain = as_cut(choose_rule(policy, validation, validation_probability).rule)
    known = plain.priority(validation_probability, validation.amounts)
    priority = plain.priority(held_probability, held.amounts)
    bounds = [
        Bound.learnt(limit, policy.risk_per_limit, validation, known >= plain.threshold)
        for limit in policy.limits
    ]
    outlook = Outlook(policy.limits, validation, known, len(held))
    wanted = wanted_threshold(policy, validation, validation_probability)
    proved = proved_threshold(bounds, outlook, held, priority, wanted)
    threshold = next(t for t in (proved, outlook.safest(wanted), plain.threshold) if t is not None)
    checks = []
    for bound in bounds:
        observed, assured = bound.at(held, priority >= threshold)
        validated, _ = bound.at(validation, known >= threshold)
        # A second try at the same rows carries no promise, however well it does.
        checks.append(LimitCheck(bound.limit, observed, assured, proved is not None, validated))
    return Promise(replace(plain, threshold=threshold), tuple(checks), policy.confidence, len(held))


def wanted_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> float:
    """The best cut if there were no limits; infinite where only a limit holds it back."""
    if policy.aim == "precision":
        return math.inf
    if policy.aim == "recall" and policy.capacity is None:
        return -math.inf
    return as_cut(choose_rule(replace(policy, limits=()), validation, probability).rule).threshold


def plain_limits(policy: Policy, validation: Outcomes, probability: Floats) -> Promise:
    """The plain threshold, and how it fares on the rows that set it."""
    chosen = choose_rule(policy, validation, probability)
    rule = as_cut(chosen.rule)
    priority = rule.priority(probability, validation.amounts)
    cuts = Cuts(priority, validation.y, policy.weights(validation))
    checks = []
    for limit in policy.limits:
        observed = float(getattr(cuts, limit.metric)[cuts.index_of(rule.threshold)])
        met = bool(limit.shortfall(observed) == 0)
        checks.append(LimitCheck(limit, observed, None, met, validated=observed))
    return Promise(rule, tuple(checks), confidence=0.0, rows=len(validation))


def as_cut(rule: object) -> Cut:
    assert isinstance(rule, Cut), "limits are refused for several classes"
    return rule
