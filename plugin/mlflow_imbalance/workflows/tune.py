"""Runs a study from the problem to the chosen model. Every way in comes through here."""

from contextlib import closing

from threadpoolctl import threadpool_limits

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.problem import Problem, SplitsFor, pose_problem
from mlflow_imbalance.search.result import conclude
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workers import Workers
from mlflow_imbalance.workflows.tuned import Tuned
from mlflow_imbalance.workflows.watcher import Watcher


def study_problem(
    settings: Settings,
    source: Source,
    test_source: Source | None = None,
    splits_for: SplitsFor | None = None,
    track: bool = True,
) -> Problem:
    """Only a study that resumes or registers needs the store before its first trials start."""
    earlier = None
    if track and (settings.resume or settings.register_as):
        from mlflow_imbalance.workflows.tracked import stored_context

        settings, earlier = stored_context(settings, source)
    return pose_problem(settings, source, test_source, splits_for, earlier)


def run_study(
    problem: Problem,
    workers: Workers,
    started_at: float,
    track: bool = True,
    launched: str | None = None,
    watcher: Watcher | None = None,
) -> Tuned:
    """Closes the workers and ends the study's run, whatever happens.

    `launched` is the run that `mlflow run` has made for this command.
    """
    settings, watcher = problem.settings, watcher or Watcher()
    # The cores belong to the workers, and on small matrices BLAS threads only spin.
    with closing(workers), closing(Shelf()) as shelf, threadpool_limits(1, "blas"):
        if not track and settings.resume is not None:
            raise InputError("resume= reads the study from MLflow, so it needs track=True.")
        budget = Budget(problem, started_at)
        study = Study(Workbench.of(problem), settings, workers, shelf, budget, draw=track)
        if not track:
            trials = study.run(lambda trial, exhibits: watcher.finished(trial))
            return Tuned(conclude(problem, study, trials), None)
        if settings.resume is None:
            # The first trials are fitted while MLflow is imported and the store is opened.
            study.fill_queue()
        from mlflow_imbalance.workflows.tracked import run_tracked

        return run_tracked(problem, study, launched, watcher)
