"""What is promised of a model's limits, and what is not, in numbers and in words."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_curve import ThresholdCurve
from mlflow_imbalance.decision.threshold_set import BinomialBound
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.rules import ThresholdRule

RECALL_STEPS, ALERT_STEPS = 50, 20
# Standard errors inside a limit, at which a cut is nearly sure to be proved.
COMFORTABLE = 4.0


@dataclass(frozen=True)
class ConstraintCheck:
    """How one limit fares at the model's cut, on the rows that set it.

    Attributes
    ----------
    assured : The one-sided bound. None when nothing is promised.
    validated : The metric on the cross-validated rows.
    """

    constraint: Constraint
    observed: float
    assured: float | None
    met: bool
    validated: float

    def as_dict(self) -> dict[str, Any]:
        values = asdict(self)
        del values["constraint"]
        return {"limit": str(self.constraint), **values}

    def describe(self, confidence: float) -> str:
        text = (
            f"{self.constraint.metric.replace('_', ' ')} {self.validated:.3g} in cross-validation"
        )
        if self.assured is None:
            return text
        side = "at least" if self.constraint.is_floor else "at most"
        return (
            f"{text}, and {self.observed:.3g} on the rows set aside ({side} {self.assured:.3g} "
            f"with {100 * confidence:g}% confidence)"
        )


@dataclass(frozen=True)
class Guarantee:
    rule: ThresholdRule
    checks: tuple[ConstraintCheck, ...]
    confidence: float
    rows: int

    @property
    def met(self) -> bool:
        return all(check.met for check in self.checks)

    def describe(self, roles: Roles) -> str:
        """Says what is promised, and what is not."""
        constraints = " and ".join(str(check.constraint) for check in self.checks)
        if not self.met:
            return self._describe_failure(constraints)
        if self.confidence == 0:
            return (
                f"The limit {constraints} is met on the rows that set the threshold. Nothing is "
                "promised: new rows miss such a limit about half the time."
            )
        text = (
            f"With {100 * self.confidence:g}% confidence, {constraints} holds for rows like these"
        )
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

    def _describe_failure(self, constraints: str) -> str:
        reached = "; ".join(check.describe(self.confidence) for check in self.checks)
        sure = f" with {100 * self.confidence:g}% confidence" * (self.confidence > 0)
        text = f"The limit {constraints} is NOT met{sure}. The nearest that was reached: {reached}."
        if self.confidence > 0 and not any(
            c.constraint.shortfall(c.validated) for c in self.checks
        ):
            return f"{text} It may hold, but is not proved: add rows, or lower --confidence."
        return f"{text} Loosen the limit, or add features."

    def as_dict(self, roles: Roles) -> dict[str, Any]:
        return {
            "met": self.met,
            "confidence": self.confidence,
            "checks": [check.as_dict() for check in self.checks],
            "text": self.describe(roles),
        }


class ExpectedMargins:
    """Some falling thresholds, and by how many standard errors each should meet each limit."""

    def __init__(
        self,
        constraints: tuple[Constraint, ...],
        validation: Outcomes,
        priority: Floats,
        held_rows: int,
    ) -> None:
        curve = ThresholdCurve(priority, validation.y, np.ones(len(priority)))
        by_recall = np.searchsorted(curve.recall, np.linspace(0, 1, RECALL_STEPS + 1)[1:])
        steps = np.union1d(by_recall, np.geomspace(1, len(curve.levels), ALERT_STEPS).astype(int))
        self.thresholds = np.array([curve.threshold(step) for step in steps])
        self.margins: dict[str, Floats] = {}
        negatives, positives = validation.counts
        counted = {"recall": positives, "fpr": negatives, "alert_rate": len(validation)}
        for constraint in constraints:
            rows = counted.get(constraint.metric, curve.flagged[steps])
            inside = (getattr(curve, constraint.metric)[steps] - constraint.bound) * (
                2 * constraint.is_floor - 1
            )
            # Two more rows at the bound keep a short run of lucky alerts from looking certain.
            inside = inside * rows / (rows + 2)
            expected = rows * held_rows / len(validation)
            self.margins[constraint.metric] = inside * np.sqrt(
                expected / (constraint.bound * (1 - constraint.bound))
            )

    def least_margin(self, *but: str) -> Floats:
        return np.min([each for metric, each in self.margins.items() if metric not in but], axis=0)

    def precision_sequence(self, wanted: float) -> Floats:
        """From the cut likeliest to pass, towards the wanted one and on to the end."""
        likeliest = self.least_margin("recall").argmax()
        start = self.thresholds[likeliest]
        every = np.union1d(self.thresholds, [wanted] if np.isfinite(wanted) else [])
        needs_recall = "recall" in self.margins and self.margins["recall"][likeliest] < COMFORTABLE
        if wanted <= start or needs_recall:
            return every[every <= start][::-1]
        return every[every >= start]

    def safest(self, wanted: float) -> float | None:
        """The threshold likeliest to meet all limits; None if every one is expected to miss."""
        margin = np.minimum(self.least_margin(), COMFORTABLE)
        return (
            nearest(self.thresholds[margin == margin.max()], wanted) if margin.max() > 0 else None
        )


def nearest(thresholds: Floats, wanted: float) -> float:
    reachable = np.clip(wanted, thresholds.min(), thresholds.max())
    return float(thresholds[np.abs(thresholds - reachable).argmin()])


def learn_then_test(
    bounds: Sequence[BinomialBound],
    margins: ExpectedMargins,
    held: Outcomes,
    priority: Floats,
    wanted: float,
) -> float | None:
    """The one nearest to `wanted` at which every limit is proved, if there is any."""
    precision = next((bound for bound in bounds if bound.constraint.metric == "precision"), None)
    ranges = [bound.safe_thresholds(held, priority) for bound in bounds if bound is not precision]
    lowest = max((low for low, _ in ranges), default=-math.inf)
    highest = min((high for _, high in ranges), default=math.inf)
    if precision is None:
        return min(max(wanted, lowest), highest) if lowest <= highest else None
    sequence = margins.precision_sequence(wanted)
    proved = takewhile(lambda cut: precision.proved_at(held, priority >= cut), sequence)
    safe = np.array([cut for cut in proved if lowest <= cut <= highest])
    return nearest(safe, wanted) if len(safe) else None


def guaranteed_threshold(
    policy: Policy,
    validation: Outcomes,
    validation_probability: Floats,
    held: Outcomes,
    held_probability: Floats,
) -> Guarantee:
    """Validation scores say which cut is wanted; the held rows say which cuts are safe."""
    plain = as_threshold_rule(choose_rule(policy, validation, validation_probability).rule)
    known = plain.priority(validation_probability, validation.amounts)
    priority = plain.priority(held_probability, held.amounts)
    bounds = [
        BinomialBound.learnt(
            constraint, policy.risk_per_constraint, validation, known >= plain.threshold
        )
        for constraint in policy.constraints
    ]
    margins = ExpectedMargins(policy.constraints, validation, known, len(held))
    wanted = wanted_threshold(policy, validation, validation_probability)
    proved = learn_then_test(bounds, margins, held, priority, wanted)
    threshold = next(t for t in (proved, margins.safest(wanted), plain.threshold) if t is not None)
    checks = []
    for bound in bounds:
        observed, assured = bound.at(held, priority >= threshold)
        validated, _ = bound.at(validation, known >= threshold)
        # A second try at the same rows carries no promise, however well it does.
        checks.append(
            ConstraintCheck(bound.constraint, observed, assured, proved is not None, validated)
        )
    return Guarantee(
        replace(plain, threshold=threshold), tuple(checks), policy.confidence, len(held)
    )


def wanted_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> float:
    """The best cut if there were no limits; infinite where only a limit holds it back."""
    if policy.threshold_metric == "precision":
        return math.inf
    if policy.threshold_metric == "recall" and policy.capacity is None:
        return -math.inf
    return as_threshold_rule(
        choose_rule(replace(policy, constraints=()), validation, probability).rule
    ).threshold


def empirical_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> Guarantee:
    """The plain threshold, and how it fares on the rows that set it."""
    chosen = choose_rule(policy, validation, probability)
    rule = as_threshold_rule(chosen.rule)
    priority = rule.priority(probability, validation.amounts)
    curve = ThresholdCurve(priority, validation.y, policy.weights(validation))
    checks = []
    for constraint in policy.constraints:
        observed = float(getattr(curve, constraint.metric)[curve.index_of(rule.threshold)])
        met = bool(constraint.shortfall(observed) == 0)
        checks.append(ConstraintCheck(constraint, observed, None, met, validated=observed))
    return Guarantee(rule, tuple(checks), confidence=0.0, rows=len(validation))


def as_threshold_rule(rule: object) -> ThresholdRule:
    assert isinstance(rule, ThresholdRule), "limits are refused for several classes"
    return rule
