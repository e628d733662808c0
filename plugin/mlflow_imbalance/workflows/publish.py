"""Presents a finished study: its report, subgroup metrics, description and leaderboard."""

from dataclasses import dataclass

from mlflow_imbalance.evaluation.scoring import prefixed
from mlflow_imbalance.evaluation.subgroups import subgroup_metrics
from mlflow_imbalance.report.charts import frame_for
from mlflow_imbalance.report.context import ModelContext, StudyContext
from mlflow_imbalance.report.findings import description_lines
from mlflow_imbalance.report.pages import report_page
from mlflow_imbalance.report.study_context import study_context, subgroups
from mlflow_imbalance.report.text import shortened
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.tracking.leaderboard import colour_runs, save_leaderboard
from mlflow_imbalance.tracking.store import Run
from mlflow_imbalance.tracking.study_log import StudyLog
from mlflow_imbalance.tracking.ui import REPORT_FILE, describe_run, server_address, study_links

MAX_VIEW_NAME_LENGTH = 60


@dataclass(frozen=True)
class Published:
    """Holds the ids, model URI and links of a logged study.

    `links` lead to the leaderboard and the report; `metrics` are those of the subgroups.
    """

    run_id: str
    experiment_id: str
    model_uri: str
    how_to_view: str
    links: dict[str, str]
    metrics: dict[str, float]


def publish(log: StudyLog, result: StudyResult, model_uri: str) -> Published:
    """Logs the study's report and subgroup metrics, and sets up its pages in the UI."""
    run = log.run
    model, study = study_context(result, log.fold_data)
    breakdowns = subgroups(result)
    metrics = prefixed(model.prefix, subgroup_metrics(breakdowns))
    run.log_files({REPORT_FILE: report_page(model, breakdowns, study)})
    run.log(metrics=metrics)
    set_up_ui(log, model, study)
    links = study_links(run)
    return Published(run.id, run.experiment_id, model_uri, how_to_view(run), links, metrics)


def set_up_ui(log: StudyLog, model: ModelContext, study: StudyContext) -> None:
    """Saves the leaderboard, colours the best trials, and describes the study's run."""
    run, best_first = log.run, [each.number for each in study.leaderboard]
    costs = frame_for(model.tuning.outcomes, model.policy, model.labels).cost_range
    name = f"{shortened(study.subject, MAX_VIEW_NAME_LENGTH)} · {run.id[:8]}"
    save_leaderboard(run, name, model.policy, costs)
    colour_runs(run.store, [log.run_ids[n] for n in best_first if n in log.run_ids])
    describe_run(run, description_lines(model, study))


def how_to_view(run: Run) -> str:
    """Returns the leaderboard's link, with the command that starts the UI if there is no server."""
    link, store = study_links(run)["leaderboard"], run.store
    if server_address(store.uri) is not None:
        return link
    return f"{link}\n       Start the UI first: {store.command('ui')}"
