"""Names of metrics, and numbers as people read them."""

import math
import re
from collections.abc import Mapping, Sequence

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.policy import Policy

ONE_PROBABILITY = "This model gives practically the same probability to every row."


def title(metric: str) -> str:
    return METRICS[metric].title if metric in METRICS else metric.replace("_", " ")


def component_name(kind: str, name: str) -> str:
    return f"{name} weights" if kind == "class_weight" else name


def no_better_than_chance(p_value: float) -> str:
    return (
        "This model is no better than chance: shuffled labels score as well (permutation test, "
        f"p = {p_value:.2f}). Do not act on it."
    )


def dearer_than_no_model(savings: float) -> str:
    return (
        f"These decisions cost {number(-savings)} a row more than giving every row the same answer."
    )


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float) -> str:
    """Three decimals only up to 1, since 38.807 could be taken for thousands."""
    size = abs(value)
    if size >= 100:
        return with_minus(f"{value:,.0f}")
    if size > 1:
        return with_minus(f"{value:.{1 if size >= 10 else 2}f}")
    return with_minus(f"{value:.3f}" if size >= 0.01 or value == 0 else f"{value:.2g}")


def with_minus(digits: str) -> str:
    return re.sub("^-", "−", digits)


def with_interval(metrics: Mapping[str, float], key: str) -> str:
    if f"{key}_low" not in metrics:
        return number(metrics[key])
    value, low, high = (number(metrics[key + end]) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def signed(value: float) -> str:
    size = f"{abs(value):.5f}" if abs(value) < 0.001 else number(abs(value))
    return ("+" if value > 0 else "−") + size if size.strip("0.") else "0"


def count(value: float) -> str:
    """A number of rows or a sum of money. Weights and prices may leave a fraction."""
    if abs(value) >= 100 or math.isclose(value, round(value), abs_tol=1e-9):
        return with_minus(f"{round(value):,}")
    return with_minus(f"{value:.3g}")


def percent(share: float, *beside: float) -> str:
    """Never rounds to 0% or 100% what is not. It has as many decimals as those `beside` it."""
    if math.isnan(share):
        return "–"
    return f"{100 * share:.{max(map(percent_decimals, (share, *beside)))}f}%"


def percent_decimals(share: float) -> int:
    distance = min(abs(share), abs(1 - share))
    return 0 if distance < 1e-9 else max(1, -math.floor(math.log10(100 * distance)) + 1)


def shortened(text: object, longest: int) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= longest else line[: longest - 1] + "…"


def shown_metrics(policy: Policy) -> list[str]:
    names = [policy.objective.metric, "average_precision", "precision", "recall"]
    names += ["cost", "savings"] if policy.costs else ["f1"]
    names += [constraint.metric for constraint in policy.constraints]
    names += ["precision_at_k", "ranked_precision", "ranked_recall", "ranked_savings"]
    return list(dict.fromkeys(names))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def metric_table(policy: Policy, models: Mapping[str, Mapping[str, float]]) -> list[str]:
    rows = [["", *models]]
    for name in shown_metrics(policy):
        cells = [with_interval(each, name) if name in each else "" for each in models.values()]
        rows += [[title(name), *cells]] * any(cells)
    return aligned(rows)
