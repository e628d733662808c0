"""Holds the training rows and folds that each worker is sent once. No held-out row is included."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache, cachedmethod
from numpy.typing import NDArray

from mlflow_imbalance.components.base import Learner, Resampler, TrainingRows
from mlflow_imbalance.components.preprocessing import fit_encoder, fit_features
from mlflow_imbalance.components.resamplers import Sample, resample
from mlflow_imbalance.components.search_space import NONE, Choice, SearchSpace, TrialConfig
from mlflow_imbalance.components.subsampling import (
    per_class_cap,
    rank_hard_negatives,
    sample_hard_negatives,
    subsample,
)
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Folds, Splitter
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import Resamples, bootstrap
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.encoding import Encoder, View
from mlflow_imbalance.model.schema import Inputs, Schema
from mlflow_imbalance.search import base_rates
from mlflow_imbalance.search.problem import Problem

CACHE_BYTES = 64 * 2**20
SELECTION_RESAMPLES = 50
Scores = NDArray[np.float32]
"""Uncalibrated out-of-fold scores, concatenated in fold order."""


@dataclass
class FoldData:
    """Gives each fold's rows and preprocessed matrices, which it keeps in a bounded cache.

    A `fold` argument is a fold's number; `len(folds.splits)` means the final fit on all rows, which
    time-series folds and the refit need. A `step` argument is an index into `folds.steps`, the
    steps of cross-fitting (see `cross_validation`); None means the served model.

    `growth` multiplies the limits on a fit's rows. Threads that share this object hold its `lock`.
    """

    schema: Schema
    labels: tuple[Any, ...]
    inputs: Inputs
    outcomes: Outcomes
    folds: Folds
    policy: Policy
    space: SearchSpace
    splitter: Splitter
    growth: float = 1.0

    def __post_init__(self) -> None:
        self.lock = threading.Lock()
        self._cache: LRUCache[Any, Any] = LRUCache(CACHE_BYTES, getsizeof=size_in_bytes)
        # Values that are small and expensive are never evicted.
        self._permanent: dict[Any, Any] = {}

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
        """Leaves the caches out of a pickle."""
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @property
    def seed(self) -> int:
        return self.splitter.seed

    @cached_property
    def oof_outcomes(self) -> Outcomes:
        """Returns the true outcome for each out-of-fold score."""
        rows = self.folds.validation_rows
        scored = self.outcomes.take(rows)
        if scored.independent and len(np.unique(rows)) < len(rows):
            # Repeated folds score a row several times, so the bootstrap must group its scores.
            return replace(scored, group=rows)
        return scored

    @cached_property
    def evaluated(self) -> Outcomes:
        """Returns the outcomes that metrics are computed on.

        A fold is left out if too few other out-of-fold scores are available to calibrate it, as for
        the first time-series fold.
        """
        return self.oof_outcomes.take(self.folds.evaluated)

    @cached_property
    def fold_ids(self) -> Ints:
        """Returns the fold number of each out-of-fold score."""
        sizes = [len(validation) for _, validation in self.folds.splits]
        return np.repeat(np.arange(len(sizes)), sizes)

    def calibration_rows(self, step: int | None) -> Ints:
        """Returns the positions of the scores that a step's calibrator and rule are fitted on."""
        return np.arange(len(self.oof_outcomes)) if step is None else self.folds.steps[step][0]

    def fold_of(self, step: int | None) -> int:
        """Returns the number of the fold that a step predicts."""
        if step is None:
            return len(self.folds.splits)
        return self.fold_ids[self.folds.steps[step][1][0]]

    @cachedmethod(attrgetter("_permanent"), key=lambda _, step: ("shares", step))
    def shares(self, step: int | None) -> Floats:
        """Returns the class shares that a step's probabilities are calibrated to."""
        if not self.folds.is_time_series or self.policy.prevalence is not None:
            # A stated prevalence is applied later, as a prior shift.
            return self.oof_outcomes.shares
        return base_rates.expected_shares(self.outcomes, self.rows(self.fold_of(step))[0])

    @cached_property
    def prior_scores(self) -> Floats:
        """Returns the base rate of each fold's training rows, as raw scores (log-odds)."""
        trained = (self.outcomes.take(self.rows(k)[0]) for k in range(len(self.folds.splits) + 1))
        return np.array([base_rates.scores_for_prior(each.shares) for each in trained])

    def align(self, scores: np.ndarray, step: int | None) -> Floats:
        """Shifts out-of-fold scores as if every model had this step's training base rate.

        Only time-series folds need this; other scores keep their values.
        """
        scores = scores.astype(np.float64)
        if not self.folds.is_time_series:
            return scores
        return scores + self.prior_scores[self.fold_of(step)] - self.prior_scores[self.fold_ids]

    @cachedmethod(attrgetter("_permanent"), key=lambda _, fold: ("reference", fold))
    def reference_inputs(self, fold: int | None) -> Inputs:
        """Returns the reference rows, with clock columns as at the end of a fold's training.

        With None, the rows are returned unchanged.
        """
        rows = base_rates.reference_rows(self.outcomes, self.rows(0)[0])
        if fold is None:
            return self.inputs.take(rows)
        ordered = base_rates.in_time_order(self.outcomes, self.rows(fold)[0])
        return base_rates.with_latest_time(self.inputs, rows, ordered)

    def calibration_outcomes(self, step: int | None, scores: Floats | None = None) -> Outcomes:
        """Returns the outcomes of `calibration_rows`.

        With time-series folds, they are weighted so that the base rate is constant.
        """
        rows = self.calibration_rows(step)
        outcomes = self.oof_outcomes if step is None else self.oof_outcomes.take(rows)
        if not self.folds.is_time_series:
            return outcomes
        own = None if scores is None else scores[rows]
        weight = base_rates.base_rate_weights(outcomes, self.fold_ids[rows], self.shares(step), own)
        return replace(outcomes, weight=weight)

    def poolable(self, scores: Floats) -> Floats:
        """Makes the scores of all folds, or of the first few, comparable across folds."""
        fold_ids = self.fold_ids[: len(scores)]
        return base_rates.fold_ranks(fold_ids, scores) if self.folds.is_time_series else scores

    @cached_property
    def selection_resamples(self) -> Resamples:
        """Returns the bootstrap resamples, then their out-of-bag rows.

        All trials share them, so that model selection can be repeated on each resample.
        """
        return bootstrap(self.evaluated, SELECTION_RESAMPLES, self.seed).with_out_of_bag()

    def _cached(self, key: Any, make: Any) -> Any:
        if key in self._cache:
            return self._cache[key]
        value = make()
        if size_in_bytes(value) <= CACHE_BYTES / 5:
            self._cache[key] = value
        return value

    def rows(self, fold: int) -> tuple[Ints, Ints]:
        """Returns a fold's training and validation rows. The final fit gets one dummy row."""
        if fold < len(self.folds.splits):
            return self.folds.splits[fold]
        return np.arange(len(self.outcomes)), np.arange(1)

    @cachedmethod(attrgetter("_permanent"), key=lambda _, fold: ("encoder", fold))
    def encoder(self, fold: int) -> Encoder:
        """Returns the encoder fitted on a fold's training rows, without a feature step."""
        return fit_encoder(self.schema, self.inputs, self.rows(fold)[0])

    def preprocessing(self, fold: int, features: Choice) -> tuple[Encoder, Floats | None]:
        """Returns a fold's encoder under a feature step, and the step's training columns."""
        component = None if features == NONE else self.space.component("features", features)
        if component is None or component.fit is None:
            return self.encoder(fold), None
        rows = self.rows(fold)[0]

        def fit() -> tuple[Encoder, Floats]:
            parts = self.inputs.take(rows), self.outcomes.take(rows)
            training = TrainingRows(self.schema, *parts, self.splitter, self.labels)
            return fit_features(component, features, training, fold)

        return self._cached(("features", fold, features.key), fit)

    def validation_matrix(self, fold: int, encoder: Encoder, view: View) -> Any:
        def encode() -> Any:
            return encoder.encode(self.inputs.take(self.rows(fold)[1]), view)

        return encode() if view == "raw" else self._cached((fold, encoder.digest, view), encode)

    def training_sample(
        self, fold: int, config: TrialConfig, encoder: Encoder, generated: Floats | None
    ) -> Sample:
        """Returns a fold's training rows, subsampled and resampled as the config says."""
        learner: Learner = self.space.component("learner", config.learner)
        resampler: Resampler = self.space.component("resampler", config.resampler)
        limits = self.space.negatives_cap(config), learner.max_rows
        cap, max_rows = (each and round(each * self.growth) for each in limits)
        seed = (self.seed + fold) % 2**32

        def draw() -> Sample:
            kept, weight = self._subsample(fold, cap, learner.weighs_rows, seed)
            rows, own = self.rows(fold)[0][kept], None if generated is None else generated[kept]
            inputs = encoder.prepare(self.inputs.take(rows), own)
            sample = Sample(inputs, self.outcomes.y[rows], self.outcomes.weight[rows] * weight)
            return resample(resampler, config.resampler.params, sample, self.schema, encoder, seed)

        key = (fold, encoder.digest, cap, learner.weighs_rows, config.resampler.key)
        sample = self._cached(key, draw) if resampler.steps else draw()
        if max_rows is None or len(sample.y) <= max_rows:
            return sample
        per_class = per_class_cap(np.bincount(sample.y), max_rows)
        return sample.take(subsample(sample.y, per_class, seed))

    def _subsample(
        self, fold: int, cap: int | None, use_weights: bool, seed: int
    ) -> tuple[Ints, Floats]:
        """Returns positions among a fold's training rows, and how many rows each represents."""
        y = self.outcomes.y[self.rows(fold)[0]]
        counts = np.bincount(y)
        keep = max(cap or len(y), int(counts.min()))
        if keep < counts.max() and use_weights and len(counts) == 2:
            return sample_hard_negatives(len(y), self._hardest_first(fold, seed), keep, seed)
        return subsample(y, keep, seed) if keep < counts.max() else np.arange(len(y)), np.ones(1)

    @cachedmethod(attrgetter("_permanent"), key=lambda _, fold, seed: ("hardness", fold))
    def _hardest_first(self, fold: int, seed: int) -> Ints:
        rows, encoder = self.rows(fold)[0], self.encoder(fold)

        def matrix_of(positions: Ints) -> Any:
            return encoder.encode(self.inputs.take(rows[positions]), "native")

        return rank_hard_negatives(matrix_of, self.outcomes.y[rows], seed)


def size_in_bytes(value: Any) -> int:
    if isinstance(value, tuple):
        return size_in_bytes(value[-1])
    if isinstance(value, Sample):
        parts = [value.y, value.weight, *vars(value.inputs).values()]
        return sum(size_in_bytes(part) for part in parts if part is not None)
    # Sparse matrices count their stored cells in `size`, each with an index.
    return int(value.size) * (8 if isinstance(value, np.ndarray) else 12)
