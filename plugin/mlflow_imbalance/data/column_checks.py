"""Compares each column of new data with its training profile, to detect broken inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.profiling import value_pattern
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.cells import MISSING_WORDS, cell_text, map_cells, quote
from mlflow_imbalance.model.columns import MAGNITUDE_SHARES, Column, Profile, magnitudes_of
from mlflow_imbalance.model.dates import DAY
from mlflow_imbalance.model.encoding import fences

MIN_ROWS_TO_STOP, CHECKED_ROWS, MAX_LISTED = 50, 5000, 3
YEAR = 366 * DAY
NEARLY_ALL = 0.9
# The smallest rise in the share of affected rows that is reported.
NOTABLE_RISE = 0.2
# With fewer valid cells expected, all of them could be absent by chance.
MIN_EXPECTED = 10
# A change of unit scales small, medium and large values by at least this. For cents it is 100.
MIN_UNIT_FACTOR = 15
# A smaller factor is enough when the three factors are within this ratio of each other.
MIN_EVEN_UNIT_FACTOR, MAX_EVEN_RATIO = 8, 1.5
# The Kolmogorov-Smirnov distances at which two distributions count as similar and as different.
SIMILAR, DIFFERENT = 0.25, 0.7
MAX_SWAP_CANDIDATES = 50


@dataclass(frozen=True)
class ColumnProblem:
    """Describes how one column differs from its training values.

    `finding` is a phrase that follows the column's name. `is_broken` is true when the column is
    clearly broken, and false when it is only unusual.
    """

    column: str
    finding: str
    is_broken: bool

    def __str__(self) -> str:
        return f"{self.column!r} {self.finding}"


def find_column_problems(
    columns: Sequence[Column],
    cells: pd.DataFrame,
    values: Mapping[str, Any],
    levels: Mapping[str, Mapping[Any, int]],
) -> list[ColumnProblem]:
    """Returns at most one problem for each column, the clearly broken columns first.

    `values` are the parsed `cells`, and `levels` those that training saw in each category.
    """
    found = [_check_column(c, cells[c.name], values[c.name], levels) for c in columns]
    by_column = {p.column: p for p in (*filter(None, found), *_check_swaps(columns, values))}
    return sorted(by_column.values(), key=lambda problem: not problem.is_broken)


def describe_problems(problems: Sequence[ColumnProblem]) -> str:
    """Describes the first few problems in full, and names the columns of the others."""
    listed = [str(problem) for problem in problems[:MAX_LISTED]]
    if others := [repr(problem.column) for problem in problems[MAX_LISTED:]]:
        listed.append(f"also affected: {', '.join(others[:10])}{', ...' if others[10:] else ''}")
    return "; ".join(listed)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _check_column(
    column: Column, cells: pd.Series, values: Any, levels: Mapping[str, Mapping[Any, int]]
) -> ColumnProblem | None:
    """Returns the column's most severe problem, if it has any."""
    profile = column.profile
    if profile is None:
        return None
    missing = pd.isna(values)
    if column.kind in ("category", "text"):
        texts = map_cells(cells, lambda cell: cell_text(cell) or "", object)
        known = levels.get(column.name, {})
        unknown = np.array([value not in known for value in values])
        missing |= unknown & np.array([text.lower() in MISSING_WORDS for text in texts])
        missing |= (values == column.missing_level) & ((texts == "") | column.na_is_missing)
    found = [_check_share(column, missing, profile.missing, "is missing or unreadable")]
    if column.kind == "category" and not profile.advances_with_time:
        found.append(_check_levels(column, profile, texts[~missing], unknown[~missing]))
    if column.kind in ("number", "date") and profile.quantiles and not missing.all():
        check = _check_numbers if column.kind == "number" else _check_dates
        found.append(check(column, profile, values[~missing]))
    return max(filter(None, found), key=lambda problem: problem.is_broken, default=None)


def _check_share(
    column: Column, affected: np.ndarray, usual_share: float, finding: str
) -> ColumnProblem | None:
    """Reports `finding` if it affects a far larger share of the rows than it did in training."""
    share = float(affected.mean()) if len(affected) else 0.0
    valid, expected = 1 - share, 1 - usual_share
    is_broken = valid <= (1 - NEARLY_ALL) * expected and expected * len(affected) >= MIN_EXPECTED
    if not is_broken and share < usual_share + NOTABLE_RISE:
        return None
    text = f"{finding} in {share:.0%} of the rows, against {usual_share:.0%} in training"
    return ColumnProblem(column.name, text, is_broken)


def _check_levels(
    column: Column, profile: Profile, texts: Any, unseen: np.ndarray
) -> ColumnProblem | None:
    """Reports a category with more new levels than expected, or with levels in a new format."""
    if not unseen.any():
        return None
    # The Good-Turing estimate: new levels are as frequent as levels that training saw only once.
    counts = np.array(profile.level_counts or [2])
    usual = float((counts == 1).sum() / counts.sum())
    if profile.patterns:
        # New customers are expected, but not cells that look nothing like a customer.
        new_format = unseen & np.array([value_pattern(x) not in profile.patterns for x in texts])
        if new_format.mean() >= NEARLY_ALL:
            finding = f"has values in a new format, such as {quote(texts[new_format][0])},"
            return _check_share(column, new_format, 0.0, finding)
    finding = f"has unseen categories, such as {quote(texts[unseen][0])},"
    problem = _check_share(column, unseen, usual, finding)
    return replace(problem, is_broken=False) if problem and profile.patterns else problem


def _check_dates(column: Column, profile: Profile, seconds: Floats) -> ColumnProblem | None:
    """Reports dates far from the training ones, such as the placeholder 1970-01-01.

    Dates that are only somewhat later are expected.
    """
    low, high = profile.quantiles[0], profile.quantiles[-1]
    far = (seconds < low - 10 * YEAR) | (seconds > high + 25 * YEAR)
    return _check_share(column, far, 0.0, "is decades away from the training dates")


def _check_numbers(column: Column, profile: Profile, values: Floats) -> ColumnProblem | None:
    """Reports numbers that have changed unit, left their training range or become constant."""
    # A code such as 999999 may have filled most of the training rows too.
    lowest, highest = fences(*np.array(profile.quantiles)[[0, -1]])
    inliers = values[(values >= lowest) & (values <= highest)]
    if profile.outliers >= max(NOTABLE_RISE, 1 - len(inliers) / len(values) - NOTABLE_RISE):
        values = inliers
    if not len(values):
        return None
    quantiles, median = profile.quantiles, float(np.median(values))
    low, high, typical = map(_format_number, (quantiles[1], quantiles[-2], median))

    def report(finding: str, is_broken: bool) -> ColumnProblem:
        usual = f"in training it was mostly from {low} to {high}"
        return ColumnProblem(column.name, f"{finding} ({usual})", is_broken)

    factor = _unit_factor(profile, values)
    if factor is not None and (factor > MIN_UNIT_FACTOR or not profile.advances_with_time):
        size = f"{factor:,.0f} times larger" if factor > 1 else f"{1 / factor:,.0f} times smaller"
        return report(f"is about {size} than usual", is_broken=True)
    if profile.is_cyclic:
        return None
    beyond = np.maximum(quantiles[0] - values, values - quantiles[-1])
    outside = (beyond > profile.rounding(values)).mean()
    if outside >= NEARLY_ALL:
        far = np.median(beyond) > quantiles[-1] - quantiles[0] and not profile.advances_with_time
        # Zeros, or one negative value throughout, are placeholders for a missing value.
        is_blank = (values == 0).mean() >= NEARLY_ALL or np.ptp(values) == 0 > median
        if far or is_blank or _ks_distance(-values, profile) < SIMILAR:
            return report(f"is far outside its training range, at around {typical}", is_broken=True)
    if profile.advances_with_time:
        return None
    if outside >= NOTABLE_RISE:
        return report(
            f"is outside its training range in {outside:.0%} of the rows", is_broken=False
        )
    if np.ptp(values) == 0 and _ks_distance(values, profile) > 0.5 and len(set(quantiles)) > 3:
        return report(f"is {typical} in every row", is_broken=False)
    return None


def _unit_factor(profile: Profile, values: Floats) -> float | None:
    """Returns the factor by which the whole column seems scaled, as from dollars to cents."""
    sizes = magnitudes_of(values)
    if not profile.magnitudes or len(sizes) < MIN_EXPECTED:
        return None
    now, before = np.quantile(sizes, MAGNITUDE_SHARES[1:-1]), profile.magnitudes
    ratios = now / before[1:-1]
    is_even = ratios.max() < MAX_EVEN_RATIO * ratios.min()
    least = MIN_EVEN_UNIT_FACTOR if is_even else MIN_UNIT_FACTOR
    larger = ratios.min() >= least and now[-1] > before[-1]
    smaller = ratios.max() <= 1 / least and now[0] < before[0]
    return float(f"{ratios[1]:.1g}") if larger or smaller else None


def _ks_distance(values: Floats, profile: Profile) -> float:
    """Returns the Kolmogorov-Smirnov distance between `values` and the training values."""
    quantiles, values = np.array(profile.quantiles), np.sort(values[~np.isnan(values)])
    points = np.append(quantiles, values[:: len(values) // len(quantiles) + 1])
    rounding = profile.rounding(points)

    def cdf(sample: Floats, at: Floats) -> Floats:
        return np.searchsorted(sample, at, "right") / len(sample)

    pairs = (quantiles, values), (values, quantiles)
    return float(max((cdf(a, points) - cdf(b, points + rounding)).max() for a, b in pairs))


def _check_swaps(columns: Sequence[Column], values: Mapping[str, Any]) -> list[ColumnProblem]:
    """Reports pairs of number columns that match each other's training values, not their own."""
    profiles = {
        column.name: column.profile
        for column in columns
        if column.kind == "number" and column.profile and column.profile.quantiles
        if not np.isnan(values[column.name]).all()
    }
    moved = [name for name, own in profiles.items() if _ks_distance(values[name], own) >= DIFFERENT]
    return [
        ColumnProblem(name, f"looks like {other!r} did in training, as if they were swapped", True)
        for pair in combinations(moved[:MAX_SWAP_CANDIDATES], 2)
        if all(_ks_distance(values[a], profiles[b]) < SIMILAR for a, b in (pair, pair[::-1]))
        for name, other in (pair, pair[::-1])
    ]
