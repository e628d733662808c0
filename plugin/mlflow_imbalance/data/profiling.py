"""Summarises a column's training values, and keeps its identifiers out of the model."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.names import named_as_id, named_as_period
from mlflow_imbalance.data.outliers import usual_range
from mlflow_imbalance.model.arrays import Floats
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
MOST_PATTERNS = 30
LATEST_SHARE = 0.2
_IDENTIFIER = re.compile(r"@|[0-9]{6}")


def fit_column(column: Column, values: Any, may_hash: bool) -> Column:
    """The column as a model stores it. `values` are its training rows', earliest first."""
    if column.kind == "text":
        return replace(column, na_is_missing=True, profile=Profile(float(pd.isna(values).mean())))
    if column.kind == "boolean":
        counts = level_counts(as_levels(values))
        return replace(column, profile=Profile(float(np.isnan(values).mean()), level_counts=counts))
    if column.kind != "category":
        return replace(column, profile=number_profile(column, values))
    rows = Counter(values.tolist())
    na_words = sorted((x for x in rows if x and folded(x) in NA_WORDS), key=lambda x: (-rows[x], x))
    levels = rows.keys() - {None, *na_words[1:]}
    column = replace(
        column,
        levels=tuple(sorted(levels)),
        gap_level=na_words[0] if na_words else None,
        na_is_missing=True,
        profile=category_profile(column.name, values, levels, sum(rows[x] for x in na_words)),
    )
    identifies = len(levels) > MANY_LEVELS or named_as_id(column.name)
    if may_hash and (identifies or any(map(_IDENTIFIER.search, levels))):
        return column.with_hashed_levels()
    return column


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


def number_profile(column: Column, values: Floats) -> Profile:
    missing, values = float(np.isnan(values).mean()), values[:: len(values) // PROFILED_ROWS + 1]
    low, high, _ = usual_range(values)
    usual = values[(values >= low) & (values <= high)]
    if not len(usual):
        return Profile(missing)
    sizes, (earlier, latest) = magnitudes_of(usual), by_age(usual)
    beyond = (latest > earlier.max()) | (latest < earlier.min())
    return Profile(
        missing,
        rounded(np.quantile(usual, np.linspace(0, 1, QUANTILES))),
        rounded(np.quantile(sizes, MAGNITUDE_SHARES)) if len(sizes) else (),
        decimals=sum(bool(has_more_decimals(usual, places).any()) for places in range(3)),
        moves_on=column.kind == "date" or named_as_period(column.name) or bool(beyond.mean() > 0.5),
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


def category_profile(name: str, values: Any, levels: set[str], na_rows: int) -> Profile:
    earlier, latest = by_age(values)
    seen = set(earlier)
    are_months = all(parse_date(f"{level} 2000", "dmy") is not None for level in levels)
    moves_on = named_as_period(name) or are_months
    patterns: tuple[str, ...] = ()
    if are_entities(name, levels, len(values)):
        commonest = Counter(map(pattern_of, sorted(levels))).most_common(MOST_PATTERNS)
        patterns = tuple(pattern for pattern, _ in commonest)
    else:
        moves_on |= bool(np.mean([level not in seen for level in latest]) > 0.5)
    missing = (pd.isna(values).sum() + na_rows) / len(values)
    return Profile(float(missing), patterns=patterns, moves_on=moves_on)


def are_entities(name: str, levels: set[str], rows: int) -> bool:
    """Whether the levels are things such as customers, of which new ones keep coming."""
    if named_as_id(name):
        return True
    coded = 2 * sum(bool(re.search("[0-9@]", level)) for level in levels) > len(levels)
    return len(levels) > MANY_LEVELS and (coded or rows <= FEW_ROWS_PER_ENTITY * len(levels))


def pattern_of(text: str) -> str:
    """The form of a value: each word becomes `a` for letters, `9` for digits, or `x` for both."""
    return re.sub(
        r"[^\W_]+",
        lambda word: "9" if word[0].isdigit() else "a" if word[0].isalpha() else "x",
        text,
    )[:40]
