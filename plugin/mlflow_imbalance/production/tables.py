"""Models' figures side by side, as lines of text."""

from collections.abc import Mapping, Sequence

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.report.headline import shown_metrics
from mlflow_imbalance.report.wording import title, with_interval


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def metric_table(policy: Policy, models: Mapping[str, Mapping[str, float]]) -> list[str]:
    rows = [["", *models]]
    for name in shown_metrics(policy):
        cells = [with_interval(each, name) if name in each else "" for each in models.values()]
        rows += [[title(name), *cells]] * any(cells)
    return aligned(rows)
