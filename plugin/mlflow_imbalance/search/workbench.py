"""What a worker is sent once: the training rows and folds. It never sees held-out rows."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from cachetools import LRUCache

from mlflow_imbalance.components.base import Resampler
from mlflow_imbalance.components.preparation import fit_encoder
from mlflow_imbalance.components.resampling import Sample, per_class_share, resample, thin
from mlflow_imbalance.components.space import Recipe, Space
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Folds
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.resamples import Resamples, bootstrap
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.encoding import Encoder, View
from mlflow_imbalance.model.inputs import Inputs
from mlflow_imbalance.model.schema import Schema
from mlflow_imbalance.search.problem import Problem

CACHE_BYTES = 128 * 2**20
SELECTION_RESAMPLES = 50


@dataclass
class Workbench:
    """Prepares each fold once and keeps what fits in a bounded cache.

    Fold number `len(folds.splits)` is the final fit on all rows, which forward folds need.
    """

    schema: Schema
    labels: tuple[Any, ...]
    inputs: Inputs
    outcomes: Outcomes
    folds: Folds
    policy: Policy
    space: Space
    seed: int

    @classmethod
    def of(cls, problem: Problem) -> "Workbench":
        train = problem.train
        return cls(
            problem.schema,
            problem.roles.labels,
            train.inputs,
            train.outcomes,
            problem.folds,
            problem.policy,
            problem.space,
            problem.settings.seed,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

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
    def judged(self) -> Outcomes:
        return self.scored.take(self.folds.judged)

    @cached_property
    def selection_resamples(self) -> Resamples:
        """The same for every trial, so that the choice among trials can be replayed on each."""
        return bootstrap(self.judged, SELECTION_RESAMPLES, self.seed).with_left_out()

    @cached_property
    def _encoders(self) -> dict[int, Encoder]:
        return {}

    @cached_property
    def _cache(self) -> Any:
        return LRUCache(CACHE_BYTES, getsizeof=bytes_in)

    def _cached(self, key: Any, make: Any) -> Any:
        if key in self._cache:
            return self._cache[key]
        value = make()
        if bytes_in(value) <= CACHE_BYTES / 8:
            self._cache[key] = value
        return value

    def rows(self, fold: int) -> tuple[Ints, Ints]:
        if fold < len(self.folds.splits):
            return self.folds.splits[fold]
        return np.arange(len(self.outcomes)), np.arange(1)

    def encoder(self, fold: int) -> Encoder:
        if fold not in self._encoders:
            self._encoders[fold] = fit_encoder(self.schema, self.inputs, self.rows(fold)[0])
        return self._encoders[fold]

    def validation_matrix(self, fold: int, view: View) -> Any:
        def encode() -> Any:
            encoder = self.encoder(fold)
            return encoder.matrix(encoder.weigh(self.inputs.take(self.rows(fold)[1])), view)

        return encode() if view == "raw" else self._cached((fold, view), encode)

    def training_sample(self, fold: int, recipe: Recipe) -> Sample:
        """The fold's training rows, thinned and resampled as the recipe says."""
        resampler: Resampler = self.space.component("resampler", recipe.resampler)
        cap = min(filter(None, [recipe.max_negatives, resampler.max_negatives]), default=None)
        seed = (self.seed + fold) % 2**32

        def draw() -> Sample:
            rows = self.rows(fold)[0]
            y = self.outcomes.y[rows]
            if cap is not None:
                rows = rows[thin(y, max(cap, np.bincount(y).min()), seed)]
            encoder = self.encoder(fold)
            inputs = encoder.weigh(self.inputs.take(rows))
            sample = Sample(inputs, self.outcomes.y[rows], self.outcomes.weight[rows])
            return resample(resampler, recipe.resampler.params, sample, self.schema, encoder, seed)

        if resampler.steps:
            params = json.dumps(recipe.resampler.params, default=repr)
            sample = self._cached((fold, cap, recipe.resampler.name, params), draw)
        else:
            sample = draw()
        most = self.space.component("learner", recipe.learner).max_rows
        if most is not None and len(sample.y) > most:
            return sample.take(thin(sample.y, per_class_share(np.bincount(sample.y), most), seed))
        return sample


def bytes_in(value: Any) -> int:
    if isinstance(value, Sample):
        parts = [value.y, value.weight, *vars(value.inputs).values()]
        return sum(bytes_in(part) for part in parts if part is not None)
    # Sparse matrices count their stored cells in `size`, each with an index.
    return int(value.size) * (8 if isinstance(value, np.ndarray) else 12)
