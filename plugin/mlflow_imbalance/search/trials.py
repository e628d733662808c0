"""One trial: the work that a worker does for it, and what the study keeps of it."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.components.search_space import TrialConfig
from mlflow_imbalance.search.cross_validation import CVResult, evaluate_scores
from mlflow_imbalance.search.fitting import Fit, FitStats, fit_trial
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.pruning import TrialPruned

State = Literal["complete", "pruned", "failed"]
Render = Callable[..., Any]
"""Makes a trial's artifacts in its worker, from outcomes, prediction, policy, rule and labels."""


@dataclass(frozen=True)
class Trial:
    """Small enough to keep thousands: scores and models lie on the shelf, under `fit_key`."""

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
        assert self.cv_result is not None, "only complete trials are compared"
        return self.cv_result


@dataclass(frozen=True)
class TrialOutput:
    """What a worker sends back. `partial` alone is set for a pruned trial."""

    started_at: float
    seconds: float
    fit: Fit | None = None
    cv_result: CVResult | None = None
    artifacts: Any = None
    partial: dict[str, float] = field(default_factory=dict)


def run_trial(
    fold_data: FoldData,
    config: TrialConfig,
    scores: NDArray[np.float32] | None,
    best_scores: NDArray[np.float32] | None,
    render: Render | None,
) -> TrialOutput:
    """`scores` are those of an earlier trial with the same fit, which is then not repeated."""
    started_at, fit = time.time(), None
    if scores is None:
        try:
            # A learner's notes on convergence say nothing that its score does not.
            with warnings.catch_warnings(action="ignore"):
                fit = fit_trial(fold_data, config, best_scores)
        except TrialPruned as pruned:
            return TrialOutput(started_at, time.time() - started_at, partial=pruned.metrics)
        scores = fit.scores
    method = fold_data.space.component("calibration", config.calibration)
    cv_result, prediction = evaluate_scores(fold_data, method, scores)
    artifacts = None
    if render is not None:
        artifacts = render(
            fold_data.evaluated, prediction, fold_data.policy, cv_result.rule, fold_data.labels
        )
    return TrialOutput(started_at, time.time() - started_at, fit, cv_result, artifacts)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The complete trials, best first."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (trial.result.rank_key.sort_key, trial.number))


class BestTrials:
    """The best few of the trials added so far, best first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.trials: list[Trial] = []

    def add(self, *trials: Trial) -> None:
        self.trials = ranked([*self.trials, *trials])[: self.count]
