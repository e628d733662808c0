"""Puts a model's results into words, for the terminal, report, notebook and run description."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.intervals import Ablation
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.context import ModelContext, StudyContext
from mlflow_imbalance.report.text import (
    capital,
    component_title,
    count,
    number,
    percent,
    quoted,
    title,
    with_interval,
)

BASELINE = "The baseline is the best prediction that ignores the features."
TABLE_METRICS = ("average_precision", "roc_auc", "precision", "recall", "f1", "fpr", "alert_rate")
RANKED_METRICS = ("ranked_precision", "ranked_recall", "ranked_cost")


@dataclass(frozen=True)
class MetricDisplay:
    """Holds a metric as text: its name, value, 95% interval and what to compare it with."""

    name: str
    value: str
    interval: str
    reference: str


def per_thousand(per_row: float) -> str:
    return count(1000 * per_row)


def interval_ends(model: ModelContext, metric: str) -> list[float]:
    """Returns the two ends of a metric's interval, or an empty list if it has none."""
    return [model.scores[key] for key in (f"{metric}_low", f"{metric}_high") if key in model.scores]


def interval(model: ModelContext, metric: str, as_text: Callable[[float], str] = number) -> str:
    return " to ".join(map(as_text, interval_ends(model, metric)))


def baseline_value(model: ModelContext, metric: str) -> str:
    """Returns the baseline's value of a metric, or an empty string if that is not informative."""
    key = f"baseline/{metric}"
    informative = METRICS[metric].shows_baseline or metric == model.policy.objective.metric
    return number(model.metrics[key]) if informative and key in model.metrics else ""


def against_baseline(model: ModelContext, metric: str) -> str:
    """Returns a metric's value and interval, followed by the baseline's value if informative."""
    value, baseline = with_interval(model.scores, metric), baseline_value(model, metric)
    return f"{value}, against {baseline} for the baseline" if baseline else value


def trials_sentence(trial_counts: Mapping[str, int]) -> str:
    return f"Trials: {', '.join(f'{n} {state}' for state, n in trial_counts.items() if n)}."


def confusion_sentence(model: ModelContext) -> str:
    rows, cells = model.reported, model.reported.confusion
    weighted = " (counts are weighted)" if rows.is_weighted else ""
    start = f"On {len(rows.outcomes):,} {rows.name} rows{weighted}, the model"
    if not model.binary:
        k = next(iter(rows.curves))
        return (
            f"{start} predicts the right class for {count(float(np.trace(cells)))}. In the rarest "
            f"class, {quoted(model.labels[k])}, it finds {count(cells[k, k])} of "
            f"{count(cells[k].sum())}."
        )
    (_, fp), (fn, tp) = cells
    return (
        f"{start} finds {count(tp)} of the {count(tp + fn)} that are {quoted(model.labels[1])} and "
        f"misses {count(fn)}, with {count(fp)} false {'positive' if fp == 1 else 'positives'}."
    )


def always(model: ModelContext, k: int) -> str:
    """Names the rule that predicts class `k` for every row."""
    return f"always predicting {quoted(model.labels[k])}"


def cost_sentence(model: ModelContext) -> str:
    """Compares the cost with that of constant predictions. It is empty without costs."""
    if model.policy.costs is None:
        return ""
    metrics = model.reported.metrics
    constant, savings = metrics.constant_costs[:, 0], float(metrics.savings[0])
    cost, cheapest = per_thousand(metrics.cost[0]), int(constant.argmin())
    classes = dict.fromkeys([0, cheapest] if model.binary else [cheapest])
    others = [f"{per_thousand(constant[k])} for {always(model, k)}" for k in classes]
    text = f"Per 1,000 rows it costs {cost}, against {' and '.join(others)}"
    if savings <= 0:
        return f"{text}, so it saves nothing."
    text += f", so it saves {per_thousand(savings)}"
    if "savings_low" not in model.scores:
        return f"{text}."
    doubt = ", which could be due to chance" if model.scores["savings_low"] <= 0 else ""
    return f"{text} (95% interval {interval(model, 'savings', per_thousand)}){doubt}."


def chance_sentence(p_value: float) -> str:
    return (
        "This model is no better than chance: shuffled labels score as well (permutation test, "
        f"p = {p_value:.2f}). Do not act on it."
    )


def result_warnings(savings: float, probability: Floats | None, p_value: float) -> list[str]:
    """Warns of a model that loses money, gives every row one probability, or ranks by chance."""
    warnings = []
    if savings < 0:
        warnings.append(
            f"These decisions cost {number(-savings)} more per row than the baseline, which "
            "predicts one class for every row."
        )
    if probability is not None and is_constant(probability):
        warnings.append("This model gives practically the same probability to every row.")
    if p_value > SIGNIFICANCE:
        warnings.append(chance_sentence(p_value))
    return warnings


def selection_bias_sentence(model: ModelContext) -> str:
    """Gives the cross-validated objective corrected for picking the best trial, if it is known."""
    metric = model.policy.objective.metric
    if f"cv/{metric}_corrected" not in model.metrics:
        return ""
    text = (
        f"On the training rows, cross-validated {title(metric)} is "
        f"{number(model.metrics[f'cv/{metric}'])}. Corrected for the selection bias of picking the "
        f"best trial, it is {with_interval(model.metrics, f'cv/{metric}_corrected')}."
    )
    if model.prefix != "cv":
        return text
    return (
        "There is no test set, so all metrics come from the rows that chose the model and are "
        f"optimistic. {text} That removes most of the bias, and no other metric is corrected."
    )


def headline_metrics(model: ModelContext) -> list[MetricDisplay]:
    """Returns the four metrics at the top of the report."""
    metrics, support = model.reported.metrics, model.reported.confusion.sum(axis=1)
    majority, macro = int(support.argmax()), "" if model.binary else "mean over the classes"

    def share(metric: str, reference: str) -> MetricDisplay:
        ends = interval_ends(model, metric)
        between = " to ".join(percent(end, *ends) for end in ends)
        return MetricDisplay(capital(metric), percent(metrics[metric][0]), between, reference)

    metric, by_chance = "average_precision", model.metrics["baseline/average_precision"]
    trivial = f"{percent(support[majority] / support.sum())} by {always(model, majority)}"
    shares = [
        share("recall", macro or f"of all {quoted(model.labels[1])} rows are found"),
        share("precision", macro or f"against {percent(by_chance)} for random alerts"),
        share("accuracy", trivial),
    ]
    if model.policy.costs is None:
        values = number(metrics[metric][0]), interval(model, metric)
        reference = f"{baseline_value(model, metric)} for the baseline"
        return [*shares, MetricDisplay("Average precision", *values, reference)]
    values = per_thousand(metrics.savings[0]), interval(model, "savings", per_thousand)
    reference = f"against {always(model, int(metrics.constant_costs[:, 0].argmin()))}"
    return [MetricDisplay("Savings per 1,000 rows", *values, reference), *shares]


def table_metrics(model: ModelContext) -> list[MetricDisplay]:
    """Returns the report's table. Accuracy is left out, since it misleads when shown alone."""
    names = [model.policy.objective.metric, *TABLE_METRICS, *RANKED_METRICS, "log_loss", "brier"]
    if model.policy.costs is not None:
        names += ["cost", "savings"]
    scores = {name: number(model.scores[name]) for name in names if name in model.scores}
    return [
        MetricDisplay(title(name), value, interval(model, name), baseline_value(model, name))
        for name, value in scores.items()
    ]


def methods_found(ablations: Sequence[Ablation], finding: str) -> str:
    """Lists the methods whose effect is `finding`, as "a, b and c"."""
    names = [component_title(a.kind, a.name) for a in ablations if a.effect.finding == finding]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def rebalancing_sentence(ablations: Sequence[Ablation], metric: str) -> str:
    """Answers the question "Did rebalancing help?"."""
    if not ablations:
        return "Not measured: no two complete trials differ only in class weight or resampler."
    return effects_sentence(ablations, metric)


def effects_sentence(ablations: Sequence[Ablation], metric: str) -> str:
    """Says which of some methods, each compared with using none, helped or hurt."""
    better, worse = methods_found(ablations, "better"), methods_found(ablations, "worse")
    harm = f" {capital(worse)} made it worse." if worse else ""
    if better:
        return f"Yes. {capital(better)} significantly improved {title(metric)}.{harm}"
    tested = ", ".join(component_title(each.kind, each.name) for each in ablations)
    return f"Not measurably. No method was shown to improve {title(metric)} ({tested}).{harm}"


def calibration_sentence(ablations: Sequence[Ablation]) -> str:
    """Answers the question "Did calibration help?"."""
    if not ablations:
        return "No calibrator was tried."
    if better := methods_found(ablations, "better"):
        return f"Yes. {capital(better)} significantly lowered log loss."
    return "Not measurably. No calibrator lowered log loss significantly and by enough to matter."


def description_lines(model: ModelContext, study: StudyContext) -> list[str]:
    """Returns the run's description: the chosen model, its results, and what rebalancing did."""
    metric = model.policy.objective.metric
    if model.at_chance:
        chosen = chance_sentence(model.metrics["chance_p_value"])
    elif model.prefix == "cv":
        chosen = f"Chosen: {model.name}. {selection_bias_sentence(model)}"
    else:
        chosen = f"Chosen: {model.name}. Its {title(metric)} is {against_baseline(model, metric)}."
    warned = f" Warnings in the report: {len(model.warnings)}." if model.warnings else ""
    features = [effects_sentence(study.features, metric)] if study.features else []
    return [
        chosen,
        " ".join(filter(None, [confusion_sentence(model), cost_sentence(model), model.refit])),
        *(f"Did generated features help? {answer}" for answer in features),
        f"Did rebalancing help? {rebalancing_sentence(study.rebalancing, metric)}{warned}",
    ]
