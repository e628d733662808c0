"""Compares models on the same rows, and decides whether a challenger may replace the champion."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.metric_properties import METRICS, SHORT_NAMES, metric_name
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.intervals import paired_difference
from mlflow_imbalance.evaluation.logged_metrics import baseline_prediction
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.subgroups import break_down, safe_keys, subgroup_metrics
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalSet, Evaluation
from mlflow_imbalance.report.text import capital, number, signed, title

Verdict = Literal["better", "not proven", "worse"]
# With fewer rows of the minority class, the bootstrap's intervals are far too narrow.
MIN_TO_COMPARE = 10
# Two copies of one model differ by rounding at most.
NO_DIFFERENCE = 1e-9

CHALLENGER, CHAMPION = "the challenger", "the champion"
# The permutation test is exact however few the rows are.
MIN_WITHOUT_CHAMPION = 3
# The share of the tested model's log loss by which its refit's may be higher.
MAX_REFIT_LOSS, MIN_REFIT_CORRELATION = 0.1, 0.5
BOUND_PATTERN = re.compile(r"\s*([\w/-]+)\s*([<>]?)=\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*")
MetricValues = Mapping[str, float]


@dataclass(frozen=True)
class PairedComparison:
    """Holds the difference in one metric between two models, the first minus the second.

    `low` and `high` are one-sided confidence bounds, each at the level 1 - `alpha`. `total_weight`
    turns a cost per row into a total.
    """

    metric: str
    difference: float
    low: float
    high: float
    total_weight: float
    alpha: float = SIGNIFICANCE

    @property
    def improvement_bounds(self) -> tuple[float, float]:
        """Returns the least and the most by which the first model is better."""
        least, most = sorted(METRICS[self.metric].sign * end for end in (self.low, self.high))
        return least, most

    @property
    def verdict(self) -> Verdict:
        least, most = self.improvement_bounds
        if least > NO_DIFFERENCE:
            return "better"
        return "worse" if most < -NO_DIFFERENCE else "not proven"

    def as_dict(self) -> dict[str, Any]:
        """Returns the fields of a result's `Difference`."""
        ends = {"difference": self.difference, "low": self.low, "high": self.high}
        if self.metric.endswith("cost"):
            ends |= {f"total_{name}": value * self.total_weight for name, value in ends.items()}
        return {"verdict": self.verdict, "metric": self.metric, **ends}

    def __str__(self) -> str:
        """Says in sentences how the first model's metric differs from the second's."""
        size, low, high = map(magnitude, (self.difference, self.low, self.high))
        direction = "higher" if self.difference > 0 else "lower"
        if min(self.difference, self.low) > NO_DIFFERENCE:
            bounds = f"by at least {low} and at most {high}"
        elif max(self.difference, self.high) < -NO_DIFFERENCE:
            bounds = f"by at least {high} and at most {low}"
        else:
            bounds = f"between {low} {'higher' if self.low > NO_DIFFERENCE else 'lower'} and "
            bounds += f"{high} {'lower' if self.high < -NO_DIFFERENCE else 'higher'}"
        change = "the same" if size == "0" else f"{direction} by {size}"
        confidence = f"one-sided {100 * (1 - self.alpha):.3g}% confidence bounds"
        text = f"{capital(title(self.metric))} is {change} ({confidence}: {bounds})."
        total = magnitude(self.total_weight * self.difference)
        if self.metric.endswith("cost") and total != "0":
            text += f" Summed over the rows, that difference is {total}."
        return text


def magnitude(difference: float) -> str:
    """Formats a difference without its sign."""
    return signed(abs(difference)).lstrip("+")


def paired_comparison(
    eval_set: EvalSet, a: Prediction, b: Prediction, metric: str, alpha: float = SIGNIFICANCE
) -> PairedComparison:
    """Estimates `a` minus `b` in one metric, by a paired bootstrap of the rows."""
    found = paired_difference(eval_set.outcomes, a, b, eval_set.policy, metric, tail=alpha)
    weight = float(eval_set.outcomes.weight.sum())
    return PairedComparison(metric, found.value, found.low, found.high, weight, alpha)


@dataclass(frozen=True)
class MetricBound:
    """Holds the worst value that a metric may have, which is a ceiling where lower is better."""

    metric: str
    bound: float

    @property
    def sign(self) -> int:
        return METRICS[metric_name(self.metric)].sign

    def violation(self, metrics: MetricValues) -> str | None:
        """Returns a sentence that says how the metric misses the bound; None if it meets it."""
        if self.metric not in metrics:
            known = ", ".join(name for name in metrics if not name.endswith(("_low", "_high")))
            raise InputError(f"--floor names {self.metric!r}. Choose among {known}.")
        value = metrics[self.metric]
        if self.sign * (value - self.bound) >= 0:
            return None
        side = "below the floor" if self.sign > 0 else "above the ceiling"
        return f"Its {title(self.metric)}, {number(value)}, is {side} of {self.bound:g}."


def parse_bounds(texts: Iterable[str]) -> tuple[MetricBound, ...]:
    """Parses the values of `--floor`, such as recall=0.8."""
    bounds = []
    for text in texts:
        if (found := BOUND_PATTERN.fullmatch(text)) is None:
            raise InputError(f"--floor is {text!r}. Write it as METRIC=VALUE, as in recall=0.8.")
        bound = MetricBound(SHORT_NAMES.get(found[1], found[1]), float(found[3]))
        if metric_name(bound.metric) in METRICS and found[2] == ("<" if bound.sign > 0 else ">"):
            raise InputError(f"--floor is {text!r}, which would reject better values. Use '='.")
        bounds.append(bound)
    return tuple(bounds)


@dataclass(frozen=True)
class GateCriteria:
    """Holds the user's criteria for a promotion.

    `margin` is the non-inferiority margin: by how much a challenger may be worse than the champion,
    in the objective's units.
    """

    margin: float = 0.0
    bounds: Sequence[MetricBound] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise InputError(f"--margin is {self.margin}, but it should be 0 or more.")


@dataclass(frozen=True)
class GateResult:
    """Holds the gate's decision and its evidence.

    Without a champion, `comparison` is with the baseline.
    """

    passed: bool
    verdict: Verdict
    reason: str
    comparison: PairedComparison | None = None
    notes: Sequence[str] = ()
    evaluation: Evaluation | None = None
    metrics: Mapping[str, MetricValues] = field(default_factory=dict)

    @classmethod
    def not_compared(cls, reason: str, evaluation: Evaluation | None = None) -> "GateResult":
        """Returns the failure of a challenger that could not be compared."""
        return cls(False, "not proven", reason, evaluation=evaluation)


def run_gate(evaluation: Evaluation, criteria: GateCriteria) -> GateResult:
    """Decides whether the challenger may take the alias.

    It must beat the champion, or chance if there is none, and meet the constraints and floors. A
    refit must also agree with its tested model.
    """
    has_champion = CHAMPION in evaluation.output
    hint = "Supply --data with more labelled rows that no model here was trained on."
    try:
        evaluation.require_rows(MIN_TO_COMPARE if has_champion else MIN_WITHOUT_CHAMPION, hint)
    except InputError as error:
        return GateResult.not_compared(str(error), evaluation)
    metrics = {name: evaluation.metrics(name) for name in evaluation.output}
    metrics[CHALLENGER] |= bounded_subgroup_metrics(evaluation, criteria.bounds)
    if has_champion:
        result = against_champion(evaluation, criteria, metrics)
    else:
        result = against_baseline(evaluation)
    constraints, output = evaluation.eval_set.policy.constraints, evaluation.output[CHALLENGER]
    failures = [f"It {violation}." for violation in violations(constraints, metrics[CHALLENGER])]
    if constraints and metrics[CHALLENGER]["alert_rate"] == 0:
        failures.append("It predicts no positives, which does not count as meeting a constraint.")
    if output.kind == "probabilities" and is_constant(output.prediction.probability):
        failures.append("It gives practically the same probability to every row.")
    failures += filter(None, (bound.violation(metrics[CHALLENGER]) for bound in criteria.bounds))
    failures += filter(None, [refit_disagreement(evaluation.eval_set, output)])
    if result.passed and not failures and output.at_refit_threshold is not None:
        served = ModelOutput(output.at_refit_threshold, rule=output.rule)
        again = run_gate(
            replace(evaluation, output={**evaluation.output, CHALLENGER: served}), criteria
        )
        if not again.passed:
            finding = "It passes with the tested model's threshold, but not with the refit's."
            failures.append(f"{finding} {again.reason}")
    if failures:
        reasons = failures if result.passed else [result.reason, *failures]
        result = replace(result, passed=False, reason=" ".join(reasons))
    notes = [*evaluation.notes, *result.notes]
    return replace(result, evaluation=evaluation, metrics=metrics, notes=notes)


def refit_disagreement(eval_set: EvalSet, output: ModelOutput) -> str | None:
    """Returns why the tested model's results should not be trusted for its refit, if so.

    The refit has learnt these rows, so doing better on them proves nothing. But its scores should
    follow the tested model's, and it should not do clearly worse.
    """
    refit, tested = output.refit_prediction, output.prediction
    if refit is None:
        return None
    start = "Its refit disagrees with the tested model"
    hint = "Supply --data with new rows, which test the refit itself."
    loss = paired_comparison(eval_set, refit, tested, "log_loss")
    tested_loss = float(Metrics(eval_set.outcomes, tested, eval_set.policy)["log_loss"][0])
    if loss.low > MAX_REFIT_LOSS * tested_loss:
        return f"{start}: its log loss is higher by {number(loss.difference)}. {hint}"
    # A refit that has memorised the rows' labels says nothing here of how it scores other rows.
    if loss.high < -MAX_REFIT_LOSS * tested_loss or is_constant(tested.probability):
        return None
    # Ranks are noise where most rows are sure negatives, and a few learnt positives can dominate
    # the probabilities, so either kind of correlation is enough.
    a, b = (pd.DataFrame(each.probability) for each in (refit, tested))
    correlation = np.nan_to_num(np.fmax(a.corrwith(b), a.rank().corrwith(b.rank()))).mean()
    if correlation < MIN_REFIT_CORRELATION:
        return f"{start}: their probabilities correlate by only {correlation:.2f}. {hint}"
    return None


def bounded_subgroup_metrics(
    evaluation: Evaluation, bounds: Iterable[MetricBound]
) -> dict[str, float]:
    """Returns the challenger's subgroup metrics, for floors such as subgroup/sex/recall_gap."""
    keys = {bound.metric.split("/")[1] for bound in bounds if bound.metric.startswith("subgroup/")}
    eval_set, prediction = evaluation.eval_set, evaluation.output[CHALLENGER].prediction
    columns = {n: each for n, each in eval_set.source.frame.items() if safe_keys([n])[0] in keys}
    return subgroup_metrics(break_down(columns, eval_set.outcomes, prediction, eval_set.policy))


def violations(constraints: Iterable[Constraint], metrics: MetricValues) -> list[str]:
    """Returns a phrase for each constraint that the metric's whole 95% interval misses."""
    return [
        f"violates the constraint {c} (its {title(c.metric)} is {number(metrics[c.metric])})"
        for c in constraints
        if c.clearly_violated(metrics)
    ]


def against_champion(
    evaluation: Evaluation, criteria: GateCriteria, metrics: Mapping[str, MetricValues]
) -> GateResult:
    """Compares the challenger with the champion.

    It passes if it is significantly better, if it is a useful replacement for a champion that
    violates a constraint, or if it is within the non-inferiority margin.
    """
    policy, metric, notes = evaluation.eval_set.policy, evaluation.common_metric(), []
    challenger, champion = evaluation.output[CHALLENGER], evaluation.output[CHAMPION]
    comparison = paired_comparison(
        evaluation.eval_set, challenger.prediction, champion.prediction, metric
    )
    if metric != (objective := policy.objective.metric):
        cause = f"{title(objective)} cannot be computed from one model's output"
        if all(evaluation.can_compute(name, objective) for name in metrics):
            cause = "one model has no threshold of its own to compare it at"
        notes.append(f"The models are compared on {title(metric)}, since {cause}.")

    def result(passed: bool, claim: str) -> GateResult:
        return GateResult(passed, comparison.verdict, f"{claim}. {comparison}", comparison, notes)

    if comparison.verdict == "better":
        return result(True, "It is better than the champion")
    violated = violations(policy.constraints, metrics[CHAMPION])
    # A champion with no threshold of its own may meet the constraint at the one its users apply.
    violated = violated if champion.threshold_source == "own" else []
    if violated and not violations(policy.constraints, metrics[CHALLENGER]):
        if (objection := replacement_objection(evaluation, metrics)) is None:
            reason = f"The champion {violated[0]}, and the challenger is not shown to violate any."
            return GateResult(True, "better", reason, comparison, notes)
        notes.append(
            f"The champion {violated[0]}, but the challenger does not fix that. {objection} "
            "Consider `retune` on the champion."
        )
    within = f"within the non-inferiority margin of {criteria.margin:g}"
    if criteria.margin > 0 and comparison.improvement_bounds[0] > -criteria.margin:
        return result(True, f"Compared with the champion, it is {within}")
    if comparison.verdict == "worse":
        return result(False, "It is worse than the champion")
    if criteria.margin > 0:
        return result(False, f"Compared with the champion, it is not proven to be {within}")
    return result(False, "It is not proven better than the champion")


def replacement_objection(
    evaluation: Evaluation, metrics: Mapping[str, MetricValues]
) -> str | None:
    """Returns why the challenger should not replace a champion that violates a constraint, if so.

    A model that predicts almost no positives is never shown to violate one, but is of no use.
    """
    constraints = evaluation.eval_set.policy.constraints
    shortfall = {
        name: sum(float(each.shortfall(values[each.metric])) for each in constraints)
        for name, values in metrics.items()
    }
    if shortfall[CHALLENGER] >= shortfall[CHAMPION]:
        return "It is no closer to meeting the constraint."
    if metrics[CHALLENGER]["recall_low"] <= metrics[CHALLENGER]["fpr_high"]:
        return "Its alerts are not shown to be better than random ones."
    result = against_baseline(evaluation)
    return None if result.passed else result.reason


def against_baseline(evaluation: Evaluation) -> GateResult:
    """Passes a challenger that beats chance and whose estimated cost is below the baseline's."""
    eval_set, prediction = evaluation.eval_set, evaluation.output[CHALLENGER].prediction
    trivial = baseline_prediction(eval_set.outcomes, eval_set.outcomes, eval_set.policy)
    metric = "cost" if eval_set.policy.costs is not None else "average_precision"
    comparison = None
    if evaluation.can_compute(CHALLENGER, metric):
        comparison = paired_comparison(eval_set, prediction, trivial, metric)
    p_value = permutation_p_value(eval_set.outcomes, prediction.scores, seed=0)
    chance = f"chance (permutation test, p = {p_value:.2g})"
    if p_value > SIGNIFICANCE:
        return GateResult(False, "not proven", f"It is no better than {chance}.", comparison)
    if comparison is None or metric != "cost":
        return GateResult(True, "better", f"It beats {chance}.", comparison)
    passed = comparison.difference < 0
    claim = "It costs no less than the baseline, which predicts one class for every row."
    if passed:
        doubt = "" if comparison.verdict == "better" else ", though not significantly"
        claim = f"It beats {chance}, and costs less than the baseline{doubt}."
    return GateResult(passed, comparison.verdict, f"{claim} {comparison}", comparison)
