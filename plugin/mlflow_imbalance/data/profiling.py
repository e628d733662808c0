"""Summarises a column's training values, and keeps its identifiers out of the model."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, rel_entr

from mlflow_imbalance.data.column_names import named_as_entity, named_as_id, named_as_period
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.cells import folded
from mlflow_imbalance.model.columns import NA_WORDS, Column
from mlflow_imbalance.model.dates import parse_date
from mlflow_imbalance.model.profiles import (
    DIGITS,
    MAGNITUDE_SHARES,
    Profile,
    has_more_decimals,
    magnitudes_of,
)
from mlflow_imbalance.model.schema import as_levels

QUANTILES = 41
PROFILED_ROWS = 20_000
# A category with more levels than this may name people or things.
MANY_LEVELS = 20
FEW_ROWS_PER_ENTITY = 20
MOST_PATTERNS, FEW_ENTITIES = 30, 5
SURELY_APART = 0.001
LATEST_SHARE = 0.2
_IDENTIFIER = re.compile(r"@|[0-9]{6}")

# Far outliers begin at a value this many times as far from the middle as the one before it.
JUMP = 20
# Many different values in many rows are a second mode, and no outliers.
FEW_CODES, RARE = 5, 0.01


def fit_column(column: Column, values: Any, outcomes: Outcomes, may_hash: bool = False) -> Column:
    """The column as a model stores it, from the training rows' `values` and `outcomes`."""
    if outcomes.time is not None:
        order = np.argsort(outcomes.time, kind="stable")
        values, outcomes = values[order], outcomes.take(order)
    in_time_order = outcomes.time is not None
    if column.kind == "text":
        return replace(column, na_is_missing=True, profile=Profile(float(pd.isna(values).mean())))
    if column.kind == "boolean":
        counts = level_counts(as_levels(values))
        return replace(column, profile=Profile(float(np.isnan(values).mean()), level_counts=counts))
    if column.kind != "category":
        return replace(column, profile=number_profile(column, values, in_time_order))
    rows = Counter(values.tolist())
    na_words = sorted((x for x in rows if x and folded(x) in NA_WORDS), key=lambda x: (-rows[x], x))
    # As one level they read alike by every route, so they stay apart only if their labels differ.
    if merged := not tell_classes_apart(values, [None, *na_words], outcomes.y):
        column = replace(column, gap_level=na_words[0] if na_words else None, na_is_missing=True)
    levels = rows.keys() - {None, *(na_words[1:] if merged else ())}
    profile = category_profile(column.name, values, levels, in_time_order)
    missing = rows[None] + merged * sum(rows[word] for word in na_words)
    profile = replace(profile, missing=missing / len(values))
    column = replace(column, levels=tuple(sorted(levels)), profile=profile)
    return column.with_hashed_levels() if may_hash and may_identify(column) else column


def may_identify(column: Column) -> bool:
    """Whether a category's levels may name people or things."""
    many = len(column.levels) > MANY_LEVELS or (bool(column.levels) and named_as_id(column.name))
    return many or any(map(_IDENTIFIER.search, column.levels))


def tell_classes_apart(values: Any, levels: list[str | None], y: Ints) -> bool:
    if len(levels) < 2:
        return False
    place = np.array([levels.index(value) if value in levels else -1 for value in values])
    return independence_p_value(place[place >= 0], y[place >= 0]) < SURELY_APART


def independence_p_value(groups: Any, y: Ints) -> float:
    """Of the G-test that the classes have the same shares in every group."""
    cells = pd.crosstab(groups, y).to_numpy()
    if min(cells.shape) < 2:
        return 1.0
    expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / cells.sum()
    freedom = (cells.shape[0] - 1) * (cells.shape[1] - 1)
    return float(chdtrc(freedom, 2 * rel_entr(cells, expected).sum()))


def with_level_counts(column: Column, values: Any) -> Column:
    """`values` are the training rows as the fitted column reads them."""
    if column.kind != "category" or column.profile is None:
        return column
    return replace(column, profile=replace(column.profile, level_counts=level_counts(values)))


def sorted_levels(values: Any) -> list[Any]:
    """In an order that the order of the rows cannot change. A level's place is its code."""
    return sorted(set(values), key=repr)


def level_counts(values: Any) -> tuple[int, ...]:
    rows = Counter(values.tolist())
    return tuple(rows[level] for level in sorted_levels(rows))


def number_profile(column: Column, values: Floats, in_time_order: bool) -> Profile:
    missing, values = float(np.isnan(values).mean()), values[:: len(values) // PROFILED_ROWS + 1]
    low, high, _ = usual_range(values)
    usual = values[(values >= low) & (values <= high)]
    if not len(usual):
        return Profile(missing)
    sizes, (earlier, latest) = magnitudes_of(usual), by_age(usual)
    beyond = (latest > earlier.max()) | (latest < earlier.min())
    is_period = column.kind == "date" or named_as_period(column.name)
    return Profile(
        missing,
        rounded(np.quantile(usual, np.linspace(0, 1, QUANTILES))),
        rounded(np.quantile(sizes, MAGNITUDE_SHARES)) if len(sizes) else (),
        decimals=sum(bool(has_more_decimals(usual, places).any()) for places in range(3)),
        moves_on=is_period or (in_time_order and bool(beyond.mean() > 0.5)),
        starts_again=is_period and is_calendar_number(usual),
    )


def is_calendar_number(values: Floats) -> bool:
    """Such as an hour, a month, a day of the year, or a time of day written as 1830."""
    return bool(
        values.min() >= 0 and values.max() <= 2400 and not has_more_decimals(values, 0).any()
    )


def rounded(rising: Floats) -> tuple[float, ...]:
    """To a few digits, or as many more as it takes to show their range."""
    span = (rising[-1] - rising[0]) or 1.0
    more = np.ceil(np.log10(np.maximum(np.abs(rising) / span, 1))).astype(np.int64)
    return tuple(float(f"{value:.{DIGITS + n}g}") for value, n in zip(rising, more, strict=True))


def by_age(values: Any) -> tuple[Any, Any]:
    """The earlier rows and the latest, with at least one of each."""
    latest = max(int(LATEST_SHARE * len(values)), 1)
    return values[: max(len(values) - latest, 1)], values[-latest:]


def category_profile(name: str, values: Any, levels: set[str], in_time_order: bool) -> Profile:
    earlier, latest = by_age(values)
    seen = set(earlier)
    are_months = all(parse_date(f"{level} 2000", "dmy") is not None for level in levels)
    moves_on = named_as_period(name) or are_months
    patterns: tuple[str, ...] = ()
    if are_entities(name, levels, len(values)):
        commonest = Counter(map(pattern_of, sorted(levels))).most_common(MOST_PATTERNS)
        patterns = tuple(pattern for pattern, _ in commonest)
    elif in_time_order:
        moves_on |= bool(np.mean([level not in seen for level in latest]) > 0.5)
    return Profile(float(pd.isna(values).mean()), patterns=patterns, moves_on=moves_on)


def are_entities(name: str, levels: set[str], rows: int) -> bool:
    """Whether the levels are things such as customers, of which new ones keep coming."""
    if named_as_id(name) or (named_as_entity(name) and len(levels) > FEW_ENTITIES):
        return True
    coded = 2 * sum(bool(re.search("[0-9@]", level)) for level in levels) > len(levels)
    return len(levels) > MANY_LEVELS and (coded or rows <= FEW_ROWS_PER_ENTITY * len(levels))


def pattern_of(text: str) -> str:
    """The form of a value: each word becomes `a` for letters, `9` for digits, or `x` for both.

    A short code of capitals, such as a state's, keeps its length.
    """

    def form(word: re.Match[str]) -> str:
        return "9" if word[0].isdigit() else "a" if word[0].isalpha() else "x"

    if re.fullmatch("[A-Z]{2,4}", text):
        return "A" * len(text)
    return re.sub(r"[^\W_]+", form, text)[:40]


def usual_range(numbers: Floats) -> tuple[float, float, float]:
    """The least and greatest values that are no far outliers, and a typical distance among them.

    Each distinct value counts once, since a code for "not known" may fill most of the rows.
    """
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) < 2:
        only = float(distinct[0]) if len(distinct) else 0.0
        return only, only, 1.0
    middle = (len(distinct) - 1) // 2
    with np.errstate(over="ignore"):
        distance = np.abs(distinct - distinct[middle])
        rising = np.sort(distance)[max(middle, 1) :]
        jumps = np.flatnonzero(rising[1:] > JUMP * rising[:-1])
    for jump in jumps:
        usual = distinct[distance <= rising[jump]]
        beyond = np.count_nonzero((numbers < usual[0]) | (numbers > usual[-1]))
        if len(distinct) - len(usual) <= FEW_CODES or beyond <= RARE * len(numbers):
            return float(usual[0]), float(usual[-1]), float(rising[0])
    return float(distinct[0]), float(distinct[-1]), float(rising[0])
