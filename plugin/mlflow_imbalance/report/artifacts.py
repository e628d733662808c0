"""Makes what a run logs about a model: charts, a classification report and curves as metrics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.curves import classification_report
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.report.chart_spec import Chart
from mlflow_imbalance.report.charts import SharedAxes, run_charts, shared_axes
from mlflow_imbalance.report.context import ScoredRows
from mlflow_imbalance.report.png import draw_pngs

RECALL_PERCENTS = np.arange(5, 101, 5)
FPR_PERCENTS = np.array([0, 1, 2, 3, 5, 10, 15, 25, 50, 75, 100])
COST_POINTS = 12

MetricSeries = Mapping[int, float]


@dataclass(frozen=True)
class Artifacts:
    """Holds artifact contents by file name, and metric values by name and step."""

    files: Mapping[str, bytes]
    series: Mapping[str, MetricSeries]


def make_artifacts(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    rule: Rule | None,
    labels: Sequence[Any],
) -> Artifacts:
    """Returns a model's artifacts. `rule` is None for an external model, whose rule is unknown."""
    rows = ScoredRows("", outcomes, prediction, policy, rule)
    axes = shared_axes(outcomes, policy, labels)
    charts = run_charts(rows, labels, axes)
    report = classification_report(rows.confusion, labels)
    matrix = {"labels": list(map(str, labels)), "true_by_predicted": rows.confusion.tolist()}
    files = {
        **draw_pngs(charts, rows.confusion, labels),
        "classification_report.txt": format_report(report).encode(),
        "classification_report.json": json.dumps(report, indent=1).encode(),
        "confusion_matrix.json": json.dumps(matrix).encode(),
    }
    return Artifacts(files, curve_metrics(rows, charts["reliability"], axes))


def curve_metrics(
    rows: ScoredRows, reliability: Chart, axes: SharedAxes
) -> dict[str, MetricSeries]:
    """Samples the curves of the positive or rarest class. Steps are percents where they can be."""
    curves, bins = next(iter(rows.curves.values())), reliability.series[0]
    ranking, thresholds = curves.ranking, np.geomspace(axes.lowest_threshold, 0.9, COST_POINTS)
    at_recall = np.searchsorted(ranking.recall, RECALL_PERCENTS / 100 - 1e-9)
    series = {
        "precision": (RECALL_PERCENTS, ranking.precision.take(at_recall, mode="clip")),
        "roc": (FPR_PERCENTS, np.interp(FPR_PERCENTS / 100, ranking.fpr, ranking.recall)),
        "threshold": (np.arange(COST_POINTS), thresholds),
        "cost": (np.arange(COST_POINTS), curves.cost_at(thresholds)),
        "predicted": (np.arange(len(bins.x)), bins.x),
        "observed": (np.arange(len(bins.x)), bins.y),
    }
    return {
        f"curve/{name}": dict(zip(steps.tolist(), values.tolist(), strict=True))
        for name, (steps, values) in series.items()
    }


def format_report(report: Mapping[str, Any]) -> str:
    """Lays out a classification report as a table, much as scikit-learn prints it."""
    width = max(map(len, report))
    lines = [f"{'':>{width}}  precision     recall   f1-score    support"]
    for name, row in report.items():
        if name == "accuracy":
            lines.append("")
        else:
            scores = "".join(f"{row[key]:11.3f}" for key in ("precision", "recall", "f1-score"))
            lines.append(f"{name:>{width}}{scores}{row['support']:11.0f}")
    return "\n".join(lines) + "\n"
