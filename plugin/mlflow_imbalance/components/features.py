"""Defines the built-in feature steps, and the columns that each can use."""

from collections.abc import Sequence
from itertools import chain, combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.components.base import Features, TrainingRows
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.components.screening import ResidualScreen, best_varied
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Split
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.feature_steps import (
    LevelStatistics,
    PairFeatures,
    RateFeatures,
    RelativeFeatures,
    level_keys,
    relative_to,
)
from mlflow_imbalance.model.schema import Inputs, Schema

# 64 columns make about 6,000 ratios, differences and products.
MAX_PAIRED_COLUMNS, CANDIDATES_AT_ONCE = 64, 60
KEPT_PAIRS, KEPT_RELATIVE, KEPT_PER_COLUMN = 32, 8, 5
MAX_CROSSED_COLUMNS, MAX_CROSSES = 10, 48
MAX_RELATIVE_COLUMNS, MAX_RELATIVE_CATEGORIES = 6, 5
# Bounds rows times crosses, and the rows that relative values are screened on.
MAX_CELLS, MAX_SCREENED_ROWS = 2_000_000, 30_000
# A statistic of a single row would store that row's values and label.
RATE_SETTINGS = {"min_rows": Number(2, 2, 2, least=1)}
MIN_MEDIAN_ROWS, MEDIAN_BITS = 4, 12
# A level's target rate is shrunk as if it had this many more rows, at the overall rate.
SMOOTHING = 3
INNER_FOLDS = 5
MIN_CODE_LEVELS, MIN_ROWS_PER_CODE = 20, 5
Pair = tuple[int, str, int]


def column_names(schema: Schema, inputs: Inputs) -> dict[int, str]:
    """Names the number and category columns, by position among the numbers and then the codes.

    Columns that advance with time are left out: what is learnt of them would not hold later.
    """
    names = dict(enumerate(schema.names("number")))
    names |= dict(enumerate(schema.levels, inputs.numbers.shape[1]))
    clocks = {c.name for c in schema.columns if c.profile and c.profile.advances_with_time}
    return {column: name for column, name in names.items() if name not in clocks}


def distinct_values(inputs: Inputs, column: int) -> Floats:
    values = inputs.numbers[:: -(-len(inputs) // MAX_SCREENED_ROWS), column]
    return pd.unique(values[np.isfinite(values)])


def quantity_columns(schema: Schema, inputs: Inputs) -> list[int]:
    """Lists the number columns that have more than two values."""
    numbers = (each for each in column_names(schema, inputs) if each < inputs.numbers.shape[1])
    return [column for column in numbers if len(distinct_values(inputs, column)) > 2]


def category_columns(schema: Schema, inputs: Inputs) -> list[int]:
    """Lists the categories of more than two levels, and whole numbers that may be codes."""
    names, width = column_names(schema, inputs), inputs.numbers.shape[1]
    most = min(len(inputs), MAX_SCREENED_ROWS) / MIN_ROWS_PER_CODE

    def is_category(column: int) -> bool:
        if column >= width:
            return len(schema.levels[names[column]]) > 2
        values = distinct_values(inputs, column)
        return MIN_CODE_LEVELS <= len(values) <= most and bool((values % 1 == 0).all())

    return list(filter(is_category, names))


def inner_splits(rows: TrainingRows) -> Sequence[Split]:
    """Returns inner folds under the study's rules, or none if a class has too few rows."""
    try:
        return rows.splitter.folds(rows.outcomes, INNER_FOLDS).splits
    except InputError:
        return []


def pair_features(pairs: Sequence[Pair], names: dict[int, str]) -> PairFeatures:
    titles = [f"{names[a]} {op} {names[b]}" if op else names[a] for a, op, b in pairs]
    left, right = (np.array([pair[side] for pair in pairs], dtype=np.int64) for side in (0, 2))
    return PairFeatures(titles, left, right, [operation for _, operation, _ in pairs])


def fit_pairs(params: Params, rows: TrainingRows) -> tuple[PairFeatures, Floats]:
    """Keeps the ratios, differences and products that best explain a first model's errors."""
    names, screen = column_names(rows.schema, rows.inputs), ResidualScreen(rows)
    columns = screen.most_important(quantity_columns(rows.schema, rows.inputs), MAX_PAIRED_COLUMNS)
    pairs = [(a, op, b) for a, b in combinations(sorted(columns), 2) for op in "/-*"]
    gains = np.zeros(len(pairs))
    for start in range(0, len(pairs), CANDIDATES_AT_ONCE):
        part = slice(start, start + CANDIDATES_AT_ONCE)
        gains[part] = screen.gains(pair_features(pairs[part], names)(screen.inputs))
    kept = best_varied(gains, [pair[::2] for pair in pairs], KEPT_PAIRS, KEPT_PER_COLUMN)
    step = pair_features([pairs[index] for index in kept], names)
    return step, step(rows.inputs)


def level_rates(level: Ints, levels: int, outcomes: Outcomes, min_rows: int) -> Any:
    """Returns a row of statistics for each level, and a last one for unseen levels.

    They are its share of the rows, then the log of its rate of each class over the overall rate.
    Of two classes, only the positive is given. Being relative, they mean the same in inner folds
    of different sizes and base rates.
    """
    y, weight, classes = outcomes.y, outcomes.weight, outcomes.classes
    counts = np.bincount(level, minlength=levels + 1)
    totals = np.bincount(level * classes + y, weight / weight.mean(), (levels + 1) * classes)
    totals = totals.reshape(-1, classes)
    overall = totals.sum(axis=0) / len(y)
    rates = (totals + SMOOTHING * overall) / (totals.sum(axis=1, keepdims=True) + SMOOTHING)
    values = np.column_stack([counts / len(y), np.log(rates / overall)[:, int(classes == 2) :]])
    return np.where(counts[:, None] >= min_rows, values, 0).astype(np.float32)


def crossed_columns(rows: TrainingRows) -> list[tuple[int, ...]]:
    """Chooses single categories, then crosses of two and three, the most telling columns first."""
    outcomes = rows.outcomes
    residuals = np.eye(outcomes.classes)[outcomes.y] - outcomes.counts / len(outcomes)

    def association(column: int) -> float:
        """Returns Pearson's chi-squared beyond its expected value, in standard deviations."""
        level = pd.factorize(level_keys(rows.inputs, [column]))[0]
        sums, counts = (
            np.array([np.bincount(level, each) for each in residuals.T]),
            np.bincount(level),
        )
        statistic = np.sum(sums**2 / np.outer(outcomes.counts / len(outcomes), counts))
        freedom = max(len(counts) - 1, 1) * (outcomes.classes - 1)
        return float((statistic - freedom) / np.sqrt(2 * freedom))

    columns = sorted(category_columns(rows.schema, rows.inputs), key=association, reverse=True)
    crosses = (combinations(columns[:MAX_CROSSED_COLUMNS], size) for size in (2, 3))
    most = min(MAX_CROSSES, max(MAX_CELLS // len(outcomes), MAX_CROSSED_COLUMNS))
    return list(islice(chain(combinations(columns, 1), *crosses), most))


def fit_rates(params: Params, rows: TrainingRows) -> tuple[RateFeatures, Floats]:
    """Encodes categories and their crosses by frequency and out-of-fold target rate.

    scikit-learn's `TargetEncoder` takes no row weights, and keeps levels of a single row.
    """
    names, splits = column_names(rows.schema, rows.inputs), inner_splits(rows)
    kinds = [f"class {label} rate" for label in rows.labels]
    kinds = ["frequency", *(kinds if len(kinds) > 2 else ["target rate"])]
    folds = [(known, own, rows.outcomes.take(known)) for known, own in splits]
    size, min_rows = len(rows.inputs), params["min_rows"]
    titles, statistics, generated = [], [], [np.empty((size, 0), np.float32)]
    for columns in crossed_columns(rows) if splits else []:
        level, keys = pd.factorize(level_keys(rows.inputs, columns), sort=True)
        values = level_rates(level, len(keys), rows.outcomes, min_rows)
        kept = np.flatnonzero(values[:, 0])
        statistics.append(LevelStatistics(columns, keys[kept], values[[*kept, -1]]))
        cross = " and ".join(names[column] for column in columns)
        titles += [f"{kind} of its {cross}" for kind in kinds]
        # With time, the earliest rows are in no inner fold, and stay missing.
        generated.append(np.full((size, len(kinds)), np.nan, np.float32))
        for known, own, outcomes in folds:
            generated[-1][own] = level_rates(level[known], len(keys), outcomes, min_rows)[
                level[own]
            ]
    return RateFeatures(titles, statistics), np.hstack(generated)


def level_medians(values: Floats, level: Ints, levels: int) -> Floats:
    """Returns each level's median of each column, and a last row of NaN for unseen levels."""
    grouped = pd.DataFrame(values).groupby(level)
    medians = grouped.median().where(grouped.count() >= MIN_MEDIAN_ROWS).reindex(range(levels + 1))
    # Rounded, because a median is often one row's own value.
    mantissa, exponent = np.frexp(medians.to_numpy())
    return np.ldexp(np.round(mantissa * 2**MEDIAN_BITS), exponent - MEDIAN_BITS)


def fit_relative(params: Params, rows: TrainingRows) -> tuple[RelativeFeatures, Floats]:
    """Keeps the numbers and ratios that say most when compared with their category's median."""
    schema, inputs = rows.schema, rows.inputs
    names, splits = column_names(schema, inputs), inner_splits(rows)
    candidates = screen_relative(rows, names) if splits else []
    quantities = pair_features([pair for pair, _ in candidates], names)
    values = quantities(inputs)
    medians, statistics = np.full(values.shape, np.nan), []
    for index, (_, category) in enumerate(candidates):
        level, keys = pd.factorize(level_keys(inputs, [category]), sort=True)
        overall = level_medians(values[:, [index]], level, len(keys))
        kept = np.flatnonzero(~np.isnan(overall[:, 0]))
        statistics.append(LevelStatistics([category], keys[kept], overall[[*kept, -1]]))
        # No label is used, but a row's own level must be as often unknown as a new row's is.
        for known, own in splits:
            inner = level_medians(values[known, index, None], level[known], len(keys))
            medians[own, index] = inner[level[own], 0]
    titles = zip(quantities.names, candidates, strict=True)
    titled = [f"{quantity}, against its {names[category]}" for quantity, (_, category) in titles]
    step = RelativeFeatures(titled, quantities, statistics, are_amounts(values))
    return step, relative_to(values, medians, step.as_ratio)


def are_amounts(values: Floats) -> Any:
    """Tells which columns are never negative and seldom 0, so that a ratio suits them."""
    return ~(values < 0).any(axis=0) & ((values == 0).mean(axis=0) < 0.1)


def screen_relative(rows: TrainingRows, names: dict[int, str]) -> list[tuple[Pair, int]]:
    """Returns the best candidates, each a quantity and the category to compare it within."""
    schema, inputs, screen = rows.schema, rows.inputs, ResidualScreen(rows)
    numbers = screen.most_important(quantity_columns(schema, inputs), MAX_RELATIVE_COLUMNS)
    pairs = [(a, "", a) for a in numbers] + [(a, "/", b) for a, b in combinations(numbers, 2)]
    # True categories come before whole numbers, which are more often quantities than codes.
    ranked = screen.most_important(category_columns(schema, inputs), len(names))
    categories = sorted(ranked, key=lambda column: column < inputs.numbers.shape[1])
    others = np.arange(0, len(inputs), -(-len(inputs) // MAX_SCREENED_ROWS))
    used = np.union1d(others, screen.sample)
    sample, own = inputs.take(used), np.searchsorted(used, screen.sample)
    values = pair_features(pairs, names)(sample)
    candidates, gains = [], []
    for category in categories[:MAX_RELATIVE_CATEGORIES]:
        level, keys = pd.factorize(level_keys(sample, [category]))
        medians = level_medians(values, level, len(keys))[level[own]]
        scores = screen.gains(relative_to(values[own], medians, are_amounts(values)))
        for pair, gain in zip(pairs, scores, strict=True):
            if category not in pair[::2]:
                candidates.append((pair, category))
                gains.append(gain)
    sources = [{*pair[::2], category} for pair, category in candidates]
    kept = best_varied(np.array(gains), sources, KEPT_RELATIVE, KEPT_PER_COLUMN)
    return [candidates[index] for index in kept]


def has_pairs(schema: Schema, inputs: Inputs) -> bool:
    return len(quantity_columns(schema, inputs)) > 1


def has_categories(schema: Schema, inputs: Inputs) -> bool:
    return bool(category_columns(schema, inputs))


def has_number_and_category(schema: Schema, inputs: Inputs) -> bool:
    numbers, categories = quantity_columns(schema, inputs), category_columns(schema, inputs)
    return bool(numbers and categories) and len({*numbers, *categories}) > 1


FEATURES = {
    "none": Features(None),
    "pairs": Features(fit_pairs, suits=has_pairs),
    "rates": Features(fit_rates, RATE_SETTINGS, suits=has_categories, encodes_categories=True),
    "relative": Features(fit_relative, suits=has_number_and_category),
}
