"""Defines the calibrated model, with its decision rule, that every interface serves."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .array_types import Floats, Ints
from .calibration import CalibrationMap, log_odds, shift_prior
from .columns import Column
from .encoding import Encoder, View
from .errors import InputError
from .parsing import Parser, ScoringParser
from .rules import Amounts, Rule, ThresholdRule
from .schema import Inputs, Schema
from .scorers import Scorer
from .serialization import Serialized, stored

# Small enough that a block's matrices stay in the processor's cache while every tree reads them.
BLOCK_ROWS = 4096
Matrices = dict[tuple[bytes, View | None], Any]
"""Caches some rows' encodings by encoder and view. The view None has their prepared inputs."""


@stored("fold_model")
class FoldModel:
    """Holds one fitted learner. `offset` undoes the prior that weights or resampling gave it."""

    fold: int
    encoder: Encoder
    view: View
    scorer: Scorer
    offset: Floats | float

    def score(self, inputs: Inputs, matrices: Matrices) -> Floats:
        """Returns raw scores. `matrices` is a cache, so that a blend's members share encodings."""
        prepared, key = (self.encoder.digest, None), (self.encoder.digest, self.view)
        if prepared not in matrices:
            matrices[prepared] = self.encoder.prepare(inputs)
        if key not in matrices:
            matrices[key] = self.encoder.matrix(matrices[prepared], self.view)
        return self.scorer(matrices[key]) + self.offset


@stored("member")
class Member:
    """Holds one trial's fold models, and averages their calibrated probabilities."""

    fit: Serialized
    calibrator: CalibrationMap
    weight: float = 1.0

    @cached_property
    def models(self) -> Sequence[FoldModel]:
        return self.fit.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.fit, self.calibrator, self.weight)

    def probability(self, inputs: Inputs, matrices: Matrices) -> Floats:
        scores = np.concatenate([model.score(inputs, matrices) for model in self.models])
        calibrated = self.calibrator(scores)
        return calibrated.reshape(len(self.models), len(inputs), *scores.shape[1:]).mean(axis=0)


@stored("predictor")
class Predictor:
    """Takes a table's columns, and gives probabilities and the user's own labels.

    Attributes
    ----------
    labels : (negative, positive), or every one of several classes.
    final_calibrator : Calibrates the weighted sum of the members' log-odds. None for a
        single trial, unless it was retuned.
    prior_shift : Added to the log-odds to reach a stated prevalence.
    cost_columns : The columns that per-row costs are read from.
    """

    schema: Schema
    labels: tuple[Any, ...]
    members: Sequence[Member]
    rule: Rule
    final_calibrator: CalibrationMap | None = None
    prior_shift: float = 0.0
    cost_columns: Sequence[Column] = field(default_factory=tuple)

    @property
    def input_names(self) -> list[str]:
        """Lists the columns that a table must have: the features and any per-row costs."""
        return list(dict.fromkeys(self.schema.names() + [c.name for c in self.cost_columns]))

    def probability(self, inputs: Inputs) -> Floats:
        """Returns the positive class's probability, or a column for each class if multiclass."""
        if len(inputs) == 0:
            return np.empty((0,) if len(self.labels) == 2 else (0, len(self.labels)))
        first = self._block_probability(inputs.take(slice(BLOCK_ROWS)))
        starts = range(BLOCK_ROWS, len(inputs), BLOCK_ROWS)
        if not starts:
            return first
        blocks = (inputs.take(slice(start, start + BLOCK_ROWS)) for start in starts)
        # A user's own pipeline may not be safe to call from several threads.
        threads = 1 if self.schema.keeps_raw else os.cpu_count()
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            return np.concatenate([first, *pool.map(self._block_probability, blocks)])

    def _block_probability(self, inputs: Inputs) -> Floats:
        matrices: Matrices = {}
        each = [member.probability(inputs, matrices) for member in self.members]
        if self.final_calibrator is None:
            return shift_prior(each[0], self.prior_shift)
        weighted = [m.weight * log_odds(p) for m, p in zip(self.members, each, strict=True)]
        return shift_prior(self.final_calibrator(np.sum(weighted, 0)), self.prior_shift)

    def amounts(self, table: Any, parser: Parser | None = None) -> Amounts:
        """Reads the columns that per-row costs come from."""
        if not self.cost_columns:
            return {}
        # A cost that is also a feature must be read as the feature is, beside the same columns.
        beside = [c for c in self.schema.columns if c.kind == "number"]
        amounts = (parser or ScoringParser()).parse(
            self.cost_columns, self.schema.as_frame(table), beside
        )
        for name, values in amounts.items():
            if not np.isfinite(values).all():
                raise InputError(
                    f"The cost column {name!r} has a missing or infinite value, so that row's "
                    "class cannot be predicted. Fill it in, or give a threshold on the probability."
                )
        return amounts

    def decide(
        self,
        probability: Floats,
        table: Any,
        threshold: float | None = None,
        parser: Parser | None = None,
    ) -> Ints:
        """Returns each row's predicted class. `threshold` replaces the model's own rule."""
        if threshold is None:
            return self.rule.decide(probability, self.amounts(table, parser))
        if len(self.labels) > 2:
            raise InputError("A threshold needs two classes; this model is multiclass.")
        return ThresholdRule.given(threshold).decide(probability, {})

    def predict(
        self, table: Any, threshold: float | None = None, parser: Parser | None = None
    ) -> pd.DataFrame:
        """Scores a table, and returns its prediction and probability columns."""
        probability = self.probability(self.schema.read(table, parser))
        decision = self.decide(probability, table, threshold, parser)
        same_type = len({type(label) for label in self.labels}) == 1
        prediction = np.array(self.labels, dtype=None if same_type else object)[decision]
        if probability.ndim == 1:
            columns = {"probability": probability}
        else:
            columns = {f"probability_{c}": probability[:, k] for k, c in enumerate(self.labels)}
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame({"prediction": prediction, **columns}, index=index)
