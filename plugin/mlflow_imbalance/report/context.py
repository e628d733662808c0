"""Defines the inputs of a report: plain numbers and names, with no model or search objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion_matrix
from mlflow_imbalance.evaluation.curves import Curves
from mlflow_imbalance.evaluation.importance import Importances
from mlflow_imbalance.evaluation.intervals import Ablation, Effect
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.evaluation.rates import rarest_first
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.rules import Rule, probability_threshold

MAX_CLASSES_IN_REPORT = 7


@dataclass(frozen=True)
class ScoredRows:
    """Holds a model's predictions for some rows, which `name` calls test, validation or evaluated.

    `rule` is None for an external model, whose decision rule is unknown.
    """

    name: str
    outcomes: Outcomes
    prediction: Prediction
    policy: Policy
    rule: Rule | None

    @property
    def threshold(self) -> float | None:
        """Returns the decision rule, if it is one known threshold on the probability."""
        return probability_threshold(self.rule) if self.rule else None

    @cached_property
    def weight(self) -> Floats:
        return self.policy.weights(self.outcomes)

    @cached_property
    def confusion(self) -> Floats:
        return confusion_matrix(self.outcomes, self.prediction.decision, self.weight)

    @cached_property
    def metrics(self) -> Metrics:
        return Metrics(self.outcomes, self.prediction, self.policy)

    @cached_property
    def curves(self) -> dict[int, Curves]:
        """Returns the curves of the positive class, or of every class with rows, rarest first."""
        classes = rarest_first(self.outcomes)
        return {k: Curves(self.outcomes, self.prediction, self.policy, k) for k in classes}

    @property
    def rarest_curves(self) -> dict[int, Curves]:
        return dict(list(self.curves.items())[:MAX_CLASSES_IN_REPORT])

    @property
    def is_weighted(self) -> bool:
        return not np.allclose(self.weight, 1)


@dataclass(frozen=True)
class ModelContext:
    """Holds one model's results.

    Attributes
    ----------
    reported : The rows on which the `metrics` under `prefix` were computed.
    tuning : The rows on which thresholds may be tried. They are `reported` if there are no others.
    uncalibrated : The probabilities of the `tuning` rows before calibration.
    notes : Sentences about the decision rule and its constraints.
    refit : Says that the served model is a refit of the one measured here; otherwise empty.
    """

    name: str
    labels: tuple[str, ...]
    metrics: Mapping[str, float]
    prefix: str
    reported: ScoredRows
    tuning: ScoredRows
    uncalibrated: Floats | None = None
    notes: Sequence[str] = ()
    refit: str = ""
    warnings: Sequence[str] = ()

    @property
    def policy(self) -> Policy:
        return self.reported.policy

    @property
    def binary(self) -> bool:
        return len(self.labels) == 2

    @property
    def at_chance(self) -> bool:
        return self.metrics.get("chance_p_value", 0.0) > SIGNIFICANCE

    @cached_property
    def scores(self) -> dict[str, float]:
        """Returns the reported rows' metrics and interval ends, without the prefix."""
        stem = f"{self.prefix}/"
        return {k.removeprefix(stem): v for k, v in self.metrics.items() if k.startswith(stem)}


@dataclass(frozen=True)
class LeaderboardRow:
    """Holds the cross-validated result of a trial or of the blend.

    `difference` compares it with the best single trial, and is None for that trial.
    """

    name: str
    number: int | None
    learner: str
    objective: float
    metrics: Mapping[str, float]
    difference: Effect | None
    misses_constraints: bool
    chosen: bool
    seconds: float | None

    @property
    def tied(self) -> bool:
        """Tells whether it meets the constraints and is not significantly worse than the best."""
        unclear = self.difference is not None and self.difference.finding == "unclear"
        return unclear and not self.misses_constraints


@dataclass(frozen=True)
class StudyContext:
    """Holds what the report says about the search.

    Attributes
    ----------
    leaderboard : The best comes first.
    blend : The weight of each member, if the blend was chosen.
    generated : The names of the final model's generated features.
    untested : The rebalancing methods that no pair of trials measured.
    data : The result of `Problem.describe`.
    """

    subject: str
    trial_counts: Mapping[str, int]
    leaderboard: Sequence[LeaderboardRow]
    blend: Mapping[str, float]
    features: Sequence[Ablation]
    generated: Sequence[str]
    rebalancing: Sequence[Ablation]
    untested: Sequence[str]
    calibrations: Sequence[Ablation]
    calibration: str
    parameter_importances: Mapping[str, float]
    column_importances: Importances
    command: str
    data: Mapping[str, Any]
