"""One trial: the work that a worker does for it, and what the study keeps of it."""

import time
import warnings
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.components.space import Recipe
from mlflow_imbalance.report.exhibits import Exhibits, exhibit
from mlflow_imbalance.search.assessment import Assessment, assess_scores
from mlflow_imbalance.search.fitting import Fit, FitFacts, fit_recipe
from mlflow_imbalance.search.pruning import Hopeless
from mlflow_imbalance.search.workbench import Workbench

State = Literal["complete", "pruned", "failed"]


@dataclass(frozen=True)
class Trial:
    """Small enough to keep thousands: scores and models lie on the shelf, under `fit_key`."""

    number: int
    recipe: Recipe
    fit_key: str
    state: State
    started_at: float
    seconds: float
    assessment: Assessment | None = None
    facts: FitFacts | None = None
    partial: dict[str, float] = field(default_factory=dict)
    reason: str = ""

    @property
    def name(self) -> str:
        return f"{self.number:02d} {self.recipe.name}"

    @property
    def judged(self) -> Assessment:
        assert self.assessment is not None, "only complete trials are compared"
        return self.assessment


@dataclass(frozen=True)
class Work:
    """What a worker sends back. `partial` alone is set for a pruned trial."""

    started_at: float
    seconds: float
    fit: Fit | None = None
    assessment: Assessment | None = None
    exhibits: Exhibits | None = None
    partial: dict[str, float] = field(default_factory=dict)


def run_trial(
    bench: Workbench,
    recipe: Recipe,
    scores: NDArray[np.float32] | None,
    rival: NDArray[np.float32] | None,
    draw: bool,
) -> Work:
    """`scores` are those of an earlier trial with the same fit, which is then not repeated."""
    started_at, fit = time.time(), None
    if scores is None:
        try:
            # A learner's notes on convergence say nothing that its score does not.
            with warnings.catch_warnings(action="ignore"):
                fit = fit_recipe(bench, recipe, rival)
        except Hopeless as hopeless:
            return Work(started_at, time.time() - started_at, partial=hopeless.metrics)
        scores = fit.scores
    method = bench.space.component("calibration", recipe.calibration)
    assessment, prediction = assess_scores(bench, method, scores)
    exhibits = None
    if draw:
        exhibits = exhibit(bench.judged, prediction, bench.policy, assessment.rule, bench.labels)
    return Work(started_at, time.time() - started_at, fit, assessment, exhibits)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The complete trials, best first."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (trial.judged.standing.rank, trial.number))


class Leaders:
    """The best few of the trials added so far, best first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.trials: list[Trial] = []

    def add(self, *trials: Trial) -> None:
        self.trials = ranked([*self.trials, *trials])[: self.count]
