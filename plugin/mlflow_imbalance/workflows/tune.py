"""Defines and runs a study, for the `tune` command and the estimator."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.report.artifacts import make_artifacts
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.final_model import StudyResult, finish_study
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem, SplitsFor, define_problem
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workers import Workers

if TYPE_CHECKING:
    from mlflow_imbalance.workflows.results import PromotionResult
    from mlflow_imbalance.workflows.tracked_study import Published


@dataclass(frozen=True)
class TuneResult:
    """Holds a finished study. `published` is None if it was not tracked."""

    result: StudyResult
    published: "Published | None"
    promotion: "PromotionResult | None" = None


class StudyCallback:
    """Receives a study's progress. This base class only logs its messages, as warnings."""

    def on_start(self, run_id: str, earlier: Sequence[Trial]) -> None:
        """Is called once the study's run exists and can be resumed."""

    def on_trial(self, trial: Trial) -> None:
        """Is called for each finished trial, after it is logged if the study is tracked."""

    def on_message(self, text: str) -> None:
        logging.getLogger("mlflow_imbalance").warning(text)


def prepare_problem(
    settings: Settings,
    source: Source,
    test_source: Source | None = None,
    splits_for: SplitsFor | None = None,
    track: bool = True,
) -> Problem:
    """Defines the study's problem, reading the store only if it resumes or registers.

    Any other study starts its first trials before the store is opened.
    """
    earlier = None
    if track and (settings.resume or settings.register_as):
        from mlflow_imbalance.workflows.tracked_study import apply_stored_state

        settings, earlier = apply_stored_state(settings, source)
    return define_problem(settings, source, test_source, splits_for, earlier)


def run_study(
    problem: Problem,
    workers: Workers,
    started_at: float,
    track: bool = True,
    launched: str | None = None,
    callback: StudyCallback | None = None,
) -> TuneResult:
    """Runs the study, and closes the workers and ends its run whatever happens.

    `launched` is the run that `mlflow run` has made for this command.
    """
    settings, callback = problem.settings, callback or StudyCallback()
    # The cores belong to the workers, and on small matrices BLAS threads only spin.
    with closing(workers), closing(FitCache()) as fit_cache, threadpool_limits(1, "blas"):
        if not track and settings.resume is not None:
            raise InputError("resume= reads the study from MLflow, so it needs track=True.")
        budget, render = Budget(problem, started_at), make_artifacts if track else None
        study = Study(FoldData.of(problem), settings, workers, fit_cache, budget, render)
        if not track:
            trials = study.run(lambda trial, artifacts: callback.on_trial(trial))
            return TuneResult(finish_study(problem, study, trials), None)
        if settings.resume is None:
            # The first trials are fitted while MLflow is imported and the store is opened.
            study.fill_queue()
        from mlflow_imbalance.workflows.tracked_study import run_tracked

        return run_tracked(problem, study, launched, callback)
