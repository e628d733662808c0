"""Presents a finished study: its report, subgroup metrics, description and leaderboard."""

from dataclasses import dataclass

from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.evaluation.subgroup_metrics import subgroup_metrics
from mlflow_imbalance.report.exhibits import frame_for
from mlflow_imbalance.report.facts import ModelFacts, StudyFacts
from mlflow_imbalance.report.findings import verdict_lines
from mlflow_imbalance.report.page import report_page
from mlflow_imbalance.report.wording import shortened
from mlflow_imbalance.search import account
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.tracking import views
from mlflow_imbalance.tracking.descriptions import describe_run
from mlflow_imbalance.tracking.links import REPORT, server_address, study_links
from mlflow_imbalance.tracking.store import Run
from mlflow_imbalance.tracking.study_log import StudyLog

LONGEST_VIEW_NAME = 60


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
    model, study = account.study_facts(result, log.bench)
    breakdowns = account.subgroups(result)
    metrics = prefixed(model.prefix, subgroup_metrics(breakdowns))
    run.log_files({REPORT: report_page(model, breakdowns, study)})
    run.log(metrics=metrics)
    set_up_ui(log, model, study)
    return Published(
        run.id, run.experiment_id, model_uri, how_to_view(run), study_links(run), metrics
    )


def set_up_ui(log: StudyLog, model: ModelFacts, study: StudyFacts) -> None:
    run, best_first = log.run, [each.number for each in study.entrants]
    costs = frame_for(model.tuning.outcomes, model.policy, model.labels).cost_range
    name = f"{shortened(study.subject, LONGEST_VIEW_NAME)} · {run.id[:8]}"
    views.save_leaderboard(run, name, model.policy, costs)
    views.colour_runs(run.store, [log.run_ids[n] for n in best_first if n in log.run_ids])
    describe_run(run, verdict_lines(model, study))


def how_to_view(run: Run) -> str:
    link, store = study_links(run)["leaderboard"], run.store
    if server_address(store.uri) is not None:
        return link
    return f"{link}\n       Start the UI first: {store.command('ui')}"
