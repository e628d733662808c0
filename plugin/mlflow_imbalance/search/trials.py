"""Defines the work that a worker does for one trial, and the record that the study keeps."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from mlflow_imbalance.components.search_space import TrialConfig
from mlflow_imbalance.search.cross_validation import CVResult, evaluate_scores
from mlflow_imbalance.search.fitting import Fit, FitStats, fit_trial
from mlflow_imbalance.search.fold_data import FoldData, Scores
from mlflow_imbalance.search.pruning import TrialPruned

State = Literal["complete", "pruned", "failed"]
Render = Callable[..., Any]
"""Makes a trial's artifacts in its worker, from outcomes, prediction, policy, rule and labels."""


@dataclass(frozen=True)
class Trial:
    """Records a finished trial. Its scores and models are in the fit cache, under `fit_key`.

    That keeps it small enough to hold thousands. `partial` holds a pruned trial's metrics on its
    first folds, and `reason` a failed trial's error.
    """

    number: int
    config: TrialConfig
    fit_key: str
    state: State
    started_at: float
    seconds: float
    cv_result: CVResult | None = None
    stats: FitStats | None = None
    partial: dict[str, float] = field(default_factory=dict)
    reason: str = ""

    @property
    def name(self) -> str:
        return f"{self.number:02d} {self.config.name}"

    @property
    def result(self) -> CVResult:
        """Returns `cv_result`, for a trial that is known to be complete."""
        assert self.cv_result is not None, "only complete trials are compared"
        return self.cv_result


@dataclass(frozen=True)
class TrialOutput:
    """Holds what a worker sends back. A pruned trial has only its times and `partial`."""

    started_at: float
    seconds: float
    fit: Fit | None = None
    cv_result: CVResult | None = None
    artifacts: Any = None
    partial: dict[str, float] = field(default_factory=dict)


def run_trial(
    data: FoldData,
    config: TrialConfig,
    scores: Scores | None,
    best_scores: Scores | None,
    render: Render | None,
) -> TrialOutput:
    """Fits and evaluates one config, in a worker.

    If `scores` from an earlier trial with the same fit are given, nothing is fitted. If
    `best_scores` are given, the trial may be pruned against them.
    """
    started_at, fit = time.time(), None
    if scores is None:
        try:
            # Convergence warnings add nothing: a poor fit shows in its score.
            with warnings.catch_warnings(action="ignore"):
                fit = fit_trial(data, config, best_scores)
        except TrialPruned as pruned:
            return TrialOutput(started_at, time.time() - started_at, partial=pruned.metrics)
        scores = fit.scores
    method = data.space.component("calibration", config.calibration)
    cv_result, prediction = evaluate_scores(data, method, scores)
    artifacts = None
    if render is not None:
        artifacts = render(data.evaluated, prediction, data.policy, cv_result.rule, data.labels)
    return TrialOutput(started_at, time.time() - started_at, fit, cv_result, artifacts)


def rank_trials(trials: list[Trial]) -> list[Trial]:
    """Returns the complete trials, best first."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (trial.result.rank_key.sort_key, trial.number))


class BestTrials:
    """Keeps the best `count` of the trials added so far, best first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.trials: list[Trial] = []

    def add(self, *trials: Trial) -> None:
        self.trials = rank_trials([*self.trials, *trials])[: self.count]
