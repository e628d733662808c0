"""Fits a fold's feature step and encoder on that fold's training rows."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_imbalance.components.base import Features, TrainingRows
from mlflow_imbalance.components.ranges import OneOf, Params
from mlflow_imbalance.components.search_space import Choice
from mlflow_imbalance.data.profiling import inlier_range
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.encoding import (
    CategoryStatistics,
    Encoder,
    NumberStatistics,
    SparseStatistics,
    View,
    fences,
)
from mlflow_imbalance.model.feature_steps import RateFeatures
from mlflow_imbalance.model.schema import Inputs, Schema

MAX_INDICATORS = 40
MAX_TOKENS = 20_000
STATISTICS_ROWS = 15_000
SCALING = {"scaling": OneOf(("squashed", "standard"))}


def fit_features(
    features: Features, choice: Choice, rows: TrainingRows, fold: int
) -> tuple[Encoder, Floats]:
    """Returns an encoder with a fitted feature step, and that step's columns for these rows."""
    assert features.fit is not None
    step, values = features.fit(choice.params, replace(rows, inputs=rows.inputs.copy()))
    if (generated := np.asarray(values)).shape != (shape := (len(rows.inputs), len(step.names))):
        raise ValueError(f"the feature step gave the shape {generated.shape}, not {shape}")
    extended = replace(rows.inputs, numbers=np.hstack([rows.inputs.numbers, generated]))
    # Many-level categories that have rates need no one-hot columns, which are slow to learn from.
    singles = [each.columns for each in step.statistics] if isinstance(step, RateFeatures) else []
    width = rows.inputs.numbers.shape[1]
    with_rates = [columns[0] - width for columns in singles if len(columns) == 1]
    encoder = fit_encoder(rows.schema, extended, np.arange(len(extended)), with_rates)
    return replace(encoder, features=step, features_key=f"{choice.key} {fold}"), generated


def fit_encoder(
    schema: Schema, inputs: Inputs, rows: Ints, with_rates: Collection[int] = ()
) -> Encoder:
    """Fits the scaling, imputation and one-hot encoding on some rows, without their labels."""
    evenly_spaced = rows[:: -(-len(rows) // STATISTICS_ROWS)]
    sizes = [len(each) for each in schema.levels.values()]
    is_text = schema.layout != "sparse"
    return Encoder(
        number_statistics(inputs.numbers[evenly_spaced]),
        category_statistics(inputs.codes[rows], sizes, with_rates),
        None if inputs.sparse is None else sparse_statistics(inputs.sparse[rows], is_text),
        trained_on_array=schema.layout == "array",
    )


def number_statistics(numbers: Floats) -> NumberStatistics:
    """Computes what is needed to impute, clip and scale each numeric column."""
    low, high, resolution = np.array([inlier_range(each) for each in numbers.T]).reshape(-1, 3).T
    finite = np.where(np.isfinite(numbers), numbers, np.nan)
    usual = np.where((finite < low) | (finite > high), np.nan, finite)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # An empty column.
        quartiles = np.nanquantile(usual, [0.25, 0.5, 0.75], axis=0).reshape(3, -1)
        lowest, highest = np.nan_to_num([np.nanmin(finite, axis=0), np.nanmax(finite, axis=0)])
    lower, median, upper = np.nan_to_num(quartiles)
    has_outliers = (lowest < low) | (highest > high)
    floor, ceiling = np.where(has_outliers, (low, high), fences(low, high))
    # A column that is constant in these rows may vary in others.
    floor[low == high], ceiling[low == high] = -np.inf, np.inf
    filled = np.clip(np.where(np.isnan(numbers), median, numbers), low, high)
    deviation = safe_std(filled)
    spread = np.where(upper > lower, upper - lower, deviation)
    squashed = np.arcsinh((filled - median) / spread)
    return NumberStatistics(
        lowest=lowest,
        highest=highest,
        median=median,
        spread=spread,
        mean=filled.mean(axis=0),
        deviation=deviation,
        squashed_mean=squashed.mean(axis=0),
        squashed_deviation=safe_std(squashed),
        with_missing=np.flatnonzero(np.isnan(numbers).any(axis=0)),
        floor=floor,
        ceiling=ceiling,
        with_outliers=np.flatnonzero(has_outliers),
        resolution=resolution,
    )


def safe_std(numbers: Floats) -> Floats:
    """Returns each column's standard deviation, or 1 for a constant column."""
    # Dividing by the span first keeps the squares of huge numbers finite.
    span = np.ptp(numbers, axis=0)
    return np.where(span > 0, (numbers / np.where(span > 0, span, 1)).std(axis=0) * span, 1.0)


def category_statistics(
    codes: Any, sizes: list[int], with_rates: Collection[int]
) -> CategoryStatistics:
    """Chooses the levels to one-hot encode, and measures how rare each level is."""
    starts = np.cumsum([0, *(size + 1 for size in sizes)])
    counts = np.bincount((codes + 1 + starts[:-1]).ravel(), minlength=starts[-1])
    encoded = []
    for column, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        if column in with_rates and size > MAX_INDICATORS:
            continue
        commonest = start + np.argsort(-counts[start : start + size + 1], kind="stable")
        seen = commonest[counts[commonest] > 0]
        # Two levels need only one indicator.
        encoded += seen[1:].tolist() if len(seen) == 2 else seen[:MAX_INDICATORS].tolist()
    indicator = np.full(len(counts), len(encoded))
    indicator[encoded] = np.arange(len(encoded))
    return CategoryStatistics(
        starts=starts[:-1] + 1,
        indicator=indicator,
        width=len(encoded),
        # Levels seen once count as unseen, since that is how they look from a new row.
        rarity=1 - np.log(np.maximum(counts, 1)) / np.log(len(codes) + 1),
        many_levels=np.flatnonzero(np.array(sizes) > MAX_INDICATORS),
    )


def sparse_statistics(matrix: Any, is_text: bool) -> SparseStatistics:
    """Chooses the sparse columns to keep and their scale: IDF for text, else max-abs."""
    if not is_text:
        largest = abs(matrix).max(axis=0).toarray().ravel()
        return SparseStatistics(np.arange(len(largest)), 1 / np.where(largest, largest, 1), False)
    documents = np.bincount(matrix.indices, minlength=matrix.shape[1])
    # One column always stays, so that no learner is given an empty matrix.
    wanted = np.clip(np.count_nonzero(documents >= 2), 1, MAX_TOKENS)
    kept = np.sort(np.argsort(-documents, kind="stable")[:wanted])
    return SparseStatistics(kept, 1 + np.log((1 + matrix.shape[0]) / (1 + documents[kept])), True)


def scaling(params: Params) -> View:
    return params["scaling"]
