"""Compares each column of a batch with what it was like in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.profiling import pattern_of
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.cells import MISSING_WORDS, cell_text, map_cells, shown
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.dates import DAY
from mlflow_imbalance.model.profiles import MAGNITUDE_SHARES, Profile, magnitudes_of

FEWEST_TO_STOP, CHECKED_ROWS, MOST_LISTED = 50, 5000, 3
YEAR = 366 * DAY
NEARLY_ALL = 0.9
# A rise in the share of odd cells that is worth a line.
NOTABLE_RISE = 0.2
# With fewer sound cells to be expected, all of them could be absent by chance.
FEWEST_EXPECTED = 10
# Small, middling and large values must all have moved this far. Cents are 100.
OTHER_UNIT = 15
# Where they have all moved alike, less is enough.
EVEN_OTHER_UNIT, EVEN = 8, 1.5
# The greatest difference between two distributions' shares below any value.
ALIKE, UNLIKE = 0.25, 0.7
MOST_SWAP_CANDIDATES = 50


@dataclass(frozen=True)
class ColumnProblem:
    """`finding` follows the column's name. A fault that is not `plain` is only unusual."""

    column: str
    finding: str
    plain: bool

    def __str__(self) -> str:
        return f"{self.column!r} {self.finding}"


def find_column_problems(
    columns: Sequence[Column],
    cells: pd.DataFrame,
    values: Mapping[str, Any],
    levels: Mapping[str, Mapping[Any, int]],
) -> list[ColumnProblem]:
    """At most one for each column, the plain ones first."""
    found = [
        column_fault(c, cells[c.name], values[c.name], levels.get(c.name, {})) for c in columns
    ]
    faults = {
        each.column: each for each in (*filter(None, found), *swapped_columns(columns, values))
    }
    return sorted(faults.values(), key=lambda fault: not fault.plain)


def listed_problems(faults: Sequence[ColumnProblem]) -> str:
    others = [repr(fault.column) for fault in faults[MOST_LISTED:]]
    more = f"; so too {', '.join(others[:10])}{', ...' if others[10:] else ''}" if others else ""
    return "; ".join(map(str, faults[:MOST_LISTED])) + more


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def column_fault(
    column: Column, cells: pd.Series, values: Any, levels: Mapping[Any, int]
) -> ColumnProblem | None:
    """`values` are the parsed `cells`, and `levels` those of a category that training saw."""
    profile = column.profile
    if profile is None:
        return None
    missing = pd.isna(values)
    if column.kind in ("category", "text"):
        texts = map_cells(cells, lambda cell: cell_text(cell) or "", object)
        unknown = np.array([value not in levels for value in values])
        missing |= unknown & np.array([text.lower() in MISSING_WORDS for text in texts])
        missing |= (values == column.gap_level) & ((texts == "") | column.na_is_missing)
    found = [excess(column, missing, profile.missing, "is missing or unreadable")]
    if column.kind == "category" and not profile.moves_on:
        found.append(unseen_levels(column, profile, texts[~missing], unknown[~missing]))
    if column.kind in ("number", "date") and profile.quantiles and not missing.all():
        check = number_fault if column.kind == "number" else date_fault
        found.append(check(column, profile, values[~missing]))
    return max(filter(None, found), key=lambda fault: fault.plain, default=None)


def excess(
    column: Column, odd: np.ndarray, usual_share: float, finding: str
) -> ColumnProblem | None:
    share = float(odd.mean()) if len(odd) else 0.0
    sound, expected = 1 - share, 1 - usual_share
    plain = sound <= (1 - NEARLY_ALL) * expected and expected * len(odd) >= FEWEST_EXPECTED
    if not plain and share < usual_share + NOTABLE_RISE:
        return None
    text = f"{finding} in {share:.0%} of the rows, against {usual_share:.0%} in training"
    return ColumnProblem(column.name, text, plain)


def unseen_levels(
    column: Column, profile: Profile, texts: Any, unseen: np.ndarray
) -> ColumnProblem | None:
    if not unseen.any():
        return None
    # Good and Turing: new rows bring new levels as often as a training row had one to itself.
    counts = np.array(profile.level_counts or [2])
    usual = float((counts == 1).sum() / counts.sum())
    if profile.patterns:
        # New customers are expected, but not cells that look nothing like a customer.
        unlike = unseen & np.array([pattern_of(text) not in profile.patterns for text in texts])
        if unlike.mean() >= NEARLY_ALL:
            return excess(
                column,
                unlike,
                0.0,
                f"has values of another form, such as {shown(texts[unlike][0])},",
            )
    fault = excess(column, unseen, usual, f"has unseen levels, such as {shown(texts[unseen][0])},")
    return fault and ColumnProblem(
        fault.column, fault.finding, fault.plain and not profile.patterns
    )


def date_fault(column: Column, profile: Profile, seconds: Floats) -> ColumnProblem | None:
    """Dates move on, but not back to a placeholder such as 1970-01-01."""
    low, high = profile.quantiles[0], profile.quantiles[-1]
    far = (seconds < low - 10 * YEAR) | (seconds > high + 25 * YEAR)
    return excess(column, far, 0.0, "is decades from its training dates")


def number_fault(column: Column, profile: Profile, values: Floats) -> ColumnProblem | None:
    quantiles, middle = profile.quantiles, float(np.median(values))
    low, high = quantiles[1], quantiles[-2]
    usual = f"in training it was mostly from {number(low)} to {number(high)}"
    factor = unit_factor(profile, values)
    if factor is not None and (factor > OTHER_UNIT or not profile.moves_on):
        size = f"{factor:,.0f} times larger" if factor > 1 else f"{1 / factor:,.0f} times smaller"
        return ColumnProblem(column.name, f"is about {size} than usual ({usual})", True)
    if profile.starts_again:
        return None
    beyond = np.maximum(quantiles[0] - values, values - quantiles[-1])
    outside = (beyond > profile.rounding(values)).mean()
    if outside >= NEARLY_ALL:
        far = np.median(beyond) > quantiles[-1] - quantiles[0] and not profile.moves_on
        is_blank = (values == 0).mean() >= NEARLY_ALL or np.ptp(values) == 0 > middle
        if far or is_blank or distance(-values, profile) < ALIKE:
            finding = f"is far outside its range, around {number(middle)} ({usual})"
            return ColumnProblem(column.name, finding, True)
    if profile.moves_on:
        return None
    if outside >= NOTABLE_RISE:
        finding = f"is outside its range in {outside:.0%} of the rows ({usual})"
        return ColumnProblem(column.name, finding, False)
    if np.ptp(values) == 0 and distance(values, profile) > 0.5 and len(set(quantiles)) > 3:
        return ColumnProblem(column.name, f"is {number(middle)} in every row ({usual})", False)
    return None


def unit_factor(profile: Profile, values: Floats) -> float | None:
    """By how much the whole column seems to have been multiplied, as when dollars become cents."""
    sizes = magnitudes_of(values)
    if not profile.magnitudes or len(sizes) < FEWEST_EXPECTED:
        return None
    now, before = np.quantile(sizes, MAGNITUDE_SHARES[1:-1]), profile.magnitudes
    ratios = now / before[1:-1]
    least = EVEN_OTHER_UNIT if ratios.max() < EVEN * ratios.min() else OTHER_UNIT
    larger = ratios.min() >= least and now[-1] > before[-1]
    smaller = ratios.max() <= 1 / least and now[0] < before[0]
    return float(f"{ratios[1]:.1g}") if larger or smaller else None


def distance(values: Floats, profile: Profile) -> float:
    """Kolmogorov's distance between some values and the training ones."""
    quantiles, values = np.array(profile.quantiles), np.sort(values[~np.isnan(values)])
    points = np.append(quantiles, values[:: len(values) // len(quantiles) + 1])
    rounding = profile.rounding(points)

    def shares(of: Floats, up_to: Floats) -> Floats:
        return np.searchsorted(of, up_to, "right") / len(of)

    pairs = (quantiles, values), (values, quantiles)
    return float(max((shares(a, points) - shares(b, points + rounding)).max() for a, b in pairs))


def swapped_columns(columns: Sequence[Column], values: Mapping[str, Any]) -> list[ColumnProblem]:
    """Pairs of number columns that are each unlike their training values, and like the other's."""
    profiles = {
        column.name: column.profile
        for column in columns
        if column.kind == "number" and column.profile and column.profile.quantiles
        if not np.isnan(values[column.name]).all()
    }
    moved = [name for name, own in profiles.items() if distance(values[name], own) >= UNLIKE]
    return [
        ColumnProblem(name, f"looks as {other!r} did in training, and the other way round", True)
        for pair in combinations(moved[:MOST_SWAP_CANDIDATES], 2)
        if all(distance(values[one], profiles[two]) < ALIKE for one, two in (pair, pair[::-1]))
        for name, other in (pair, pair[::-1])
    ]
