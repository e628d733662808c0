"""Chooses a threshold that is guaranteed to meet the constraints, and says what is guaranteed."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_set import BinomialBound
from mlflow_imbalance.decision.thresholds import ThresholdCurve, choose_rule
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.rules import ThresholdRule

RECALL_STEPS, ALERT_STEPS = 50, 20
# A threshold that meets a constraint by this many standard errors is almost sure to pass its test.
SAFE_MARGIN = 4.0


@dataclass(frozen=True)
class ConstraintCheck:
    """Holds the result for one constraint at the model's threshold. The fields are JSON keys.

    Attributes
    ----------
    observed : The metric on the rows that the threshold was set on.
    assured : The metric's one-sided confidence bound. None with `--confidence 0`.
    met : Whether the constraint is met. With a confidence, all are met together or none is.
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
        text = f"{METRICS[self.constraint.metric].title} {self.validated:.3g} in cross-validation"
        if self.assured is None:
            return text
        side = "at least" if self.constraint.is_minimum else "at most"
        return (
            f"{text}, and {self.observed:.3g} on the rows held back to set the threshold "
            f"({side} {self.assured:.3g} with {100 * confidence:g}% confidence)"
        )


@dataclass(frozen=True)
class Guarantee:
    """Holds a decision rule, and whether it meets the constraints with the stated confidence.

    `rows` is the number of rows that the threshold was set on. A confidence of 0 means that the
    constraints were only checked on those rows, and nothing is guaranteed.
    """

    rule: ThresholdRule
    checks: Sequence[ConstraintCheck]
    confidence: float
    rows: int

    @property
    def met(self) -> bool:
        return all(check.met for check in self.checks)

    def describe(self, roles: Roles) -> str:
        """Returns the sentences that tell the user what is guaranteed, and what is not."""
        noun = "constraint" if len(self.checks) == 1 else "combined constraint"
        subject = f"{noun} " + " and ".join(str(check.constraint) for check in self.checks)
        if not self.met:
            return self._describe_failure(subject)
        if self.confidence == 0:
            return (
                f"The {subject} is met on the rows that the threshold was chosen "
                "on, but it is not guaranteed (--confidence 0). A threshold that only just meets a "
                "constraint violates it on new data about half the time."
            )
        text = (
            f"With {100 * self.confidence:g}% confidence, the {subject} holds on new data from the "
            "same distribution. This is about the rate over many rows: a single batch can still "
            f"violate it. The threshold was set on {self.rows:,} rows that were not used to train "
            "or select the model."
        )
        if roles.time is not None:
            text += (
                " The guarantee applies to the period of those rows, and assumes that they "
                "are independent. It does not cover bursts of related events, or later drift."
            )
        if roles.group is not None:
            text += (
                " The guarantee applies to new groups taken together, not to each group. It is "
                "approximate, because it uses an estimate of the correlation within groups."
            )
        return text

    def _describe_failure(self, subject: str) -> str:
        reached = "; ".join(check.describe(self.confidence) for check in self.checks)
        reason, hint = "no threshold satisfies it", "Loosen the constraint, or add features."
        if self.confidence > 0:
            reason = f"it could not be guaranteed with {100 * self.confidence:g}% confidence"
            if not any(check.constraint.shortfall(check.validated) for check in self.checks):
                hint = "The constraint may still hold. To show it, add rows or lower --confidence."
        return (
            f"The {subject} is NOT met: {reason}. The model uses the threshold "
            f"that comes nearest, which gives {reached}. {hint}"
        )

    def as_dict(self, roles: Roles) -> dict[str, Any]:
        """Returns the `limits` object of the JSON output and of the model's metadata."""
        return {
            "met": self.met,
            "confidence": self.confidence,
            "checks": [check.as_dict() for check in self.checks],
            "text": self.describe(roles),
        }


class ExpectedMargins:
    """Predicts, from cross-validation, how safely each threshold will meet each constraint.

    `thresholds` is a descending grid. `margins` holds, for each metric, the number of standard
    errors by which each of them is expected to meet the constraint on a threshold set of
    `held_rows` rows.
    """

    def __init__(
        self, policy: Policy, validation: Outcomes, priority: Floats, held_rows: int
    ) -> None:
        curve = ThresholdCurve(priority, validation.y, np.ones(len(priority)))
        by_recall = np.searchsorted(curve.recall, np.linspace(0, 1, RECALL_STEPS + 1)[1:])
        steps = np.union1d(by_recall, np.geomspace(1, len(curve.levels), ALERT_STEPS).astype(int))
        self.thresholds = np.array([curve.threshold(step) for step in steps])
        self.margins: dict[str, Floats] = {}
        negatives, positives = validation.counts
        denominators = {"recall": positives, "fpr": negatives, "alert_rate": len(validation)}
        for constraint in policy.constraints:
            metric, bound = constraint.metric, constraint.bound
            rows = denominators.get(metric, curve.alerts[steps])
            sign = 1 if constraint.is_minimum else -1
            # Two pseudo-rows at the bound keep a few correct alerts from looking certain.
            slack = (getattr(curve, metric)[steps] - bound) * sign * rows / (rows + 2)
            expected_rows = rows * held_rows / len(validation)
            self.margins[metric] = slack * np.sqrt(expected_rows / (bound * (1 - bound)))

    def min_margin(self, ignore: str | None = None) -> Floats:
        """Returns each threshold's smallest margin over the constraints."""
        return np.min([each for name, each in self.margins.items() if name != ignore], axis=0)

    def precision_sequence(self, preferred: float) -> Floats:
        """Returns the thresholds in the order in which to test a precision constraint.

        It starts at the one most likely to pass, and runs towards `preferred` and past it to the
        end of the grid. It runs downwards if a recall constraint is in doubt at the start.
        """
        likeliest = self.min_margin(ignore="recall").argmax()
        start = self.thresholds[likeliest]
        grid = np.union1d(self.thresholds, [preferred] if np.isfinite(preferred) else [])
        needs_recall = "recall" in self.margins and self.margins["recall"][likeliest] < SAFE_MARGIN
        if preferred <= start or needs_recall:
            return grid[grid <= start][::-1]
        return grid[grid >= start]

    def safest(self, preferred: float) -> float | None:
        """Returns the threshold most likely to meet all constraints; None if all should fail."""
        margin = np.minimum(self.min_margin(), SAFE_MARGIN)
        best = margin.max()
        return nearest(self.thresholds[margin == best], preferred) if best > 0 else None


def nearest(thresholds: Floats, preferred: float) -> float:
    """Returns the threshold that is closest to `preferred`, which may be infinite."""
    clipped = np.clip(preferred, thresholds.min(), thresholds.max())
    return float(thresholds[np.abs(thresholds - clipped).argmin()])


def learn_then_test(
    bounds: Sequence[BinomialBound],
    margins: ExpectedMargins,
    held: Outcomes,
    priority: Floats,
    preferred: float,
) -> float | None:
    """Returns the threshold nearest to `preferred` that passes every constraint's test, or None.

    Recall, false-positive rate and alert rate are monotone in the threshold, so each allows a
    range. Precision is not, so it is tested in a fixed sequence up to the first failure, as in
    Learn then Test.
    """
    precision = next((bound for bound in bounds if bound.constraint.metric == "precision"), None)
    ranges = [bound.passing_range(held, priority) for bound in bounds if bound is not precision]
    lowest = max((low for low, _ in ranges), default=-math.inf)
    highest = min((high for _, high in ranges), default=math.inf)
    if precision is None:
        return min(max(preferred, lowest), highest) if lowest <= highest else None
    sequence = margins.precision_sequence(preferred)
    passed = takewhile(lambda each: precision.holds_at(held, priority >= each), sequence)
    safe = np.array([each for each in passed if lowest <= each <= highest])
    return nearest(safe, preferred) if len(safe) else None


def guaranteed_threshold(
    policy: Policy,
    validation: Outcomes,
    validation_probability: Floats,
    held: Outcomes,
    held_probability: Floats,
) -> Guarantee:
    """Chooses a threshold at which the constraints hold with the policy's confidence.

    The validation rows say which threshold is preferred. `held` is the threshold set, which says
    which thresholds can be guaranteed. If none can, the result is not `met`, and has the
    threshold that is most likely to meet the constraints.
    """
    rule = choose_threshold_rule(policy, validation, validation_probability)
    cv_priority = rule.priority(validation_probability, validation.amounts)
    priority = rule.priority(held_probability, held.amounts)
    alpha, predicted = policy.alpha_per_constraint, cv_priority >= rule.threshold
    bounds = [BinomialBound.fit(each, alpha, validation, predicted) for each in policy.constraints]
    margins = ExpectedMargins(policy, validation, cv_priority, len(held))
    preferred = preferred_threshold(policy, validation, validation_probability)
    guaranteed = learn_then_test(bounds, margins, held, priority, preferred)
    candidates = guaranteed, margins.safest(preferred), rule.threshold
    threshold = next(each for each in candidates if each is not None)
    # A fallback is a second test on the same rows, so it has no guarantee however well it does.
    met, checks = guaranteed is not None, []
    for bound in bounds:
        observed, assured = bound.evaluate(held, priority >= threshold)
        validated, _ = bound.evaluate(validation, cv_priority >= threshold)
        checks.append(ConstraintCheck(bound.constraint, observed, assured, met, validated))
    return Guarantee(replace(rule, threshold=threshold), checks, policy.confidence, len(held))


def preferred_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> float:
    """Returns the best threshold without the constraints; infinite if nothing else bounds it."""
    if policy.threshold_metric == "precision":
        return math.inf
    if policy.threshold_metric == "recall" and policy.capacity is None:
        return -math.inf
    return choose_threshold_rule(replace(policy, constraints=()), validation, probability).threshold


def empirical_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> Guarantee:
    """Chooses the threshold on the validation rows and checks it on them, with no guarantee."""
    rule = choose_threshold_rule(policy, validation, probability)
    priority = rule.priority(probability, validation.amounts)
    curve = ThresholdCurve(priority, validation.y, policy.weights(validation))
    checks = []
    for constraint in policy.constraints:
        observed = float(getattr(curve, constraint.metric)[curve.index_of(rule.threshold)])
        met = bool(constraint.shortfall(observed) == 0)
        checks.append(ConstraintCheck(constraint, observed, None, met, validated=observed))
    return Guarantee(rule, checks, confidence=0.0, rows=len(validation))


def choose_threshold_rule(policy: Policy, outcomes: Outcomes, probability: Floats) -> ThresholdRule:
    rule = choose_rule(policy, outcomes, probability).rule
    assert isinstance(rule, ThresholdRule), "constraints need a binary target"
    return rule
