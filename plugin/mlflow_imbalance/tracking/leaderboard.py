"""A study's leaderboard, as a saved view of MLflow's UI.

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
SHOWN_SECTION = {"display": True, "isReordered": True}

Chart = dict[str, Any]
Span = tuple[float, float]


def image_grid_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """What `log_image(key=)` would write, without its second encoding and its own requests."""
    stem = f"images/{GRID_IMAGE}+step+0+timestamp+0+0"
    return dict.fromkeys([f"{stem}.png", f"{stem}+compressed.png"], files[f"{GRID_IMAGE}.png"])


def save_leaderboard(run: Run, name: str, policy: Policy, cost_range: Span) -> None:
    """One view for each study, so that old links last. One that exists may have been edited."""
    client, key = run.store.client, VIEW_TAG + view_key(run)
    if key not in client.get_experiment(run.experiment_id).tags:
        state = json.dumps(leaderboard_state(run.id, policy, cost_range), separators=(",", ":"))
        view = {"name": name, "createdAt": milliseconds(), "state": state}
        client.set_experiment_tag(run.experiment_id, key, json.dumps(view))


def leaderboard_state(run_id: str, policy: Policy, cost_range: Span) -> dict[str, Any]:
    # Under limits, trials are compared at a cut that meets them, and not at their own.
    objective = "cv/objective" if policy.constraints else f"cv/{policy.objective.metric}"
    metrics = [
        objective,
        *["cv/limit_shortfall"] * bool(policy.constraints),
        "cv/average_precision",
    ]
    metrics += ["cv/precision", "cv/recall", "threshold", "cv/log_loss"]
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
    """The UI titles a chart with its metric's key, so the sections' names explain them."""
    paid = "errors" if policy.costs is None else "cost"
    near_the_best = {"yMin": cost_range[0], "yMax": cost_range[1]}
    return {
        "Precision by recall, and ROC. Steps are percents": [
            line_chart("precision"),
            line_chart("roc"),
        ],
        f"Reliability, and {paid} per row by threshold": [
            line_chart("observed", "predicted"),
            line_chart("cost", "threshold") | {"xAxisScaleType": "log", "range": near_the_best},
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
    """Against the step, or against another curve's values."""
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
    """The UI's own colours repeat at random, and pair red with green."""
    for run_id, colour in zip(run_ids, PALETTE, strict=False):
        store.client.set_tag(run_id, "mlflow.runColor", colour, synchronous=True)
