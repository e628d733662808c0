"""A model's results in sentences that need no statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.evaluation.intervals import Ablation
from mlflow_imbalance.report.context import ModelContext, StudyContext
from mlflow_imbalance.report.text import (
    component_name,
    count,
    no_better_than_chance,
    number,
    percent,
    shortened,
    title,
    with_interval,
)

PER_ROWS = 1000
LONGEST_LABEL = 40
TABLED = ("average_precision", "roc_auc", "precision", "recall", "f1", "fpr", "alert_rate")
RANKED = ("ranked_precision", "ranked_recall", "ranked_cost")


@dataclass(frozen=True)
class Card:
    name: str
    value: str
    interval: str
    context: str = ""


def quoted(label: str) -> str:
    return f"“{shortened(label, LONGEST_LABEL)}”"


def money(per_row: float) -> str:
    return count(PER_ROWS * per_row)


def interval_of(model: ModelContext, metric: str) -> list[float]:
    """Its two ends, or nothing."""
    keys = f"{metric}_low", f"{metric}_high"
    return [model.scores[key] for key in keys if key in model.scores]


def interval(model: ModelContext, metric: str, shown: Callable[[float], str] = number) -> str:
    return " to ".join(map(shown, interval_of(model, metric)))


def outcome_sentence(model: ModelContext) -> str:
    cells, rows = model.shown.confusion, f"{len(model.shown.outcomes):,} {model.shown.name} rows"
    weighted = " (counts are weighted)" * model.shown.is_weighted
    if not model.binary:
        k, right = next(iter(model.shown.sweeps)), float(np.trace(cells))
        return (
            f"On {rows}{weighted}, it names the right class for {count(right)}. In the "
            f"rarest class, {quoted(model.labels[k])}, it finds {count(cells[k, k])} of "
            f"{count(cells[k].sum())}."
        )
    (_, fp), (fn, tp) = cells
    return (
        f"On {rows}{weighted}, it catches {count(tp)} of the {count(tp + fn)} that are "
        f"{quoted(model.labels[1])}, misses {count(fn)}, and raises {count(fp)} false "
        f"alert{'s' * bool(fp != 1)}."
    )


def constant_rule(model: ModelContext, k: int) -> str:
    if model.binary:
        return ("flagging nothing", "flagging every row")[k]
    return f"always answering {quoted(model.labels[k])}"


def money_sentence(model: ModelContext) -> str | None:
    if model.policy.costs is None:
        return None
    measures = model.shown.measures
    constant, savings = measures.constant_costs[:, 0], float(measures.savings[0])
    cheapest = int(constant.argmin())
    rivals = dict.fromkeys([0, cheapest] if model.binary else [cheapest])
    against = " and ".join(f"{money(constant[k])} for {constant_rule(model, k)}" for k in rivals)
    text = f"Per {PER_ROWS:,} rows it costs {money(measures.cost[0])}, against {against}"
    if savings <= 0:
        return f"{text}: it saves nothing."
    text += f": a saving of {money(savings)}"
    if "savings_low" not in model.scores:
        return f"{text}."
    doubt = ", which could be luck" * (model.scores["savings_low"] <= 0)
    return f"{text} (95% interval {interval(model, 'savings', money)}){doubt}."


def chance_sentence(model: ModelContext) -> str | None:
    return no_better_than_chance(model.metrics["chance_p_value"]) if model.at_chance else None


def optimism_sentence(model: ModelContext) -> str | None:
    """What the best of many trials owes to luck."""
    metric = model.policy.objective.metric
    if f"cv/{metric}_corrected" not in model.metrics:
        return None
    fair = with_interval(model.metrics, f"cv/{metric}_corrected")
    if model.prefix == "cv":
        return (
            "No rows were held out, so these figures come from the rows that chose the model, and "
            f"flatter it. Allowing for most of that, expect {title(metric)} of {fair}."
        )
    return (
        f"Cross-validated {title(metric)} was {number(model.metrics[f'cv/{metric}'])}, or {fair} "
        "after allowing for picking the best."
    )


def objective_sentence(model: ModelContext) -> str:
    metric = model.policy.objective.metric
    text = f"Its {title(metric)} is {with_interval(model.scores, metric)}"
    if METRICS[metric].baseline and metric in model.baseline:
        text += f", against {number(model.baseline[metric])} with no model"
    return f"{text}."


def cards(model: ModelContext) -> list[Card]:
    scores, shares = model.shown.measures, model.shown.confusion.sum(axis=1)
    common, mean = int(shares.argmax()), "" if model.binary else "mean over the classes"

    def share(name: str, metric: str, context: str) -> Card:
        ends = interval_of(model, metric)
        between = " to ".join(percent(end, *ends) for end in ends)
        return Card(name, percent(scores[metric][0]), between, context)

    by_chance = percent(model.baseline["average_precision"])
    always = f"always answering {quoted(model.labels[common])}"
    found = [
        share("Caught (recall)", "recall", mean or f"of all {quoted(model.labels[1])} rows"),
        share("Alerts that are right (precision)", "precision", mean or f"{by_chance} at random"),
        share("Accuracy", "accuracy", f"{percent(shares[common] / shares.sum())} by {always}"),
    ]
    if model.policy.costs is None:
        metric, value = "average_precision", number(scores.average_precision[0])
        context = f"{number(model.baseline[metric])} with no model"
        return [*found, Card("Average precision", value, interval(model, metric), context)]
    against = f"against {constant_rule(model, int(scores.constant_costs[:, 0].argmin()))}"
    saved = money(scores.savings[0]), interval(model, "savings", money)
    return [Card(f"Saved per {PER_ROWS:,} rows", *saved, against), *found]


def score_rows(model: ModelContext) -> list[Card]:
    """Every metric but accuracy, which is only shown beside that of the common class."""
    names = [model.policy.objective.metric, *TABLED, *RANKED, "log_loss", "brier"]
    names += ["cost", "savings"] * (model.policy.costs is not None)
    return [
        Card(
            title(name),
            number(model.scores[name]),
            interval(model, name),
            number(model.baseline[name])
            if METRICS[name].baseline and name in model.baseline
            else "",
        )
        for name in dict.fromkeys(names)
        if name in model.scores
    ]


def names_of(corrections: Sequence[Ablation], finding: str) -> str:
    found = [each for each in corrections if each.effect.finding == finding]
    return ", ".join(component_name(each.kind, each.name) for each in found)


def rebalancing_sentence(corrections: Sequence[Ablation], metric: str) -> str:
    if not corrections:
        return "Not measured: no two complete trials differ only in class weight or resampler."
    better, worse = names_of(corrections, "better"), names_of(corrections, "worse")
    harm = f" These made it worse: {worse}." * bool(worse)
    if better:
        return f"Yes: {title(metric)} improved beyond noise with {better}.{harm}"
    tried = "The one correction" if len(corrections) == 1 else f"The {len(corrections)} corrections"
    return f"No. {tried} tested did not improve {title(metric)} beyond noise.{harm}"


def calibration_sentence(corrections: Sequence[Ablation]) -> str:
    if not corrections:
        return "No calibrator was tried."
    if better := names_of(corrections, "better"):
        return f"Yes: log loss fell beyond noise with {better}."
    return "No. No calibrator lowered log loss clearly, and by enough to matter."


def description_lines(model: ModelContext, study: StudyContext) -> list[str]:
    """The whole study in three lines: the choice, what it does, and what to make of it."""
    score = optimism_sentence(model) if model.prefix == "cv" else None
    helped = rebalancing_sentence(study.rebalancing, model.policy.objective.metric)
    warned = f" Warnings in the report: {len(model.warnings)}." * bool(model.warnings)
    return [
        chance_sentence(model) or f"Chosen: {model.name}. {score or objective_sentence(model)}",
        " ".join(filter(None, [outcome_sentence(model), money_sentence(model)])),
        f"Did rebalancing help? {helped}{warned}",
    ]
