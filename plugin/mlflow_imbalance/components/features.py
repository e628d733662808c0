"""Defines the built-in feature steps, and the columns that each can use."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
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
from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.feature_steps import (
    LevelStatistics,
    PairFeatures,
    RateFeatures,
    RelativeFeatures,
    level_keys,
    relative_to,
)

# 64 columns make about 6,000 ratios, differences and products.
MAX_PAIRED_COLUMNS, CANDIDATES_AT_ONCE = 64, 60
KEPT_PAIRS, KEPT_RELATIVE, KEPT_PER_COLUMN = 32, 8, 5
MAX_CROSSED_COLUMNS, MAX_CROSSES, MIN_LEVEL_GROWTH = 10, 48, 1.03
MAX_RELATIVE_COLUMNS, MAX_RELATIVE_CATEGORIES = 6, 5
# Bounds rows times crosses, and the rows that relative values are screened on.
MAX_CELLS, MAX_SCREENED_ROWS = 2_000_000, 30_000
# The rate of a level with one row would be that row's label.
RATE_SETTINGS = {"min_rows": Number(2, 2, 2, least=1)}
MIN_MEDIAN_ROWS, MEDIAN_BITS = 4, 12
# A level's target rate is shrunk as if it had this many more rows, at the overall rate.
SMOOTHING = 3
INNER_FOLDS, EARLIER_SPLITS = 5, 2
MIN_KNOWN_SHARE, AVERAGED_ROWS = 0.05, 4
MIN_CODE_LEVELS, MIN_ROWS_PER_CODE = 20, 5
Pair = tuple[int, str, int]


def column_names(rows: TrainingRows) -> dict[int, str]:
    """Names the number and category columns, by position among the numbers and then the codes.

    With time, columns that advance with it are left out: what is learnt of them would not last.
    """
    schema = rows.schema
    names = dict(enumerate(schema.names("number")))
    names |= dict(enumerate(schema.levels, rows.inputs.numbers.shape[1]))
    if rows.outcomes.time is None:
        return names
    clocks = {c.name for c in schema.columns if c.profile and c.profile.advances_with_time}
    return {column: name for column, name in names.items() if name not in clocks}


def screened_rows(rows: TrainingRows) -> Ints:
    """Returns the positions of at most `MAX_SCREENED_ROWS` random rows."""
    random, size = np.random.default_rng(rows.splitter.seed), len(rows.inputs)
    return np.sort(random.choice(size, min(size, MAX_SCREENED_ROWS), replace=False))


def distinct_numbers(rows: TrainingRows) -> dict[int, Floats]:
    """Returns the distinct finite values of each usable number column, in a sample of rows."""
    numbers = rows.inputs.numbers[screened_rows(rows)].T
    values = {each: pd.unique(numbers[each]) for each in column_names(rows) if each < len(numbers)}
    return {column: each[np.isfinite(each)] for column, each in values.items()}


def quantity_columns(rows: TrainingRows) -> list[int]:
    """Lists the number columns that have more than two values."""
    return [column for column, values in distinct_numbers(rows).items() if len(values) > 2]


def category_columns(rows: TrainingRows) -> list[int]:
    """Lists the categories of more than two levels, and whole numbers that may be codes."""
    most = min(len(rows.inputs), MAX_SCREENED_ROWS) / MIN_ROWS_PER_CODE
    codes = [
        column
        for column, values in distinct_numbers(rows).items()
        if MIN_CODE_LEVELS <= len(values) <= most and (values % 1 == 0).all()
    ]
    levels = rows.schema.levels
    return codes + [c for c, name in column_names(rows).items() if len(levels.get(name, ())) > 2]


def inner_splits(rows: TrainingRows) -> list[Split]:
    """Returns inner folds under the study's rules.

    Time-series folds score none of the earliest rows, whose missing values would then tell a
    learner the time. So those rows are split again, up to `EARLIER_SPLITS` times.
    """
    outcomes, splitter = rows.outcomes, rows.splitter
    splits = list(splitter.folds(outcomes, INNER_FOLDS).splits)
    if (time := outcomes.time) is None:
        return splits
    with suppress(InputError):
        for _ in range(EARLIER_SPLITS):
            early = np.flatnonzero(time < time[splits[0][1]].min())
            folds = splitter.folds(outcomes.take(early), INNER_FOLDS)
            splits[:0] = [(early[known], early[own]) for known, own in folds.splits]
    return splits


def is_often_known(known: Mask, splits: Sequence[Split]) -> bool:
    """Tells whether enough rows have a level that their inner fold knows, to learn its use from.

    None does if a category is nested in the groups. Its column would then be empty in training and
    in validation, and take values only when a known group is served.
    """
    return bool(known.sum() >= MIN_KNOWN_SHARE * sum(len(own) for _, own in splits))


def microaggregate(values: Floats) -> Floats:
    """Replaces each training value by the mean of a few values that are next to it in order.

    Encoders and boosters store each column's extremes, often those of a subsample. The extremes of
    `a` and of `a - b` tend to come from one row, and would give away its `b`.
    """
    for column in values.T:
        known = ~np.isnan(column)
        _, rank, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        ordered, middle = np.sort(column[known]), np.cumsum(counts) - (counts + 1) // 2
        blocks = max(len(ordered) // AVERAGED_ROWS, 1)
        block = np.minimum(np.arange(len(ordered)) // AVERAGED_ROWS, blocks - 1)
        means = np.bincount(block, ordered) / np.bincount(block)
        # Equal values take one block's mean, so that they stay equal.
        column[known] = means[block[middle]][rank]
    return values


def pair_features(pairs: Sequence[Pair], names: dict[int, str]) -> PairFeatures:
    titles = [f"{names[a]} {op} {names[b]}" if op else names[a] for a, op, b in pairs]
    left, right = (np.array([pair[side] for pair in pairs], dtype=np.int64) for side in (0, 2))
    return PairFeatures(titles, left, right, [operation for _, operation, _ in pairs])


def fit_pairs(params: Params, rows: TrainingRows) -> tuple[PairFeatures, Floats]:
    """Keeps the ratios, differences and products that best explain a first model's errors."""
    names, screen = column_names(rows), ResidualScreen(rows)
    columns = screen.most_important(quantity_columns(rows), MAX_PAIRED_COLUMNS)
    pairs = [(a, op, b) for a, b in combinations(sorted(columns), 2) for op in "/-*"]
    gains = np.zeros(len(pairs))
    for start in range(0, len(pairs), CANDIDATES_AT_ONCE):
        part = slice(start, start + CANDIDATES_AT_ONCE)
        gains[part] = screen.gains(pair_features(pairs[part], names)(screen.inputs))
    kept = best_varied(gains, [pair[::2] for pair in pairs], KEPT_PAIRS, KEPT_PER_COLUMN)
    step = pair_features([pairs[index] for index in kept], names)
    return step, microaggregate(step(rows.inputs))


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
    shares = outcomes.counts / len(outcomes)
    residuals = np.eye(outcomes.classes)[outcomes.y] - shares

    def association(column: int) -> float:
        """Returns Pearson's chi-squared beyond its expected value, in standard deviations."""
        level = pd.factorize(level_keys(rows.inputs, [column]))[0]
        counts = np.bincount(level)
        sums = np.array([np.bincount(level, each) for each in residuals.T])
        statistic = np.sum(sums**2 / np.outer(shares, counts))
        freedom = max(len(counts) - 1, 1) * (outcomes.classes - 1)
        return float((statistic - freedom) / np.sqrt(2 * freedom))

    columns = sorted(category_columns(rows), key=association, reverse=True)
    crosses = (combinations(columns[:MAX_CROSSED_COLUMNS], size) for size in (2, 3))
    most = min(MAX_CROSSES, max(MAX_CELLS // len(outcomes), MAX_CROSSED_COLUMNS))
    sample = rows.inputs.take(screened_rows(rows))
    levels = cache(lambda cross: len(pd.unique(level_keys(sample, cross))))

    def adds_levels(cross: tuple[int, ...]) -> bool:
        """Tells whether a cross says more than its parts, as a city and its country do not."""
        return levels(cross) > MIN_LEVEL_GROWTH * max(
            map(levels, combinations(cross, len(cross) - 1))
        )

    return list(islice(chain(combinations(columns, 1), filter(adds_levels, chain(*crosses))), most))


def fit_rates(params: Params, rows: TrainingRows) -> tuple[RateFeatures, Floats]:
    """Encodes categories and their crosses by frequency and out-of-fold target rate.

    scikit-learn's `TargetEncoder` takes no row weights, and keeps levels of a single row.
    """
    names, splits = column_names(rows), inner_splits(rows)
    kinds = [f"class {label} rate" for label in rows.labels]
    kinds = ["frequency", *(kinds if len(kinds) > 2 else ["target rate"])]
    folds = [(known, own, rows.outcomes.take(known)) for known, own in splits]
    size, min_rows = len(rows.inputs), params["min_rows"]
    titles, statistics, generated = [], [], [np.empty((size, 0), np.float32)]
    for columns in crossed_columns(rows):
        level, keys = pd.factorize(level_keys(rows.inputs, columns), sort=True)
        own_values = np.full((size, len(kinds)), np.nan, np.float32)
        for known, own, outcomes in folds:
            own_values[own] = level_rates(level[known], len(keys), outcomes, min_rows)[level[own]]
        if not is_often_known(own_values[:, 0] > 0, splits):
            continue
        values = level_rates(level, len(keys), rows.outcomes, min_rows)
        kept = np.flatnonzero(values[:, 0])
        statistics.append(LevelStatistics(columns, keys[kept], values[[*kept, -1]]))
        cross = " and ".join(names[column] for column in columns)
        titles += [f"{kind} of its {cross}" for kind in kinds]
        generated.append(own_values)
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
    inputs, names, splits = rows.inputs, column_names(rows), inner_splits(rows)
    pairs, titles, statistics, medians = [], [], [], [np.empty((len(inputs), 0))]
    for pair, category in screen_relative(rows, names):
        quantity = pair_features([pair], names)
        values = quantity(inputs)
        level, keys = pd.factorize(level_keys(inputs, [category]), sort=True)
        # No label is used, but a row's own level must be as often unknown as a new row's is.
        own_medians = np.full((len(inputs), 1), np.nan)
        for known, own in splits:
            own_medians[own] = level_medians(values[known], level[known], len(keys))[level[own]]
        if not is_often_known(~np.isnan(own_medians), splits):
            continue
        overall = level_medians(values, level, len(keys))
        kept = np.flatnonzero(~np.isnan(overall))
        statistics.append(LevelStatistics([category], keys[kept], overall[[*kept, -1]]))
        titles.append(f"{quantity.names[0]}, against its {names[category]}")
        pairs.append(pair)
        medians.append(own_medians)
    quantities = pair_features(pairs, names)
    values = quantities(inputs)
    step = RelativeFeatures(titles, quantities, statistics, are_amounts(values))
    return step, microaggregate(relative_to(values, np.hstack(medians), step.as_ratio))


def are_amounts(values: Floats) -> Any:
    """Tells which columns are never negative and seldom 0, so that a ratio suits them."""
    return ~(values < 0).any(axis=0) & ((values == 0).mean(axis=0) < 0.1)


def screen_relative(rows: TrainingRows, names: dict[int, str]) -> list[tuple[Pair, int]]:
    """Returns the best candidates, each a quantity and the category to compare it within."""
    inputs, screen = rows.inputs, ResidualScreen(rows)
    numbers = screen.most_important(quantity_columns(rows), MAX_RELATIVE_COLUMNS)
    pairs = [(a, "", a) for a in numbers] + [(a, "/", b) for a, b in combinations(numbers, 2)]
    # True categories come before whole numbers, which are more often quantities than codes.
    ranked = screen.most_important(category_columns(rows), len(names))
    categories = sorted(ranked, key=lambda column: column < inputs.numbers.shape[1])
    used = np.union1d(screened_rows(rows), screen.sample)
    sample, own = inputs.take(used), np.searchsorted(used, screen.sample)
    values = pair_features(pairs, names)(sample)
    as_ratio = are_amounts(values)
    candidates, gains = [], []
    for category in categories[:MAX_RELATIVE_CATEGORIES]:
        level, keys = pd.factorize(level_keys(sample, [category]))
        medians = level_medians(values, level, len(keys))[level[own]]
        scores = screen.gains(relative_to(values[own], medians, as_ratio))
        for pair, gain in zip(pairs, scores, strict=True):
            if category not in pair[::2]:
                candidates.append((pair, category))
                gains.append(gain)
    sources = [{*pair[::2], category} for pair, category in candidates]
    kept = best_varied(np.array(gains), sources, KEPT_RELATIVE, KEPT_PER_COLUMN)
    return [candidates[index] for index in kept]


def has_pairs(rows: TrainingRows) -> bool:
    return len(quantity_columns(rows)) > 1


def has_categories(rows: TrainingRows) -> bool:
    return bool(category_columns(rows))


def has_number_and_category(rows: TrainingRows) -> bool:
    numbers, categories = quantity_columns(rows), category_columns(rows)
    return bool(numbers and categories) and len({*numbers, *categories}) > 1


FEATURES = {
    "none": Features(None),
    "pairs": Features(fit_pairs, suits=has_pairs),
    "rates": Features(fit_rates, RATE_SETTINGS, suits=has_categories, needs_inner_folds=True),
    "relative": Features(fit_relative, suits=has_number_and_category, needs_inner_folds=True),
}
