"""Which columns a model leans on: permutation importance, within a budget of seconds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.evaluation.intervals import Z
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.predictor import Predictor

MOST_COLUMNS = 48
FIRST_PREDICTIONS, FEWEST_ROWS, MOST_ROWS = 1000, 32, 2000
MOST_CELLS = 4_000_000
SCREENED_ROWS = 500
LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Importance:
    """By how much log loss is expected to rise when the column is shuffled."""

    column: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Importances:
    """`each` is sorted, most important first, and may leave out some of `columns` columns."""

    each: Sequence[Importance]
    rows: int
    columns: int


def permutation_importance(
    predictor: Predictor, part: Subset, weight: Floats, seconds: float, seed: int
) -> Importances:
    """A first small batch tells what the model costs, and a second uses the time that is left."""
    random, y, names = np.random.default_rng(seed), part.outcomes.y, predictor.schema.names()
    # Rare rows carry most of the loss, so each class is drawn equally often and weighted back.
    chance = weight / np.bincount(y, weight)[y]
    chance /= chance.sum()
    columns = screened(predictor, part, random.choice(len(y), SCREENED_ROWS, p=chance))
    if not columns:
        return Importances([], 0, 0)

    def batch(size: int) -> Floats:
        rows = random.choice(len(y), size, p=chance)
        donors = random.choice(len(y), size, p=weight / weight.sum())
        table = shuffled_copies(part, names, columns, rows, donors)
        probability = predictor.probability(predictor.schema.read(table, part.source.parser))
        return expected_rises(probability, size) * weight[rows] / chance[rows] / weight.sum()

    started, first = time.process_time(), max(FIRST_PREDICTIONS // len(names), FEWEST_ROWS)
    rises = batch(first)
    affordable = int(first * (seconds / (time.process_time() - started) - 1))
    more = min(affordable, MOST_ROWS, len(y), MOST_CELLS // len(names) // len(columns))
    if more >= FEWEST_ROWS:
        rises = np.hstack([rises, batch(more)])
    drawn = rises.shape[1]
    margins = Z * rises.std(axis=1, ddof=1) / np.sqrt(drawn)
    each = [
        Importance(name, float(mean), float(max(mean - margin, 0)), float(mean + margin))
        for name, mean, margin in zip(columns, rises.mean(axis=1), margins, strict=True)
    ]
    return Importances(sorted(each, key=lambda one: -one.value), drawn, len(names))


def expected_rises(probability: Floats, rows: int) -> Floats:
    """For each shuffled copy and row, with the first copy's probabilities taken as true.

    For a calibrated model this has the same mean as the rise on the real labels, without their
    noise, so that hundreds of rows tell as much as thousands would.
    """
    if probability.ndim == 1:
        probability = np.column_stack([1 - probability, probability])
    copies = np.maximum(probability, LEAST_PROBABILITY).reshape(-1, rows, probability.shape[1])
    return np.maximum(rel_entr(copies[0], copies[1:]).sum(axis=2), 0)


def screened(predictor: Predictor, part: Subset, rows: Ints) -> list[str]:
    """Of too many columns: those that are not numbers, then the numbers that tell classes apart."""
    names, numeric = predictor.schema.names(), predictor.schema.names("number")
    # Every shuffled copy holds all columns, so a very wide table affords fewer copies.
    most = int(np.clip(MOST_CELLS // FEWEST_ROWS // max(len(names), 1), 1, MOST_COLUMNS))
    if len(names) <= most:
        return names
    ranks = pd.DataFrame(part.inputs.numbers[rows, : len(numeric)]).rank(na_option="top")
    apart = ranks.groupby(part.outcomes.y[rows]).mean().std().to_numpy()
    telling = [numeric[place] for place in np.argsort(-apart, kind="stable")]
    others = predictor.schema.names("text", "category", "date", "boolean")
    return (others[: max(most // 2, most - len(numeric))] + telling)[:most]


def shuffled_copies(
    part: Subset, names: Sequence[str], columns: Sequence[str], rows: Ints, donors: Ints
) -> pd.DataFrame:
    """The rows as they are, then once for each column with that column taken from the donors."""
    cells = {}
    for name in names:
        taken = np.tile(rows, (len(columns) + 1, 1))
        if name in columns:
            taken[columns.index(name) + 1] = donors
        cells[name] = part.source.frame[name].array.take(part.rows[taken.ravel()])
    return pd.DataFrame(cells, copy=False)
