"""Compares models on the same rows, and decides whether a challenger may replace the champion."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.metric_properties import METRICS, SHORT_NAMES, metric_name
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.intervals import paired_difference
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.scoring import trivial_prediction
from mlflow_imbalance.evaluation.subgroups import break_down, safe_keys, subgroup_metrics
from mlflow_imbalance.production.eval_set import EvalSet, Evaluation
from mlflow_imbalance.report.text import number, signed, title

Verdict = Literal["better", "not proven", "worse"]
# Below this the bootstrap is far surer than it should be.
FEWEST_TO_COMPARE = 10
# Two copies of one model differ by rounding at most.
NO_DIFFERENCE = 1e-9

CHALLENGER, CHAMPION = "the challenger", "the champion"
# The permutation test is exact however few the rows are.
FEWEST_AGAINST_CHANCE = 3
FLOOR = re.compile(r"\s*([\w/-]+)\s*([<>]?)=\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*")
MetricValues = Mapping[str, float]


@dataclass(frozen=True)
class PairedComparison:
    """First minus second. `low` and `high` are each a one-sided bound."""

    metric: str
    difference: float
    low: float
    high: float
    total_weight: float
    risk: float = SIGNIFICANCE

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most by which the first is better."""
        least, most = sorted(METRICS[self.metric].sign * end for end in (self.low, self.high))
        return least, most

    @property
    def verdict(self) -> Verdict:
        least, most = self.gains
        if least > NO_DIFFERENCE:
            return "better"
        return "worse" if most < -NO_DIFFERENCE else "not proven"

    def describe(self) -> dict[str, Any]:
        ends = {"difference": self.difference, "low": self.low, "high": self.high}
        if self.metric.endswith("cost"):
            ends |= {f"total_{name}": value * self.total_weight for name, value in ends.items()}
        return {"verdict": self.verdict, "metric": self.metric, **ends}

    def __str__(self) -> str:
        value, low, high = map(signed, (self.difference, self.low, self.high))
        bounds = f"one-sided {100 * (1 - self.risk):.3g}% bounds: at least {low}, at most {high}"
        text = f"{title(self.metric)} {value} ({bounds})"
        if self.metric.endswith("cost"):
            text += f", or {signed(self.total_weight * self.difference)} over all these rows"
        return text


def paired_comparison(
    eval_set: EvalSet,
    first: Prediction,
    second: Prediction,
    metric: str,
    risk: float = SIGNIFICANCE,
) -> PairedComparison:
    gap = paired_difference(eval_set.outcomes, first, second, eval_set.policy, metric, tail=risk)
    return PairedComparison(
        metric, gap.value, gap.low, gap.high, float(eval_set.outcomes.weight.sum()), risk
    )


@dataclass(frozen=True)
class Floor:
    """The worst value that a metric may have: a ceiling, where lower is better."""

    metric: str
    bound: float

    @property
    def sign(self) -> int:
        return METRICS[metric_name(self.metric)].sign

    def fault(self, metrics: MetricValues) -> str | None:
        if self.metric not in metrics:
            known = ", ".join(name for name in metrics if not name.endswith(("_low", "_high")))
            raise InputError(f"--floor names {self.metric!r}. Choose among {known}.")
        value = metrics[self.metric]
        if self.sign * (value - self.bound) >= 0:
            return None
        side = "below the floor" if self.sign > 0 else "above the ceiling"
        return f"Its {title(self.metric)}, {number(value)}, is {side} of {self.bound:g}."


def parse_floors(texts: Iterable[str]) -> tuple[Floor, ...]:
    floors = []
    for text in texts:
        if (found := FLOOR.fullmatch(text)) is None:
            raise InputError(f"--floor is {text!r}. Write it as METRIC=VALUE, as in recall=0.8.")
        floor = Floor(SHORT_NAMES.get(found[1], found[1]), float(found[3]))
        if metric_name(floor.metric) in METRICS and found[2] == ("<" if floor.sign > 0 else ">"):
            raise InputError(f"--floor is {text!r}, which would bar the better values. Use '='.")
        floors.append(floor)
    return tuple(floors)


@dataclass(frozen=True)
class GateCriteria:
    """`margin` is by how much a challenger may be worse, in the objective's units."""

    margin: float = 0.0
    floors: Sequence[Floor] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise InputError(f"--margin is {self.margin}, but it should be 0 or more.")


@dataclass(frozen=True)
class GateResult:
    """Without a champion, `paired_comparison` is against having no model."""

    passed: bool
    verdict: Verdict
    reason: str
    evaluation: Evaluation | None = None
    comparison: PairedComparison | None = None
    metrics: Mapping[str, MetricValues] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @classmethod
    def not_compared(cls, reason: str, evaluation: Evaluation | None = None) -> "GateResult":
        return cls(False, "not proven", reason, evaluation)


def run_gate(evaluation: Evaluation, criteria: GateCriteria) -> GateResult:
    contested = CHAMPION in evaluation.output
    try:
        evaluation.require_rows(
            FEWEST_TO_COMPARE if contested else FEWEST_AGAINST_CHANCE,
            "Supply --data with more labelled rows that no model here was trained on.",
        )
    except InputError as error:
        return GateResult.not_compared(str(error), evaluation)
    metrics = {name: evaluation.metrics(name) for name in evaluation.output}
    metrics[CHALLENGER] |= subgroup_figures(evaluation, criteria.floors)
    constraints = evaluation.eval_set.policy.constraints
    gate_result = (
        against_champion(evaluation, criteria, metrics)
        if contested
        else against_baseline(evaluation)
    )
    faults = [f"It {breach}." for breach in violations(constraints, metrics[CHALLENGER])]
    if constraints and metrics[CHALLENGER]["alert_rate"] == 0:
        faults.append("It flags nothing, which keeps a limit only in name.")
    output = evaluation.output[CHALLENGER]
    if output.gives == "probabilities" and is_constant(output.prediction.probability):
        faults.append("It gives practically the same probability to every row.")
    faults += filter(None, (floor.fault(metrics[CHALLENGER]) for floor in criteria.floors))
    if faults:
        reasons = faults if gate_result.passed else [gate_result.reason, *faults]
        gate_result = replace(gate_result, passed=False, reason=" ".join(reasons))
    return replace(
        gate_result,
        evaluation=evaluation,
        metrics=metrics,
        notes=[*evaluation.notes, *gate_result.notes],
    )


def subgroup_figures(evaluation: Evaluation, floors: Iterable[Floor]) -> dict[str, float]:
    """The challenger's, for the columns that floors such as subgroup/sex/recall_gap name."""
    keys = {floor.metric.split("/")[1] for floor in floors if floor.metric.startswith("subgroup/")}
    eval_set, prediction = evaluation.eval_set, evaluation.output[CHALLENGER].prediction
    columns = {
        n: values for n, values in eval_set.source.frame.items() if safe_keys([n])[0] in keys
    }
    return subgroup_metrics(break_down(columns, eval_set.outcomes, prediction, eval_set.policy))


def violations(constraints: Iterable[Constraint], metrics: MetricValues) -> list[str]:
    """Only a limit that the metric's whole 95% interval misses is broken."""
    return [
        f"breaks the limit {constraint}, with {number(metrics[constraint.metric])}"
        for constraint in constraints
        if constraint.clearly_missed(metrics)
    ]


def against_champion(
    evaluation: Evaluation, criteria: GateCriteria, metrics: Mapping[str, MetricValues]
) -> GateResult:
    eval_set, metric = evaluation.eval_set, evaluation.common_metric()
    first, second = (evaluation.output[name].prediction for name in (CHALLENGER, CHAMPION))
    result = paired_comparison(eval_set, first, second, metric)
    notes = []
    if metric != eval_set.policy.objective.metric:
        wanted = title(eval_set.policy.objective.metric)
        lacking = any(
            not evaluation.can_compute(name, eval_set.policy.objective.metric) for name in metrics
        )
        cause = f"a model's output has no {wanted}" if lacking else "a model's cut was never chosen"
        notes.append(f"Compared by {title(metric)}, since {cause}.")
    gate_result = GateResult(True, result.verdict, "", comparison=result, notes=notes)
    if result.verdict == "better":
        return replace(gate_result, reason=f"It is better than the champion: {result}.")
    broken = violations(eval_set.policy.constraints, metrics[CHAMPION])
    # A champion without a chosen cut may keep the limit at whichever cut its users apply.
    broken = broken if evaluation.output[CHAMPION].cut == "own" else []
    if broken and not violations(eval_set.policy.constraints, metrics[CHALLENGER]):
        if (objection := replacement_objection(evaluation, metrics)) is None:
            reason = f"The champion {broken[0]}, and the challenger is not shown to."
            return replace(gate_result, verdict="better", reason=reason)
        notes.append(
            f"The champion {broken[0]}, but the challenger is no way out. {objection} "
            "Consider `retune` on the champion."
        )
    if criteria.margin > 0 and result.gains[0] > -criteria.margin:
        reason = f"It is no worse than the champion by the margin of {criteria.margin:g}: {result}."
        return replace(gate_result, reason=reason)
    if result.verdict == "worse":
        return replace(
            gate_result, passed=False, reason=f"It is worse than the champion: {result}."
        )
    claim = f"within the margin of {criteria.margin:g} of" if criteria.margin else "better than"
    reason = f"It is not proven {claim} the champion: {result}."
    return replace(gate_result, passed=False, reason=reason)


def replacement_objection(
    evaluation: Evaluation, metrics: Mapping[str, MetricValues]
) -> str | None:
    """A model that flags next to nothing is never shown to break a limit, and is of no use."""
    own = metrics[CHALLENGER]
    missed = {
        name: sum(
            float(constraint.shortfall(each[constraint.metric]))
            for constraint in evaluation.eval_set.policy.constraints
        )
        for name, each in metrics.items()
    }
    if missed[CHALLENGER] >= missed[CHAMPION]:
        return "It is no nearer the limit."
    if own["recall_low"] <= own["fpr_high"]:
        return "Its alerts are not shown to be better than random ones."
    useful = against_baseline(evaluation)
    return None if useful.passed else useful.reason


def against_baseline(evaluation: Evaluation) -> GateResult:
    eval_set, prediction = evaluation.eval_set, evaluation.output[CHALLENGER].prediction
    trivial = trivial_prediction(eval_set.outcomes, eval_set.outcomes, eval_set.policy)
    metric = "cost" if eval_set.policy.costs is not None else "average_precision"
    result = None
    if evaluation.can_compute(CHALLENGER, metric):
        result = paired_comparison(eval_set, prediction, trivial, metric)
    chance = permutation_p_value(eval_set.outcomes, prediction.scores, seed=0)
    test = f"(permutation test, p = {chance:.2g})"
    if chance > SIGNIFICANCE:
        return GateResult(
            False, "not proven", f"It is no better than chance {test}.", comparison=result
        )
    if result is None or metric != "cost":
        return GateResult(True, "better", f"It beats chance {test}.", comparison=result)
    trivial_rule = f"giving every row the same answer: {result}"
    if result.difference < 0:
        reason = f"It beats chance {test}, and costs less than {trivial_rule}."
        return GateResult(True, "better", reason, comparison=result)
    return GateResult(
        False, result.verdict, f"It costs no less than {trivial_rule}.", comparison=result
    )
