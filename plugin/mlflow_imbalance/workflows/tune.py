"""Runs a study from the problem to the logged, chosen model. Every way in comes through here."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from mlflow_imbalance.evaluation.chance import trivial_prediction
from mlflow_imbalance.evaluation.scorecard import scorecard
from mlflow_imbalance.report.exhibits import Exhibits
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.search.selection import select
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.verdict import reach_verdict
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.tracking.store import Run, Store
from mlflow_imbalance.tracking.study_log import ROLE_TAG, StudyLog
from mlflow_imbalance.workers import Workers
from mlflow_imbalance.workflows.publish import Published, publish
from mlflow_imbalance.workflows.registration import Registration, check_registration, register_study


@dataclass(frozen=True)
class Tuned:
    """`published` is None for a study that was not tracked."""

    result: StudyResult
    published: Published | None
    registration: Registration | None = None


def start_study_run(store: Store, problem: Problem, launched: str | None = None) -> Run:
    if problem.settings.register_as is not None:
        check_registration(store, problem)
    name = f"{PurePath(problem.train.source.name).name} · {problem.roles.target}"
    return store.start_run(problem.settings.experiment, name, {ROLE_TAG: "study"}, launched)


def tune(
    problem: Problem,
    workers: Workers,
    run: Run | None,
    started_at: float,
    watch: Callable[[Trial], None] = lambda trial: None,
) -> Tuned:
    """Ends `run`, whatever happens."""
    status = "FAILED"
    try:
        with tempfile.TemporaryDirectory(prefix="mlflow-imbalance-") as folder:
            tuned = search_and_log(problem, workers, run, Shelf(Path(folder)), started_at, watch)
        status = "FINISHED"
        return tuned
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        workers.close()
        if run is not None:
            run.end(status)


def search_and_log(
    problem: Problem,
    workers: Workers,
    run: Run | None,
    shelf: Shelf,
    started_at: float,
    watch: Callable[[Trial], None],
) -> Tuned:
    settings, bench = problem.settings, Workbench.of(problem)
    log = run and StudyLog(run, problem, bench, shelf)
    if log:
        log.begin()

    def on_trial(trial: Trial, exhibits: Exhibits | None) -> None:
        if log:
            log.log_trial(trial, exhibits)
        watch(trial)

    budget = Budget(problem, started_at)
    trials = Study(bench, settings, workers, shelf, budget, on_trial, draw=bool(log)).run()
    workers.close()
    selection = select(bench, trials, shelf, may_blend=not settings.no_blend)
    verdict = reach_verdict(problem, bench, trials, selection, shelf)
    result = StudyResult(problem, trials, selection, verdict)
    if not log:
        return Tuned(result, None)
    trivial = trivial_prediction(bench.outcomes, bench.judged, bench.policy)
    log.log_baseline(scorecard(bench.judged, trivial, bench.policy))
    if selection.blend is not None:
        log.log_blend(selection.blend)
    published = publish(log, result, log.log_verdict(verdict))
    if settings.register_as is None:
        return Tuned(result, published)
    return Tuned(result, published, register_study(log.run.store, result, published.model_uri))
