"""What a page is told: plain numbers and names, with no model and nothing of the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.curves import Sweep, sweep
from mlflow_imbalance.evaluation.importance import Importances
from mlflow_imbalance.evaluation.intervals import Ablation, Effect
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.multiclass import rarest_first
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.model.array_types import Floats

CLASSES_DRAWN = 7


@dataclass(frozen=True)
class Rows:
    """A model's answers on some rows. `name` says which: held-out, validation or evaluated."""

    name: str
    outcomes: Outcomes
    prediction: Prediction
    policy: Policy
    threshold: float | None

    @cached_property
    def weight(self) -> Floats:
        return self.policy.weights(self.outcomes)

    @cached_property
    def confusion(self) -> Floats:
        return confusion(self.outcomes, self.prediction.decision, self.weight)

    @cached_property
    def measures(self) -> Metrics:
        return Metrics(self.outcomes, self.prediction, self.policy)

    @cached_property
    def sweeps(self) -> dict[int, Sweep]:
        """By class: the positive one, or the rarest few."""
        marks = [] if self.threshold is None else [self.threshold]
        return {
            k: sweep(self.outcomes, self.prediction, self.policy, k, marks)
            for k in rarest_first(self.outcomes)[:CLASSES_DRAWN]
        }

    @property
    def is_weighted(self) -> bool:
        return not np.allclose(self.weight, 1)


@dataclass(frozen=True)
class ModelContext:
    """One model's results.

    Attributes
    ----------
    shown : The rows that the figures in `metrics` under `prefix` come from.
    tuning : The rows on which thresholds may be tried. They are `shown` if there are no others.
    uncalibrated : The probabilities of the `tuning` rows before calibration.
    notes : Sentences on the decision rule and its limits.
    """

    name: str
    labels: tuple[str, ...]
    metrics: Mapping[str, float]
    prefix: str
    shown: Rows
    tuning: Rows
    uncalibrated: Floats | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def policy(self) -> Policy:
        return self.shown.policy

    @property
    def binary(self) -> bool:
        return len(self.labels) == 2

    @property
    def at_chance(self) -> bool:
        return self.metrics.get("chance_p_value", 0.0) > SIGNIFICANCE

    @cached_property
    def scores(self) -> dict[str, float]:
        """The shown rows' metrics and the ends of their intervals, without the prefix."""
        return under(self.prefix, self.metrics)

    @cached_property
    def baseline(self) -> dict[str, float]:
        return under("baseline", self.metrics)


def under(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    stem = f"{prefix}/"
    return {key.removeprefix(stem): value for key, value in metrics.items() if key.startswith(stem)}


@dataclass(frozen=True)
class LeaderboardRow:
    """A row of the leaderboard. `gap` is to the best single trial, and None for that one."""

    name: str
    number: int | None
    learner: str
    objective: float
    metrics: Mapping[str, float]
    gap: Effect | None
    misses_constraints: bool
    served: bool
    seconds: float | None

    @property
    def tied(self) -> bool:
        return (
            self.gap is not None and self.gap.finding == "unclear" and not self.misses_constraints
        )


@dataclass(frozen=True)
class StudyContext:
    """`leaderboard` are sorted, best first, and `data` is as `Problem.describe` gives it."""

    subject: str
    trial_counts: Mapping[str, int]
    leaderboard: Sequence[LeaderboardRow]
    blend: Mapping[str, float]
    rebalancing: Sequence[Ablation]
    untested: Sequence[str]
    calibrations: Sequence[Ablation]
    calibration: str
    parameters: Mapping[str, float]
    importances: Importances
    command: str
    data: Mapping[str, Any]
