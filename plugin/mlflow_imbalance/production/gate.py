"""Decides whether a challenger may replace the champion. It knows nothing of the registry."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.decision.metric_properties import METRICS, SHORT_NAMES, metric_name
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.baseline import trivial_prediction
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.subgroup_metrics import safe_keys, subgroup_metrics
from mlflow_imbalance.evaluation.subgroups import break_down
from mlflow_imbalance.production.contest import FEWEST_TO_COMPARE, Contest, Verdict, contest
from mlflow_imbalance.production.exam import Sitting
from mlflow_imbalance.report.wording import number, title

CHALLENGER, CHAMPION = "the challenger", "the champion"
# The permutation test is exact however few the rows are.
FEWEST_AGAINST_CHANCE = 3
FLOOR = re.compile(r"\s*([\w/-]+)\s*([<>]?)=\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*")
Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Floor:
    """The worst value that a metric may have: a ceiling, where lower is better."""

    metric: str
    bound: float

    @property
    def sign(self) -> int:
        return METRICS[metric_name(self.metric)].sign

    def fault(self, metrics: Metrics) -> str | None:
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
class Bar:
    """`margin` is by how much a challenger may be worse, in the objective's units."""

    margin: float = 0.0
    floors: Sequence[Floor] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise InputError(f"--margin is {self.margin}, but it should be 0 or more.")


@dataclass(frozen=True)
class Ruling:
    """Without a champion, `contest` is against having no model."""

    passed: bool
    verdict: Verdict
    reason: str
    sitting: Sitting | None = None
    contest: Contest | None = None
    metrics: Mapping[str, Metrics] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @classmethod
    def unjudged(cls, reason: str, sitting: Sitting | None = None) -> "Ruling":
        return cls(False, "not proven", reason, sitting)


def rule_on(sitting: Sitting, bar: Bar) -> Ruling:
    contested = CHAMPION in sitting.answers
    try:
        sitting.require_rows(
            FEWEST_TO_COMPARE if contested else FEWEST_AGAINST_CHANCE,
            "Supply --data with more labelled rows that no model here was trained on.",
        )
    except InputError as error:
        return Ruling.unjudged(str(error), sitting)
    metrics = {name: sitting.metrics(name) for name in sitting.answers}
    metrics[CHALLENGER] |= subgroup_figures(sitting, bar.floors)
    limits = sitting.exam.policy.limits
    ruling = against_champion(sitting, bar, metrics) if contested else against_nothing(sitting)
    faults = [f"It {breach}." for breach in breaches(limits, metrics[CHALLENGER])]
    if limits and metrics[CHALLENGER]["alert_rate"] == 0:
        faults.append("It flags nothing, which keeps a limit only in name.")
    answers = sitting.answers[CHALLENGER]
    if answers.gives == "probabilities" and is_constant(answers.prediction.probability):
        faults.append("It gives practically the same probability to every row.")
    faults += filter(None, (floor.fault(metrics[CHALLENGER]) for floor in bar.floors))
    if faults:
        reasons = faults if ruling.passed else [ruling.reason, *faults]
        ruling = replace(ruling, passed=False, reason=" ".join(reasons))
    return replace(ruling, sitting=sitting, metrics=metrics, notes=[*sitting.notes, *ruling.notes])


def subgroup_figures(sitting: Sitting, floors: Iterable[Floor]) -> dict[str, float]:
    """The challenger's, for the columns that floors such as subgroup/sex/recall_gap name."""
    keys = {floor.metric.split("/")[1] for floor in floors if floor.metric.startswith("subgroup/")}
    exam, prediction = sitting.exam, sitting.answers[CHALLENGER].prediction
    columns = {n: values for n, values in exam.source.frame.items() if safe_keys([n])[0] in keys}
    return subgroup_metrics(break_down(columns, exam.outcomes, prediction, exam.policy))


def breaches(limits: Iterable[Limit], metrics: Metrics) -> list[str]:
    """Only a limit that the metric's whole 95% interval misses is broken."""
    return [
        f"breaks the limit {limit}, with {number(metrics[limit.metric])}"
        for limit in limits
        if limit.clearly_missed(metrics)
    ]


def against_champion(sitting: Sitting, bar: Bar, metrics: Mapping[str, Metrics]) -> Ruling:
    exam, metric = sitting.exam, sitting.common_metric()
    first, second = (sitting.answers[name].prediction for name in (CHALLENGER, CHAMPION))
    result = contest(exam, first, second, metric)
    notes = []
    if metric != exam.policy.objective.metric:
        wanted = title(exam.policy.objective.metric)
        lacking = any(not sitting.can_judge(name, exam.policy.objective.metric) for name in metrics)
        cause = f"a model's output has no {wanted}" if lacking else "a model's cut was never chosen"
        notes.append(f"Compared by {title(metric)}, since {cause}.")
    ruling = Ruling(True, result.verdict, "", contest=result, notes=notes)
    if result.verdict == "better":
        return replace(ruling, reason=f"It is better than the champion: {result}.")
    broken = breaches(exam.policy.limits, metrics[CHAMPION])
    # A champion without a chosen cut may keep the limit at whichever cut its users apply.
    broken = broken if sitting.answers[CHAMPION].cut == "own" else []
    if broken and not breaches(exam.policy.limits, metrics[CHALLENGER]):
        if (objection := no_way_out(sitting, metrics)) is None:
            reason = f"The champion {broken[0]}, and the challenger is not shown to."
            return replace(ruling, verdict="better", reason=reason)
        notes.append(
            f"The champion {broken[0]}, but the challenger is no way out. {objection} "
            "Consider `retune` on the champion."
        )
    if bar.margin > 0 and result.gains[0] > -bar.margin:
        reason = f"It is no worse than the champion by the margin of {bar.margin:g}: {result}."
        return replace(ruling, reason=reason)
    if result.verdict == "worse":
        return replace(ruling, passed=False, reason=f"It is worse than the champion: {result}.")
    claim = f"within the margin of {bar.margin:g} of" if bar.margin else "better than"
    reason = f"It is not proven {claim} the champion: {result}."
    return replace(ruling, passed=False, reason=reason)


def no_way_out(sitting: Sitting, metrics: Mapping[str, Metrics]) -> str | None:
    """A model that flags next to nothing is never shown to break a limit, and is of no use."""
    own = metrics[CHALLENGER]
    missed = {
        name: sum(
            float(limit.shortfall(each[limit.metric])) for limit in sitting.exam.policy.limits
        )
        for name, each in metrics.items()
    }
    if missed[CHALLENGER] >= missed[CHAMPION]:
        return "It is no nearer the limit."
    if own["recall_low"] <= own["fpr_high"]:
        return "Its alerts are not shown to be better than random ones."
    useful = against_nothing(sitting)
    return None if useful.passed else useful.reason


def against_nothing(sitting: Sitting) -> Ruling:
    exam, prediction = sitting.exam, sitting.answers[CHALLENGER].prediction
    trivial = trivial_prediction(exam.outcomes, exam.outcomes, exam.policy)
    metric = "cost" if exam.policy.costs is not None else "average_precision"
    result = None
    if sitting.can_judge(CHALLENGER, metric):
        result = contest(exam, prediction, trivial, metric)
    chance = permutation_p_value(exam.outcomes, prediction.scores, seed=0)
    test = f"(permutation test, p = {chance:.2g})"
    if chance > SIGNIFICANCE:
        return Ruling(False, "not proven", f"It is no better than chance {test}.", contest=result)
    if result is None or metric != "cost":
        return Ruling(True, "better", f"It beats chance {test}.", contest=result)
    trivial_rule = f"giving every row the same answer: {result}"
    if result.difference < 0:
        reason = f"It beats chance {test}, and costs less than {trivial_rule}."
        return Ruling(True, "better", reason, contest=result)
    return Ruling(False, result.verdict, f"It costs no less than {trivial_rule}.", contest=result)
