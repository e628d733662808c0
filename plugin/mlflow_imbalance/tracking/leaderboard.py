"""Saves a study's leaderboard as a view in MLflow's UI.

The view's format is that of the UI's own JavaScript, so the browser test guards it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow_imbalance.components.search_space import KINDS
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.report.style import PALETTE
from mlflow_imbalance.tracking.store import Run, Store, milliseconds
from mlflow_imbalance.tracking.ui import view_key

VIEW_TAG = "mlflow.sharedViewState."
IMAGE_GRID_TAGS = {"mlflow.loggedImages": "True"}
GRID_IMAGE = "confusion_matrix"
SHOWN_METRICS = "cv/average_precision", "cv/precision", "cv/recall", "threshold", "cv/log_loss"
SHOWN_SECTION = {"display": True, "isReordered": True}

Chart = dict[str, Any]
Span = tuple[float, float]


def image_grid_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the files that put a run's confusion matrix in the UI's image grid.

    They are what `log_image(key=)` would write, without its second encoding and its own requests.
    """
    stem = f"images/{GRID_IMAGE}+step+0+timestamp+0+0"
    return dict.fromkeys([f"{stem}.png", f"{stem}+compressed.png"], files[f"{GRID_IMAGE}.png"])


def save_leaderboard(run: Run, name: str, policy: Policy, cost_range: Span) -> None:
    """Saves the study's view, unless it exists, since the user may have edited it.

    Each study has its own view, so that old links keep working.
    """
    key = VIEW_TAG + view_key(run)
    if key not in run.client.get_experiment(run.experiment_id).tags:
        state = json.dumps(leaderboard_state(run.id, policy, cost_range), separators=(",", ":"))
        view = {"name": name, "createdAt": milliseconds(), "state": state}
        run.client.set_experiment_tag(run.experiment_id, key, json.dumps(view))


def leaderboard_state(run_id: str, policy: Policy, cost_range: Span) -> dict[str, Any]:
    """Returns the view's filter, order, columns and charts."""
    # With constraints, trials are compared at a threshold that meets them, and not at their own.
    objective = "cv/objective" if policy.constraints else f"cv/{policy.objective.metric}"
    shortfall = ["cv/limit_shortfall"] if policy.constraints else []
    metrics = [objective, *shortfall, *SHOWN_METRICS]
    columns = [f"metrics.`{key}`" for key in dict.fromkeys(metrics)]
    columns += [f"params.`{kind}`" for kind in KINDS]
    sections = chart_sections(objective, policy, cost_range)
    return {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{run_id}'",
        "orderByKey": columns[0],
        "orderByAsc": policy.objective.sign < 0,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {"metrics.`cv/average_precision`": 160},
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": f"s{s}", "name": name, "columns": len(charts), **SHOWN_SECTION}
            for s, (name, charts) in enumerate(sections.items())
        ],
        "compareRunCharts": [
            {"uuid": f"s{s}c{c}", "metricSectionId": f"s{s}", "runsCountToCompare": 10, **chart}
            for s, charts in enumerate(sections.values())
            for c, chart in enumerate(charts)
        ],
    }


def chart_sections(objective: str, policy: Policy, cost_range: Span) -> dict[str, list[Chart]]:
    """Returns the view's charts, by the name of their section.

    The UI titles a chart with its metric's key, so the sections' names explain them.
    """
    y_label = "errors" if policy.costs is None else "cost"
    y_range = {"yMin": cost_range[0], "yMax": cost_range[1]}
    return {
        "Precision by recall, and ROC. Steps are percents": [
            line_chart("precision"),
            line_chart("roc"),
        ],
        f"Reliability, and {y_label} per row by threshold": [
            line_chart("observed", "predicted"),
            line_chart("cost", "threshold") | {"xAxisScaleType": "log", "range": y_range},
        ],
        "Components and the objective": [
            {
                "type": "PARALLEL",
                "selectedParams": KINDS,
                "selectedMetrics": [objective],
                "showAllRuns": True,
            }
        ],
        "Confusion matrices, side by side in full screen": [
            {"type": "IMAGE", "imageKeys": [GRID_IMAGE], "step": 0, "showRunParams": False}
        ],
    }


def line_chart(y: str, x: str | None = None) -> Chart:
    """Returns a chart of the curve `y` against the curve `x`, or else against the step."""
    return {
        "type": "LINE",
        "metricKey": f"curve/{y}",
        "selectedMetricKeys": [f"curve/{y}"],
        "xAxisKey": "metric" if x else "step",
        "selectedXAxisMetricKey": f"curve/{x}" if x else "",
        "useGlobalXaxisKey": False,
        "yAxisKey": "metric",
        "range": {},
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
        "useGlobalLineSmoothing": False,
    }


def colour_runs(store: Store, run_ids: Sequence[str]) -> None:
    """Gives runs the palette's colours, since the UI's own repeat and pair red with green."""
    for run_id, colour in zip(run_ids, PALETTE, strict=False):
        store.client.set_tag(run_id, "mlflow.runColor", colour, synchronous=True)
