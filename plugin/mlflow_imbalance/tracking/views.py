"""Sets up MLflow's UI for a study: a saved view, the links to it, and the run's description.

The view's format is that of the UI's own JavaScript, so the browser test guards it.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import mlflow

from mlflow_imbalance.components.space import KINDS
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.report.style import PALETTE
from mlflow_imbalance.tracking.loopback import UI_HOST, UI_PORT
from mlflow_imbalance.tracking.sqlite_file import sqlite_file
from mlflow_imbalance.tracking.store import Run, Store, milliseconds

CLASSIC_UI = "workflowType=machine_learning"
VIEW_TAG = "mlflow.sharedViewState."
DESCRIPTION_TAG, DESCRIPTION_DIGEST_TAG = "mlflow.note.content", "imbalance.description_digest"
IMAGE_GRID_TAGS = {"mlflow.loggedImages": "True"}
GRID_IMAGE = "confusion_matrix"
REPORT = "report.html"
SHOWN_SECTION = {"display": True, "isReordered": True}

Chart = dict[str, Any]
Span = tuple[float, float]


def image_grid_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """What `log_image(key=)` would write, without its second encoding and its own requests."""
    stem = f"images/{GRID_IMAGE}+step+0+timestamp+0+0"
    return dict.fromkeys([f"{stem}.png", f"{stem}+compressed.png"], files[f"{GRID_IMAGE}.png"])


def server_address(uri: str) -> str | None:
    """Where a tracking server's UI is, without credentials. None for any other store."""
    parts = urlsplit(uri) if uri.startswith(("http://", "https://")) else None
    return parts and f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def view_key(run: Run) -> str:
    return f"imbalance-{run.id}"


def leaderboard_route(run: Run) -> str:
    query = f"{CLASSIC_UI}&viewStateShareKey={view_key(run)}"
    return f"#/experiments/{run.experiment_id}/runs?{query}"


def report_route(run: Run) -> str:
    return f"#/experiments/{run.experiment_id}/runs/{run.id}/artifacts/{REPORT}?{CLASSIC_UI}"


def ui_address(store: Store, port: int) -> str:
    """`port` is that of the UI on this machine, for a store that has no server."""
    return server_address(store.uri) or f"http://{UI_HOST}:{port}"


def links(run: Run, port: int = UI_PORT) -> dict[str, str]:
    address = ui_address(run.store, port)
    return {
        "leaderboard": f"{address}/{leaderboard_route(run)}",
        "report": f"{address}/{report_route(run)}",
    }


def existing_store() -> Store:
    """Opening a store creates its database, and an empty UI would not say what went wrong."""
    database = sqlite_file(mlflow.get_tracking_uri())
    if database is not None and not database.exists():
        raise InputError(
            f"There is no store at {database}. Run this in the folder where the study ran, or set "
            "MLFLOW_TRACKING_URI."
        )
    return Store()


def published_study(store: Store, run_id: str | None) -> Run | None:
    """The given run's study, or the latest study that has a leaderboard."""
    published = f"tags.`{DESCRIPTION_DIGEST_TAG}` != ''"
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    if run_id is not None:
        published += f" and attributes.run_id = '{re.sub(r'[^0-9a-f]', '_', run_id)}'"
    found = store.client.search_runs(experiments, published, max_results=1)
    if run_id is not None and not found:
        raise InputError(
            f"This store has no finished study {run_id!r}. Give the run id that `tune` printed, "
            "or none for the latest study."
        )
    return Run(store, found[0].info.run_id, found[0].info.experiment_id) if found else None


def save_leaderboard(run: Run, name: str, policy: Policy, cost_range: Span) -> None:
    """One view for each study, so that old links last. One that exists may have been edited."""
    client, key = run.store.client, VIEW_TAG + view_key(run)
    if key not in client.get_experiment(run.experiment_id).tags:
        state = json.dumps(leaderboard_state(run.id, policy, cost_range), separators=(",", ":"))
        view = {"name": name, "createdAt": milliseconds(), "state": state}
        client.set_experiment_tag(run.experiment_id, key, json.dumps(view))


def leaderboard_state(run_id: str, policy: Policy, cost_range: Span) -> dict[str, Any]:
    # Under limits, trials are compared at a cut that meets them, and not at their own.
    objective = "cv/objective" if policy.limits else f"cv/{policy.objective.metric}"
    metrics = [objective, *["cv/limit_shortfall"] * bool(policy.limits), "cv/average_precision"]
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


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is: its marks become character references."""
    line = " ".join(text.split())
    return re.sub(r"[\\`*_{}\[\]<>#|~&!@$]|:(?=/)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", line)


def describe_run(run: Run, lines: Sequence[str]) -> None:
    """Replaces only a description that this function wrote."""
    tags = run.store.client.get_run(run.id).data.tags
    first, *others = map(markdown_text, lines)
    onward = f"[Report]({report_route(run)}) · [Leaderboard]({leaderboard_route(run)})"
    text = "  \n".join([f"{first} {onward}", *others])
    present = tags.get(DESCRIPTION_TAG)
    is_ours = not present or digest(present) == tags.get(DESCRIPTION_DIGEST_TAG)
    description = {DESCRIPTION_TAG: text} if is_ours else {}
    run.log(tags={DESCRIPTION_DIGEST_TAG: digest(text), **description})


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
