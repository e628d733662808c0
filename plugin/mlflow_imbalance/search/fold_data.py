"""What a worker is sent once: the training rows and folds. It never sees held-out rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache, cachedmethod

from mlflow_imbalance.components.base import Learner, Resampler, TrainingRows
from mlflow_imbalance.components.hard_negatives import rank_hard_negatives, sample_hard_negatives
from mlflow_imbalance.components.preprocessing import fit_encoder, fit_features
from mlflow_imbalance.components.resampling import Sample, per_class_share, resample, subsample
from mlflow_imbalance.components.search_space import NONE, Choice, SearchSpace, TrialConfig
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Folds, Splitter
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import Resamples, bootstrap
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.encoding import Encoder, View
from mlflow_imbalance.model.schema import Inputs, Schema
from mlflow_imbalance.search.base_rates import (
    as_if_latest,
    as_level,
    expected_shares,
    in_time_order,
    ranks_within,
    reference_rows,
    steady_weights,
)
from mlflow_imbalance.search.problem import Problem

CACHE_BYTES = 64 * 2**20
SELECTION_RESAMPLES = 50


@dataclass
class FoldData:
    """Prepares each fold once and keeps what fits in a bounded cache.

    Fold number `len(folds.splits)` is the final fit on all rows, which forward folds need.
    """

    schema: Schema
    labels: tuple[Any, ...]
    inputs: Inputs
    outcomes: Outcomes
    folds: Folds
    policy: Policy
    space: SearchSpace
    splitter: Splitter

    @classmethod
    def of(cls, problem: Problem) -> "FoldData":
        train = problem.train
        return cls(
            problem.schema,
            problem.roles.labels,
            train.inputs,
            train.outcomes,
            problem.folds,
            problem.policy,
            problem.space,
            problem.splitter,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @property
    def seed(self) -> int:
        return self.splitter.seed

    @cached_property
    def scored(self) -> Outcomes:
        """The outcomes behind a vector of out-of-fold scores."""
        rows = self.folds.scored_rows
        scored = self.outcomes.take(rows)
        if scored.independent and len(np.unique(rows)) < len(rows):
            # A user's repeated folds score a row several times; those scores move together.
            return Outcomes(scored.y, scored.classes, scored.weight, rows, None, scored.amounts)
        return scored

    @cached_property
    def evaluated(self) -> Outcomes:
        return self.scored.take(self.folds.evaluated)

    @cached_property
    def period(self) -> Ints:
        """The fold of each out-of-fold score."""
        sizes = [len(validation) for _, validation in self.folds.splits]
        return np.repeat(np.arange(len(sizes)), sizes)

    def learning_rows(self, step: int | None) -> Ints:
        """The scores that a judging step's calibrator learns from. None is the served model's."""
        return np.arange(len(self.scored)) if step is None else self.folds.steps[step][0]

    def fold_of(self, step: int | None) -> int:
        return len(self.folds.splits) if step is None else self.period[self.folds.steps[step][1][0]]

    @cachedmethod(attrgetter("_of_folds"), key=lambda _, step: ("shares", step))
    def shares(self, step: int | None) -> Floats:
        """The classes' shares that a step's probabilities are calibrated to."""
        if not self.folds.forward or self.policy.prevalence is not None:
            return self.scored.shares  # From which they are moved to any stated prevalence.
        return expected_shares(self.outcomes, self.rows(self.fold_of(step))[0])

    @cached_property
    def levels(self) -> Floats:
        """The level that each forward fold's model is set to: its training rows' base rate."""
        folds = range(len(self.folds.splits) + 1)
        return np.array([as_level(self.outcomes.take(self.rows(k)[0]).shares) for k in folds])

    def levelled(self, scores: np.ndarray, step: int | None) -> Floats:
        """Out-of-fold scores as if every fold's model were at the level of this step's."""
        scores = scores.astype(np.float64)
        if not self.folds.forward:
            return scores
        return scores + self.levels[self.fold_of(step)] - self.levels[self.period]

    @cachedmethod(attrgetter("_of_folds"), key=lambda _, fold: ("reference", fold))
    def reference(self, fold: int | None) -> Inputs:
        """The same rows for every forward fold, moved to the end of its training rows' time."""
        rows = reference_rows(self.outcomes, self.rows(0)[0])
        if fold is None:
            return self.inputs.take(rows)
        return as_if_latest(self.inputs, rows, in_time_order(self.outcomes, self.rows(fold)[0]))

    def learning_outcomes(self, step: int | None, scores: Floats | None = None) -> Outcomes:
        """Those of `learning_rows`; over time, weighted so that the base rate is steady."""
        rows = self.learning_rows(step)
        outcomes = self.scored if step is None else self.scored.take(rows)
        if not self.folds.forward:
            return outcomes
        own = None if scores is None else scores[rows]
        weight = steady_weights(outcomes, self.period[rows], self.shares(step), own)
        return replace(outcomes, weight=weight)

    def ranking(self, scores: Floats) -> Floats:
        """Out-of-fold scores, or the first few folds' scores, in a form that can be pooled."""
        return ranks_within(self.period[: len(scores)], scores) if self.folds.forward else scores

    @cached_property
    def selection_resamples(self) -> Resamples:
        """The same for every trial, so that the choice among trials can be replayed on each."""
        return bootstrap(self.evaluated, SELECTION_RESAMPLES, self.seed).with_left_out()

    @cached_property
    def _of_folds(self) -> dict[Any, Any]:
        """What is small and dear enough never to be dropped."""
        return {}

    @cached_property
    def _cache(self) -> Any:
        return LRUCache(CACHE_BYTES, getsizeof=bytes_in)

    def _cached(self, key: Any, make: Any) -> Any:
        if key in self._cache:
            return self._cache[key]
        value = make()
        if bytes_in(value) <= CACHE_BYTES / 5:
            self._cache[key] = value
        return value

    def rows(self, fold: int) -> tuple[Ints, Ints]:
        if fold < len(self.folds.splits):
            return self.folds.splits[fold]
        return np.arange(len(self.outcomes)), np.arange(1)

    @cachedmethod(attrgetter("_of_folds"), key=lambda _, fold: ("encoder", fold))
    def encoder(self, fold: int) -> Encoder:
        return fit_encoder(self.schema, self.inputs, self.rows(fold)[0])

    def preprocessing(self, fold: int, features: Choice) -> tuple[Encoder, Floats | None]:
        """Returns a fold's encoder under a feature step, and the step's training columns."""
        if (
            features == NONE
            or (component := self.space.component("features", features)).fit is None
        ):
            return self.encoder(fold), None
        rows = self.rows(fold)[0]

        def fit() -> tuple[Encoder, Floats]:
            parts = self.inputs.take(rows), self.outcomes.take(rows)
            training = TrainingRows(self.schema, *parts, self.splitter)
            return fit_features(component, features.params, features.key, training)

        return self._cached(("features", fold, features.key), fit)

    def validation_matrix(self, fold: int, encoder: Encoder, view: View) -> Any:
        def encode() -> Any:
            return encoder.encode(self.inputs.take(self.rows(fold)[1]), view)

        return encode() if view == "raw" else self._cached((fold, encoder.digest, view), encode)

    def training_sample(
        self, fold: int, config: TrialConfig, encoder: Encoder, generated: Floats | None
    ) -> Sample:
        """The fold's training rows, thinned and resampled as the recipe says."""
        learner: Learner = self.space.component("learner", config.learner)
        resampler: Resampler = self.space.component("resampler", config.resampler)
        cap, seed = self.space.negatives_cap(config), (self.seed + fold) % 2**32

        def draw() -> Sample:
            kept, weight = self._subsample(fold, cap, learner.weighs_rows, seed)
            rows, own = self.rows(fold)[0][kept], None if generated is None else generated[kept]
            inputs = encoder.prepare(self.inputs.take(rows), own)
            sample = Sample(inputs, self.outcomes.y[rows], self.outcomes.weight[rows] * weight)
            return resample(resampler, config.resampler.params, sample, self.schema, encoder, seed)

        key = (fold, encoder.digest, cap, learner.weighs_rows, config.resampler.key)
        sample = self._cached(key, draw) if resampler.steps else draw()
        if learner.max_rows is None or len(sample.y) <= learner.max_rows:
            return sample
        per_class = per_class_share(np.bincount(sample.y), learner.max_rows)
        return sample.take(subsample(sample.y, per_class, seed))

    def _subsample(
        self, fold: int, cap: int | None, may_weigh: bool, seed: int
    ) -> tuple[Ints, Floats]:
        """Returns positions among a fold's training rows, and how many rows each represents."""
        y = self.outcomes.y[self.rows(fold)[0]]
        counts = np.bincount(y)
        keep = max(cap or len(y), int(counts.min()))
        if keep < counts.max() and may_weigh and len(counts) == 2:
            return sample_hard_negatives(len(y), self._hardest_first(fold, seed), keep, seed)
        return subsample(y, keep, seed) if keep < counts.max() else np.arange(len(y)), np.ones(1)

    @cachedmethod(attrgetter("_of_folds"), key=lambda _, fold, seed: ("hardness", fold))
    def _hardest_first(self, fold: int, seed: int) -> Ints:
        rows, encoder = self.rows(fold)[0], self.encoder(fold)

        def matrix_of(positions: Ints) -> Any:
            return encoder.encode(self.inputs.take(rows[positions]), "native")

        return rank_hard_negatives(matrix_of, self.outcomes.y[rows], seed)


def bytes_in(value: Any) -> int:
    if isinstance(value, tuple):
        return bytes_in(value[-1])
    if isinstance(value, Sample):
        parts = [value.y, value.weight, *vars(value.inputs).values()]
        return sum(bytes_in(part) for part in parts if part is not None)
    # Sparse matrices count their stored cells in `size`, each with an index.
    return int(value.size) * (8 if isinstance(value, np.ndarray) else 12)
