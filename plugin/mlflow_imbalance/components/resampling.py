"""Resamples a fold's training rows, preserving row weights, missing values and categories."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlflow_imbalance.components.base import FitContext, Resampler
from mlflow_imbalance.components.ranges import Params
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.encoding import Encoder
from mlflow_imbalance.model.schema import Inputs, Schema


@dataclass(frozen=True)
class Sample:
    """Holds the inputs, labels and row weights that a learner is trained on."""

    inputs: Inputs
    y: Ints
    weight: Floats

    def take(self, rows: Ints) -> "Sample":
        return Sample(self.inputs.take(rows), self.y[rows], self.weight[rows])


def subsample(y: Ints, per_class: int, seed: int) -> Ints:
    """Returns the positions of at most `per_class` random rows of each class."""
    random = np.random.default_rng(seed)
    classes = (np.flatnonzero(y == k) for k in range(y.max() + 1))
    return np.sort(np.concatenate([random.permutation(rows)[:per_class] for rows in classes]))


def per_class_cap(counts: Ints, total: int) -> int:
    """Returns the largest cap on each class that keeps all of them within `total` rows."""
    ascending = np.sort(counts)
    left = total - np.concatenate([[0], np.cumsum(ascending)[:-1]])
    return int(max(np.max(left // np.arange(len(counts), 0, -1)), 1))


def resample(
    resampler: Resampler,
    params: Params,
    sample: Sample,
    schema: Schema,
    encoder: Encoder,
    seed: int,
) -> Sample:
    """Applies a resampler's steps in turn, and returns the rows in their unscaled form."""
    inputs = sample.inputs
    numbers, codes = inputs.numbers.shape[1], inputs.codes.shape[1]
    nominal = resampler.takes_codes and codes > 0 and inputs.sparse is None
    for step in resampler.steps:
        if not resampler.uses_distances:
            matrix = np.zeros((len(sample.y), 1))
        elif nominal:
            scaled = encoder.numbers.scaled(sample.inputs.numbers, squash=False)
            matrix = np.hstack([scaled, sample.inputs.codes])
        else:
            matrix = encoder.matrix(sample.inputs, "standard")
        categorical = range(numbers, numbers + codes) if nominal else range(0)
        context = FitContext(np.bincount(sample.y), categorical, matrix.shape[1], seed)
        if not (sampler := step(params, context)):
            continue
        new_matrix, new_y = sampler.fit_resample(matrix, sample.y)
        if hasattr(sampler, "sample_indices_"):
            sample = sample.take(sampler.sample_indices_)
        else:
            anchored = sample.take(nearest_real_rows(matrix, sample.y, new_matrix, new_y))
            sample = with_synthetic_values(anchored, new_matrix, schema, encoder, nominal)
    return sample


def nearest_real_rows(matrix: Any, y: Ints, new_matrix: Any, new_y: Ints) -> Ints:
    """Returns each resampled row's anchor: the nearest real row of its class."""
    from sklearn.metrics import pairwise_distances_argmin

    # Oversamplers return the real rows first, and those need no search.
    starts_real = len(new_y) >= len(y) and abs(new_matrix[: len(y)] - matrix).sum() == 0
    anchors = np.arange(len(new_y))
    unplaced = anchors[len(y) :].copy() if starts_real else anchors.copy()
    for k in np.unique(new_y[unplaced]):
        real, synthetic = np.flatnonzero(y == k), unplaced[new_y[unplaced] == k]
        anchors[synthetic] = real[pairwise_distances_argmin(new_matrix[synthetic], matrix[real])]
    return anchors


def with_synthetic_values(
    anchored: Sample, matrix: Any, schema: Schema, encoder: Encoder, nominal: bool
) -> Sample:
    """Replaces the anchor rows' numbers with those that the sampler interpolated.

    Weights, missing values and categories cannot be interpolated, and stay the anchors'. The
    nominal samplers vote on categories themselves, so their categories are taken too.
    """
    inputs = anchored.inputs
    width = inputs.numbers.shape[1]
    scaled = matrix[:, :width].toarray() if sparse.issparse(matrix) else matrix[:, :width]
    unmoved = scaled == encoder.numbers.scaled(inputs.numbers, squash=False)
    mixed = scaled * encoder.numbers.deviation + encoder.numbers.mean
    # A far outlier is a code more than a quantity, like a missing value, and is not interpolated.
    within = (inputs.numbers >= encoder.numbers.floor) & (inputs.numbers <= encoder.numbers.ceiling)
    numbers = np.where(within & ~unmoved, mixed, inputs.numbers)
    inputs = replace(inputs, numbers=numbers)
    if nominal:
        inputs = replace(inputs, codes=matrix[:, width:].astype(np.int32))
    if inputs.sparse is not None:
        inputs = replace(inputs, sparse=matrix[:, -inputs.sparse.shape[1] :].tocsr())
    if isinstance(inputs.raw, pd.DataFrame):
        raw = inputs.raw.reset_index(drop=True)
        names = schema.names("number")
        raw[names] = numbers[:, : len(names)]
        inputs = replace(inputs, raw=raw)
    return replace(anchored, inputs=inputs)
