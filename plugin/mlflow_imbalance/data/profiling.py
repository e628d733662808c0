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
from mlflow_imbalance.model.cells import normalize_word
from mlflow_imbalance.model.columns import (
    DIGITS,
    MAGNITUDE_SHARES,
    NA_WORDS,
    Column,
    Profile,
    has_more_decimals,
    magnitudes_of,
)
from mlflow_imbalance.model.dates import parse_date
from mlflow_imbalance.model.schema import as_levels

QUANTILES = 41
PROFILED_ROWS = 20_000
# A category with more levels than this may name people or things.
MANY_LEVELS = 20
FEW_ROWS_PER_ENTITY = 20
MAX_PATTERNS, FEW_ENTITIES = 30, 5
# The p-value below which blanks and words such as NA stay separate levels.
NA_SIGNIFICANCE = 0.001
LATEST_SHARE = 0.2
_IDENTIFIER = re.compile(r"@|[0-9]{6}")

# Far outliers begin at a value this many times as far from the middle as the one before it.
OUTLIER_JUMP = 20
# Many different values in many rows are a second mode, not outliers.
MAX_CODES, MAX_OUTLIER_SHARE = 5, 0.01


def fit_column(column: Column, values: Any, outcomes: Outcomes, may_hash: bool = False) -> Column:
    """Returns the column with the levels and profile of its training `values`.

    With `may_hash`, levels that may identify people or things are stored only as hashes.
    """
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
        return replace(column, profile=_number_profile(column, values, in_time_order))
    rows = Counter(values.tolist())
    na_words = sorted(
        (x for x in rows if x and normalize_word(x) in NA_WORDS), key=lambda x: (-rows[x], x)
    )
    # Some parsers turn NA into a blank, so the two stay apart only if their labels differ.
    if merged := not _labels_differ(values, [None, *na_words], outcomes.y):
        column = replace(
            column, missing_level=na_words[0] if na_words else None, na_is_missing=True
        )
    levels = rows.keys() - {None, *(na_words[1:] if merged else ())}
    profile = category_profile(column.name, values, levels, in_time_order)
    missing = rows[None] + (sum(rows[word] for word in na_words) if merged else 0)
    profile = replace(profile, missing=missing / len(values))
    column = replace(column, levels=tuple(sorted(levels)), profile=profile)
    return column.with_hashed_levels() if may_hash and may_identify(column) else column


def may_identify(column: Column) -> bool:
    """Tells whether a category's levels may name people or things."""
    many = len(column.levels) > MANY_LEVELS or (bool(column.levels) and named_as_id(column.name))
    return many or any(map(_IDENTIFIER.search, column.levels))


def _labels_differ(values: Any, levels: list[str | None], y: Ints) -> bool:
    """Tells whether the class shares differ significantly between these `levels`."""
    if len(levels) < 2:
        return False
    codes = np.array([levels.index(value) if value in levels else -1 for value in values])
    return g_test(codes[codes >= 0], y[codes >= 0]) < NA_SIGNIFICANCE


def g_test(groups: Any, y: Ints) -> float:
    """Returns the p-value of the G-test that the class shares are the same in every group."""
    cells = pd.crosstab(groups, y).to_numpy()
    if min(cells.shape) < 2:
        return 1.0
    expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / cells.sum()
    dof = (cells.shape[0] - 1) * (cells.shape[1] - 1)
    return float(chdtrc(dof, 2 * rel_entr(cells, expected).sum()))


def sorted_levels(values: Any) -> list[Any]:
    """Returns the distinct values in an order that does not depend on the order of the rows.

    A level's position in it is its code.
    """
    return sorted(set(values), key=repr)


def level_counts(values: Any) -> tuple[int, ...]:
    """Returns the number of rows of each level, in the order of their codes."""
    rows = Counter(values.tolist())
    return tuple(rows[level] for level in sorted_levels(rows))


def _number_profile(column: Column, values: Floats, in_time_order: bool) -> Profile:
    """Returns the profile of a column of numbers or dates, ignoring far outliers."""
    missing, values = float(np.isnan(values).mean()), values[:: len(values) // PROFILED_ROWS + 1]
    low, high, _ = inlier_range(values)
    usual = values[(values >= low) & (values <= high)]
    if not len(usual):
        return Profile(missing)
    sizes, (earlier, latest) = magnitudes_of(usual), _split_latest(usual)
    beyond = (latest > earlier.max()) | (latest < earlier.min())
    is_period = column.kind == "date" or named_as_period(column.name)
    return Profile(
        missing,
        _round_quantiles(np.quantile(usual, np.linspace(0, 1, QUANTILES))),
        _round_quantiles(np.quantile(sizes, MAGNITUDE_SHARES)) if len(sizes) else (),
        decimals=sum(bool(has_more_decimals(usual, places).any()) for places in range(3)),
        advances_with_time=is_period or (in_time_order and bool(beyond.mean() > 0.5)),
        is_cyclic=is_period and _is_calendar_number(usual),
        outliers=1 - len(usual) / np.count_nonzero(~np.isnan(values)),
    )


def _is_calendar_number(values: Floats) -> bool:
    """Tells whether the values could be hours, months, days of the year or times such as 1830."""
    in_range = values.min() >= 0 and values.max() <= 2400
    return bool(in_range and not has_more_decimals(values, 0).any())


def _round_quantiles(ascending: Floats) -> tuple[float, ...]:
    """Rounds sorted values to a few digits, or as many more as it takes to show their range."""
    span = (ascending[-1] - ascending[0]) or 1.0
    more = np.ceil(np.log10(np.maximum(np.abs(ascending) / span, 1))).astype(np.int64)
    return tuple(float(f"{x:.{DIGITS + n}g}") for x, n in zip(ascending, more, strict=True))


def _split_latest(values: Any) -> tuple[Any, Any]:
    """Splits values into the earlier ones and the latest, with at least one in each."""
    latest = max(int(LATEST_SHARE * len(values)), 1)
    return values[: max(len(values) - latest, 1)], values[-latest:]


def category_profile(name: str, values: Any, levels: set[str], in_time_order: bool) -> Profile:
    """Returns the profile of a category, without its level counts."""
    earlier, latest = _split_latest(values)
    seen = set(earlier)
    are_months = all(parse_date(f"{level} 2000", "dmy") is not None for level in levels)
    advances_with_time = named_as_period(name) or are_months
    patterns: tuple[str, ...] = ()
    if _are_entities(name, levels, len(values)):
        commonest = Counter(map(value_pattern, sorted(levels))).most_common(MAX_PATTERNS)
        patterns = tuple(pattern for pattern, _ in commonest)
    elif in_time_order:
        advances_with_time |= bool(np.mean([level not in seen for level in latest]) > 0.5)
    return Profile(
        float(pd.isna(values).mean()), patterns=patterns, advances_with_time=advances_with_time
    )


def _are_entities(name: str, levels: set[str], rows: int) -> bool:
    """Tells whether the levels are entities, such as customers, of which new ones keep coming."""
    if named_as_id(name) or (named_as_entity(name) and len(levels) > FEW_ENTITIES):
        return True
    coded = 2 * sum(bool(re.search("[0-9@]", level)) for level in levels) > len(levels)
    return len(levels) > MANY_LEVELS and (coded or rows <= FEW_ROWS_PER_ENTITY * len(levels))


def value_pattern(text: str) -> str:
    """Returns a value's format: each word becomes `a` for letters, `9` for digits or `x` for both.

    A short code of capitals, such as a state's, keeps its length.
    """

    def form(word: re.Match[str]) -> str:
        return "9" if word[0].isdigit() else "a" if word[0].isalpha() else "x"

    if re.fullmatch("[A-Z]{2,4}", text):
        return "A" * len(text)
    return re.sub(r"[^\W_]+", form, text)[:40]


def inlier_range(numbers: Floats) -> tuple[float, float, float]:
    """Returns the lowest and highest values that are not far outliers, and their typical spread.

    Each distinct value counts once, since a code for "not known" may fill most of the rows.
    """
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) < 2:
        only = float(distinct[0]) if len(distinct) else 0.0
        return only, only, 1.0
    middle = (len(distinct) - 1) // 2
    with np.errstate(over="ignore"):
        distance = np.abs(distinct - distinct[middle])
        ascending = np.sort(distance)[max(middle, 1) :]
        jumps = np.flatnonzero(ascending[1:] > OUTLIER_JUMP * ascending[:-1])
    for jump in jumps:
        usual = distinct[distance <= ascending[jump]]
        beyond = np.count_nonzero((numbers < usual[0]) | (numbers > usual[-1]))
        if len(distinct) - len(usual) <= MAX_CODES or beyond <= MAX_OUTLIER_SHARE * len(numbers):
            return float(usual[0]), float(usual[-1]), float(ascending[0])
    return float(distinct[0]), float(distinct[-1]), float(ascending[0])
