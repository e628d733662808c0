"""Presents a finished study: its report, subgroup metrics, description and leaderboard."""

import os
from dataclasses import dataclass

from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.evaluation.subgroups import subgroup_metrics
from mlflow_imbalance.report.exhibits import frame_for
from mlflow_imbalance.report.findings import verdict_lines
from mlflow_imbalance.report.page import report_page
from mlflow_imbalance.report.wording import shortened
from mlflow_imbalance.search import account
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.tracking import views
from mlflow_imbalance.tracking.study_log import StudyLog


@dataclass(frozen=True)
class Published:
    """`links` lead to the leaderboard and the report; `metrics` are those of the subgroups."""

    run_id: str
    experiment_id: str
    model_uri: str
    how_to_view: str
    links: dict[str, str]
    metrics: dict[str, float]


def publish(log: StudyLog, result: StudyResult, model_uri: str) -> Published:
    run = log.run
    model, study = account.study_facts(result, log.bench, log.shelf)
    breakdowns = account.subgroups(result)
    metrics = prefixed(model.prefix, subgroup_metrics(breakdowns))
    run.log_files({views.REPORT: report_page(model, breakdowns, study)})
    run.log(metrics=metrics)
    costs = frame_for(model.tuning.outcomes, model.policy, model.labels).cost_range
    views.save_leaderboard(
        run, f"{shortened(study.subject, 60)} · {run.id[:8]}", model.policy, costs
    )
    views.describe_run(run, verdict_lines(model, study))
    links = views.links(run)
    how_to_view = links["leaderboard"]
    if views.server_address(run.store.uri) is None:
        where = "with this MLFLOW_TRACKING_URI" if os.getenv("MLFLOW_TRACKING_URI") else "here"
        how_to_view += f"\n       once `mlflow-imbalance ui` is running {where}"
    return Published(run.id, run.experiment_id, model_uri, how_to_view, links, metrics)
