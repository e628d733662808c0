"""Estimates the permutation importance of a model's columns, within a time budget."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.evaluation.intervals import Difference, Z
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.predictor import Predictor

MAX_COLUMNS = 48
FIRST_PREDICTIONS, MIN_ROWS, MAX_ROWS = 1000, 32, 2000
MAX_CELLS = 4_000_000
SCREENED_ROWS = 500
MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Importance(Difference):
    """Holds the expected increase in log loss when a column is shuffled, with a 95% interval."""

    column: str


@dataclass(frozen=True)
class Importances:
    """Holds the importances of a model's columns, most important first.

    `each` may cover only some of the model's `columns` columns. `rows` rows were sampled.
    """

    each: Sequence[Importance]
    rows: int
    columns: int


def permutation_importance(
    predictor: Predictor, subset: Subset, weight: Floats, seconds: float, seed: int
) -> Importances:
    """Estimates each column's importance on a sample of rows, in about `seconds` of CPU time.

    A small first batch measures the model's speed, and a second uses the time that is left.
    """
    random, y, names = np.random.default_rng(seed), subset.outcomes.y, predictor.schema.names()
    # Rare rows carry most of the loss, so each class is drawn equally often and weighted back.
    draw_rate = weight / np.bincount(y, weight)[y]
    draw_rate /= draw_rate.sum()
    columns = screen_columns(predictor, subset, random.choice(len(y), SCREENED_ROWS, p=draw_rate))
    if not columns:
        return Importances([], 0, 0)

    def batch(size: int) -> Floats:
        rows = random.choice(len(y), size, p=draw_rate)
        donors = random.choice(len(y), size, p=weight / weight.sum())
        table = shuffled_copies(subset, names, columns, rows, donors)
        probability = predictor.probability(predictor.schema.read(table, subset.source.parser))
        increase = expected_loss_increase(probability, size)
        return increase * weight[rows] / draw_rate[rows] / weight.sum()

    started, first = time.process_time(), max(FIRST_PREDICTIONS // len(names), MIN_ROWS)
    increases = batch(first)
    affordable = int(first * (seconds / (time.process_time() - started) - 1))
    more = min(affordable, MAX_ROWS, len(y), MAX_CELLS // len(names) // len(columns))
    if more >= MIN_ROWS:
        increases = np.hstack([increases, batch(more)])
    drawn = increases.shape[1]
    margins = Z * increases.std(axis=1, ddof=1) / np.sqrt(drawn)
    each = [
        Importance(float(mean), float(max(mean - margin, 0)), float(mean + margin), name)
        for name, mean, margin in zip(columns, increases.mean(axis=1), margins, strict=True)
    ]
    return Importances(sorted(each, key=lambda one: -one.value), drawn, len(names))


def expected_loss_increase(probability: Floats, rows: int) -> Floats:
    """Returns the expected increase in log loss, for each shuffled copy and each row.

    The first copy is unshuffled, and its probabilities are taken as true. For a calibrated model
    this has the same mean as the increase on the real labels, without their noise, so hundreds of
    rows are as informative as thousands would be.
    """
    if probability.ndim == 1:
        probability = np.column_stack([1 - probability, probability])
    copies = np.maximum(probability, MIN_PROBABILITY).reshape(-1, rows, probability.shape[1])
    return np.maximum(rel_entr(copies[0], copies[1:]).sum(axis=2), 0)


def screen_columns(predictor: Predictor, subset: Subset, rows: Ints) -> list[str]:
    """Returns the columns to measure: all of them, unless there are too many.

    It then takes non-numeric columns, followed by the numeric ones that best separate the classes.
    """
    names, numeric = predictor.schema.names(), predictor.schema.names("number")
    # Every shuffled copy holds all columns, so a very wide table affords fewer copies.
    limit = int(np.clip(MAX_CELLS // MIN_ROWS // max(len(names), 1), 1, MAX_COLUMNS))
    if len(names) <= limit:
        return names
    ranks = pd.DataFrame(subset.inputs.numbers[rows, : len(numeric)]).rank(na_option="top")
    separation = ranks.groupby(subset.outcomes.y[rows]).mean().std().to_numpy()
    informative = [numeric[index] for index in np.argsort(-separation, kind="stable")]
    others = predictor.schema.names("text", "category", "date", "boolean")
    return (others[: max(limit // 2, limit - len(numeric))] + informative)[:limit]


def shuffled_copies(
    subset: Subset, names: Sequence[str], columns: Sequence[str], rows: Ints, donors: Ints
) -> pd.DataFrame:
    """Stacks the rows unchanged, then one copy per column with its values taken from `donors`."""
    cells = {}
    for name in names:
        taken = np.tile(rows, (len(columns) + 1, 1))
        if name in columns:
            taken[columns.index(name) + 1] = donors
        cells[name] = subset.source.frame[name].array.take(subset.rows[taken.ravel()])
    return pd.DataFrame(cells, copy=False)
