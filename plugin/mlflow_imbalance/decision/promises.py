"""Sets a frozen model's cut so that its limits hold on new data, with a stated confidence.

The rows used here must have neither fitted nor selected the model. Recall, false-positive rate
and alert rate move one way with the cut, so an order statistic bounds each exactly. Precision
does not, so its cuts are tested in a sequence fixed beforehand, stopping at the first failure
(Angelopoulos et al., "Learn then Test"). Limits share the error rate equally.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.cuts import Cuts
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Flags, Floats
from mlflow_imbalance.model.rules import Cut

USUAL_SHARE, LARGEST_SHARE = 0.2, 0.5
PRECISION_CUTS = 40
COUNTED_ROWS = {
    "recall": "positives",
    "precision": "positives",
    "fpr": "negatives",
    "alert_rate": "rows",
}


@dataclass(frozen=True)
class LimitCheck:
    """`assured` is the one-sided bound at the model's cut; None when nothing is promised."""

    limit: Limit
    observed: float
    assured: float | None
    met: bool

    def describe(self, confidence: float) -> str:
        text = f"{self.limit.metric.replace('_', ' ')} {self.observed:.3g}"
        if self.assured is None:
            return text
        side = "at least" if self.limit.is_floor else "at most"
        return f"{text}, {side} {self.assured:.3g} with {100 * confidence:g}% confidence"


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
            reached = "; ".join(check.describe(self.confidence) for check in self.checks)
            return f"The limit {limits} is NOT met. The nearest that was reached: {reached}."
        if self.confidence == 0:
            return (
                f"The limit {limits} is met on the rows that set the threshold. Nothing is "
                "promised for new rows, which will miss it about half the time."
            )
        text = f"With {100 * self.confidence:g}% confidence, {limits} holds for rows like these"
        text += f" (set on {self.rows:,} rows that neither fitted nor chose the model)."
        if roles.time is not None:
            text += " That covers the last period before the test rows, not drift after it."
        if roles.group is not None:
            text += " The bound treats rows as independent; it is too sure if a group's are not."
        return text

    def as_dict(self, roles: Roles) -> dict[str, Any]:
        return {
            "met": self.met,
            "confidence": self.confidence,
            "checks": [{**asdict(check), "limit": str(check.limit)} for check in self.checks],
            "text": self.describe(roles),
        }


def counted(limit: Limit, outcomes: Outcomes) -> int:
    negatives, positives = outcomes.counts.tolist()
    have = {"positives": positives, "negatives": negatives, "rows": len(outcomes)}
    return have[COUNTED_ROWS[limit.metric]]


def enough_rows(policy: Policy, outcomes: Outcomes) -> bool:
    risk = policy.risk_per_limit
    return all(counted(limit, outcomes) >= limit.rows_needed(risk) for limit in policy.limits)


def require_enough(policy: Policy, outcomes: Outcomes, where: str, share: float = 1.0) -> None:
    """Refuses unless `share` of these rows could prove every limit."""
    for limit in policy.limits:
        needed = math.ceil(limit.rows_needed(policy.risk_per_limit) / share)
        if counted(limit, outcomes) < needed:
            raise InputError(
                f"Promising {limit.option} with {policy.confidence:.0%} confidence needs at least "
                f"{needed:,} {COUNTED_ROWS[limit.metric]} {where}, and there are "
                f"{counted(limit, outcomes):,}. Add rows, lower --confidence, or use "
                "--confidence 0 for the plain threshold with no promise."
            )


def share_to_set_aside(policy: Policy, outcomes: Outcomes) -> float:
    """A fifth of the rows, or as many more as the bounds need."""
    require_enough(policy, outcomes, "outside the test rows", LARGEST_SHARE)
    # With only just enough rows, one error fails the bound; aim for room for a few.
    wanted = max(
        2 * limit.rows_needed(policy.risk_per_limit) / counted(limit, outcomes)
        for limit in policy.limits
    )
    return min(max(wanted, USUAL_SHARE), LARGEST_SHARE)


def errors_allowed(limit: Limit, rows: int, risk: float) -> int:
    """The most rows that may go wrong while the limit is still proved; -1 if it cannot be."""
    tails = bdtr(np.arange(math.ceil(rows * limit.tolerated) + 1), rows, limit.tolerated)
    return min(int(np.count_nonzero(tails <= risk)), rows) - 1


def errors_among(limit: Limit, y: np.ndarray, flagged: Flags) -> tuple[int, int]:
    """How many of the rows that the limit counts went the wrong way, and of how many."""
    wrong = {
        "recall": ~flagged[y == 1],
        "precision": y[flagged] == 0,
        "fpr": flagged[y == 0],
        "alert_rate": flagged,
    }[limit.metric]
    return int(wrong.sum()), len(wrong)


def check_limit(limit: Limit, y: np.ndarray, flagged: Flags, risk: float) -> LimitCheck:
    """Clopper and Pearson's bound at one cut."""
    errors, rows = errors_among(limit, y, flagged)
    rate = errors / rows if rows else 1.0
    worst = 1.0 if errors == rows else float(betaincinv(errors + 1, rows - errors, 1 - risk))
    observed, assured = (1 - rate, 1 - worst) if limit.is_floor else (rate, worst)
    return LimitCheck(limit, observed, assured, met=bool(limit.shortfall(assured) == 0))


def safe_interval(policy: Policy, y: np.ndarray, priority: Floats) -> tuple[float, float]:
    """The thresholds at which all limits but precision are proved."""
    lowest, highest = -math.inf, math.inf
    for limit in policy.limits:
        if limit.metric == "precision":
            continue
        rows = {"recall": y == 1, "fpr": y == 0, "alert_rate": y >= 0}[limit.metric]
        scores = np.sort(priority[rows])
        allowed = errors_allowed(limit, len(scores), policy.risk_per_limit)
        if allowed < 0:
            return math.inf, -math.inf
        if limit.is_floor:
            highest = float(scores[allowed])
        else:
            lowest = max(lowest, float(np.nextafter(scores[-1 - allowed], math.inf)))
    return lowest, highest


def precision_sequence(limit: Limit, cuts: Cuts, wanted: float, scale: float) -> Floats:
    """Thresholds from the likeliest to pass towards the wanted one, by validation scores alone.

    `scale` is the number of limit rows for each validation row.
    """
    steps = np.unique(np.searchsorted(cuts.recall, np.linspace(0, 1, PRECISION_CUTS + 1)[1:]))
    # Two alerts at the bound keep a short run of lucky ones from looking certain.
    precision = (cuts.tp[steps] + 2 * limit.bound) / (cuts.flagged[steps] + 2)
    margin = (precision - limit.bound) * np.sqrt(cuts.flagged[steps] * scale)
    thresholds = np.array([cuts.threshold(step) for step in steps])
    start = thresholds[margin.argmax()]
    low, high = sorted((start, wanted))
    between = thresholds[(thresholds >= low) & (thresholds <= high)]
    sequence = np.unique(np.append(between, [wanted] if math.isfinite(wanted) else []))
    return sequence[::-1] if wanted < start else sequence


def keep_promise(
    policy: Policy,
    validation: Outcomes,
    validation_probability: Floats,
    held: Outcomes,
    held_probability: Floats,
) -> Promise:
    """Validation scores say which cut is wanted; the held rows say which cuts are safe."""
    by = Cut(0, policy.row_costs)
    priority = by.priority(held_probability, held.amounts)
    wanted = wanted_threshold(policy, validation, validation_probability)
    lowest, highest = safe_interval(policy, held.y, priority)
    safe = [min(max(wanted, lowest), highest)] if lowest <= highest else []
    for limit in (limit for limit in policy.limits if limit.metric == "precision"):
        ranked = by.priority(validation_probability, validation.amounts)
        cuts = Cuts(ranked, validation.y, np.ones(len(ranked)))
        proved = []
        for threshold in precision_sequence(limit, cuts, wanted, len(held) / len(validation)):
            if not check_limit(limit, held.y, priority >= threshold, policy.risk_per_limit).met:
                break
            proved.append(float(threshold))
        safe = [threshold for threshold in proved if lowest <= threshold <= highest]

    if safe:
        rule = replace(by, threshold=safe[-1])
    else:
        rule = as_cut(choose_rule(policy, validation, validation_probability).rule)
    flagged = priority >= rule.threshold
    checks = [check_limit(limit, held.y, flagged, policy.risk_per_limit) for limit in policy.limits]
    if not safe and all(check.met for check in checks):
        # A second try at the same rows carries no promise, however well it does.
        checks = [replace(check, met=False) for check in checks]
    return Promise(rule, tuple(checks), policy.confidence, len(held))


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
        checks.append(LimitCheck(limit, observed, None, met=bool(limit.shortfall(observed) == 0)))
    return Promise(rule, tuple(checks), confidence=0.0, rows=len(validation))


def as_cut(rule: object) -> Cut:
    assert isinstance(rule, Cut), "limits are refused for several classes"
    return rule
