"""Formats numbers, and the names of metrics and components, for people to read."""

import math
import re
from collections.abc import Mapping, Sequence

from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.model.rules import Rule, ThresholdRule

MAX_LABEL_LENGTH = 40
COMPONENT_TITLES = {
    "class_weight": {"balanced": "balanced class weights", "ratio": "tuned class weights"},
    "resampler": {
        "under": "undersampling",
        "over": "oversampling",
        "smote": "SMOTE",
        "borderline_smote": "borderline SMOTE",
        "adasyn": "ADASYN",
        "tomek": "Tomek links",
        "enn": "edited nearest neighbours",
        "smote_under": "SMOTE with undersampling",
        "smote_tomek": "SMOTE with Tomek links",
        "smote_enn": "SMOTE with edited nearest neighbours",
    },
    "features": {
        "pairs": "pairs of numbers",
        "rates": "target rates of categories",
        "relative": "numbers relative to their category",
    },
    "calibration": {"isotonic": "isotonic regression", "temperature": "temperature scaling"},
}


def title(metric: str) -> str:
    """Returns a metric's name as it is written in a sentence."""
    return METRICS[metric].title if metric in METRICS else metric.replace("_", " ")


def component_title(kind: str, name: str) -> str:
    """Returns a component's name as it is written in a sentence."""
    return COMPONENT_TITLES[kind].get(name, f"{name} {kind.replace('_', ' ')}")


def describe_rule(rule: Rule, roles: Roles) -> str:
    """Returns a sentence that says what a decision rule predicts, and when."""
    if not isinstance(rule, ThresholdRule):
        return "Predicts a class from all the probabilities, weighted by costs or by class."
    predicts = f"Predicts {target_equals(roles, roles.labels[1])}"
    if rule.row_costs is not None:
        return f"{predicts} when, by the row's own costs, that {required_saving(rule.threshold)}."
    return f"{predicts} when the probability is at least {rule.threshold:.3g}."


def target_equals(roles: Roles, label: object) -> str:
    """Names a class as in `fraud = 1`. The estimator calls its unnamed target "(y)"."""
    return f"{'y' if roles.target == '(y)' else roles.target} = {label!r}"


def required_saving(threshold: float) -> str:
    """Describes a threshold on a row's expected saving."""
    if abs(threshold) < 1e-300:
        return "lowers the expected cost"
    if threshold < 0:
        return f"lowers the expected cost, or raises it by at most {number(-threshold)}"
    return f"lowers the expected cost by at least {number(threshold)}"


def quoted(label: object) -> str:
    return f"“{shortened(label, MAX_LABEL_LENGTH)}”"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float) -> str:
    """Formats a metric. It has three decimals only up to 1, since 38.807 looks like thousands."""
    size = abs(value)
    if size >= 100:
        return with_minus(f"{value:,.0f}")
    if size > 1:
        return with_minus(f"{value:.{1 if size >= 10 else 2}f}")
    return with_minus(f"{value:.3f}" if size >= 0.01 or value == 0 else f"{value:.2g}")


def with_minus(digits: str) -> str:
    return re.sub("^-", "−", digits)


def with_interval(metrics: Mapping[str, float], key: str) -> str:
    """Formats the metric under `key`, followed by its interval if it has one."""
    if f"{key}_low" not in metrics:
        return number(metrics[key])
    value, low, high = (number(metrics[key + end]) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def signed(value: float) -> str:
    """Formats a difference with its sign, or as 0 if it rounds to nothing."""
    size = f"{abs(value):.5f}" if abs(value) < 0.001 else number(abs(value))
    return ("+" if value > 0 else "−") + size if size.strip("0.") else "0"


def count(value: float) -> str:
    """Formats a number of rows or a sum of money. Weights and prices may leave a fraction."""
    if abs(value) >= 100 or math.isclose(value, round(value), abs_tol=1e-9):
        return with_minus(f"{round(value):,}")
    return with_minus(f"{value:.3g}")


def percent(share: float, *beside: float) -> str:
    """Formats a share with as many decimals as those `beside` it.

    Only an exact 0 or 1 is written as 0% or 100%.
    """
    if math.isnan(share):
        return "–"
    return f"{100 * share:.{max(map(percent_decimals, (share, *beside)))}f}%"


def percent_decimals(share: float) -> int:
    distance = min(abs(share), abs(1 - share))
    return 0 if distance < 1e-9 else max(1, -math.floor(math.log10(100 * distance)) + 1)


def shortened(text: object, max_length: int) -> str:
    """Returns the text on one line, ending in an ellipsis if it had to be cut."""
    line = " ".join(str(text).split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def summary_metrics(policy: Policy) -> list[str]:
    """Returns the metrics that terminal output lists where they exist, the objective first."""
    names = [policy.objective.metric, "average_precision", "precision", "recall"]
    names += ["cost", "savings"] if policy.costs else ["f1"]
    names += [constraint.metric for constraint in policy.constraints]
    names += ["precision_at_k", "ranked_precision", "ranked_recall", "ranked_savings"]
    return list(dict.fromkeys(names))


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the rows of a table as indented lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def metric_table(policy: Policy, models: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Returns the lines of a table with a row for each metric and a column for each model."""
    rows = [["", *models]]
    for name in summary_metrics(policy):
        cells = [with_interval(each, name) if name in each else "" for each in models.values()]
        if any(cells):
            rows.append([title(name), *cells])
    return align_columns(rows)
