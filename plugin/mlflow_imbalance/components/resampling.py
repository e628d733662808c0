"""Applies a resampler to a fold's training rows, keeping weights, gaps and categories whole."""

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
    inputs: Inputs
    y: Ints
    weight: Floats

    def take(self, rows: Ints) -> "Sample":
        return Sample(self.inputs.take(rows), self.y[rows], self.weight[rows])


def subsample(y: Ints, per_class: int, seed: int) -> Ints:
    """Positions of a random `per_class` rows from each class that has more."""
    random = np.random.default_rng(seed)
    classes = (np.flatnonzero(y == k) for k in range(y.max() + 1))
    return np.sort(np.concatenate([random.permutation(rows)[:per_class] for rows in classes]))


def per_class_share(counts: Ints, total: int) -> int:
    """The largest cap on each class that keeps all of them within `total` rows."""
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
    inputs = sample.inputs
    numbers, codes = inputs.numbers.shape[1], inputs.codes.shape[1]
    nominal = resampler.takes_codes and codes > 0 and inputs.sparse is None
    for step in resampler.steps:
        if not resampler.uses_distances:
            space = np.zeros((len(sample.y), 1))
        elif nominal:
            scaled = encoder.numbers.scaled(sample.inputs.numbers, squash=False)
            space = np.hstack([scaled, sample.inputs.codes])
        else:
            space = encoder.matrix(sample.inputs, "standard")
        categorical = range(numbers, numbers + codes) if nominal else range(0)
        sampler = step(params, FitContext(np.bincount(sample.y), categorical, space.shape[1], seed))
        if not sampler:
            continue
        new_space, new_y = sampler.fit_resample(space, sample.y)
        if hasattr(sampler, "sample_indices_"):
            sample = sample.take(sampler.sample_indices_)
        else:
            anchored = sample.take(nearest_real_rows(space, sample.y, new_space, new_y))
            sample = with_synthetic_values(anchored, new_space, schema, encoder, nominal)
    return sample


def nearest_real_rows(space: Any, y: Ints, new_space: Any, new_y: Ints) -> Ints:
    """For each resampled row, the real row of its class that lends it what cannot be mixed."""
    from sklearn.metrics import pairwise_distances_argmin

    # Oversamplers return the real rows first, and those need no search.
    starts_real = len(new_y) >= len(y) and abs(new_space[: len(y)] - space).sum() == 0
    anchors = np.arange(len(new_y))
    unplaced = anchors[len(y) :].copy() if starts_real else anchors.copy()
    for k in np.unique(new_y[unplaced]):
        real, made = np.flatnonzero(y == k), unplaced[new_y[unplaced] == k]
        anchors[made] = real[pairwise_distances_argmin(new_space[made], space[real])]
    return anchors


def with_synthetic_values(
    anchored: Sample, space: Any, schema: Schema, encoder: Encoder, nominal: bool
) -> Sample:
    """Takes numbers from the sampler. Weights, gaps and categories stay the anchors'.

    The nominal samplers vote on categories themselves, so theirs are taken too.
    """
    inputs = anchored.inputs
    width = inputs.numbers.shape[1]
    scaled = space[:, :width].toarray() if sparse.issparse(space) else space[:, :width]
    unmoved = scaled == encoder.numbers.scaled(inputs.numbers, squash=False)
    mixed = scaled * encoder.numbers.deviation + encoder.numbers.mean
    # A far outlier stands for something else than its size, as a gap does.
    within = (inputs.numbers >= encoder.numbers.floor) & (inputs.numbers <= encoder.numbers.ceiling)
    numbers = np.where(within & ~unmoved, mixed, inputs.numbers)
    inputs = replace(inputs, numbers=numbers)
    if nominal:
        inputs = replace(inputs, codes=space[:, width:].astype(np.int32))
    if inputs.sparse is not None:
        inputs = replace(inputs, sparse=space[:, -inputs.sparse.shape[1] :].tocsr())
    if isinstance(inputs.raw, pd.DataFrame):
        raw = inputs.raw.reset_index(drop=True)
        names = schema.names("number")
        raw[names] = numbers[:, : len(names)]
        inputs = replace(inputs, raw=raw)
    return replace(anchored, inputs=inputs)
