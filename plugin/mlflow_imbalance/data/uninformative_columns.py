"""Finds columns that no model should train on: empty ones, constants, row ids and indexes."""

import re

import numpy as np

from mlflow_imbalance.data.column_names import named_as_id, named_as_serial_number, named_as_time
from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column

EMPTY = "no values"
CONSTANT = "the same value in every row"
INDEX = "an index column"
UNIQUE = "a different value in every row"
NEARLY_UNIQUE = "a different value in nearly every row"

_SAVED_INDEX = re.compile(r"Unnamed: 0(?:\.\d+)?|__index_level_\d+__|")
# In fewer rows, values can all differ by chance.
_FEW_ROWS = 20


def reason_to_ignore(column: Column, cells: ValueCounts) -> str | None:
    """Returns the reason for leaving a column out, as users read it, or None to keep it."""
    if column.kind in ("category", "text"):
        return _reason_for_text(column, cells)
    numbers = column.read(cells.values)
    missing = np.isnan(numbers)
    present = numbers[~missing] if missing.any() else numbers
    if not len(present):
        return EMPTY
    # One value beside missing ones is not a constant: whether it is filled in can matter.
    if len(present) == len(numbers) and present.min() == present.max():
        return CONSTANT
    if column.kind != "number" or not _are_whole(present):
        return None
    if _SAVED_INDEX.fullmatch(column.name):
        return INDEX
    return _reason_for_whole_numbers(column.name, present, cells)


def _are_whole(numbers: Floats) -> bool:
    # The first few numbers rule out most columns cheaply.
    return all(np.isfinite(x).all() and (x == np.rint(x)).all() for x in (numbers[:100], numbers))


def holds_identifiers(column: Column, cells: ValueCounts) -> bool:
    """Tells whether a column of numbers names things, such as customers, and measures nothing."""
    if column.kind != "number" or column.unit:
        return False
    numbers = column.read(cells.values)
    present = numbers[~np.isnan(numbers)]
    if not (len(present) and _are_whole(present)):
        return False
    low, high = present.min(), present.max()
    if named_as_id(column.name) or (named_as_serial_number(column.name) and low >= 10_000):
        return len(cells.counts) > _FEW_ROWS
    # Epoch times are as long, in seconds or finer, and so are times written as 202401310930.
    are_times = any(
        low > 9e8 * unit and high < 2.2e9 * unit for unit in (1, 1e2, 1e3, 1e4, 1e6, 1e9)
    )
    same_length = low >= 1e9 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(same_length and not are_times and not named_as_time(column.name))


def _reason_if_unique(distinct: int, present: int, rows: int) -> str | None:
    """Returns the reason to ignore a column whose values all, or nearly all, differ.

    Nearly is enough, because an export with a few repeated rows repeats their ids.
    """
    if distinct == rows:
        return UNIQUE
    return NEARLY_UNIQUE if distinct >= 0.95 * present and 2 * present > rows else None


def _reason_for_text(column: Column, cells: ValueCounts) -> str | None:
    present, rows = cells.counts.total(), len(cells.values)
    distinct = len(column.levels or cells.counts)
    if not present:
        return EMPTY
    if distinct == 1 and present == rows:
        return CONSTANT
    if column.kind == "category" and (rows >= _FEW_ROWS or named_as_id(column.name)):
        return _reason_if_unique(distinct, present, rows)
    return None


def _reason_for_whole_numbers(name: str, present: Floats, cells: ValueCounts) -> str | None:
    # Floats merge neighbouring integers of more than 15 digits.
    exact = np.abs(present).max() < 2**53
    distinct = int(np.count_nonzero(np.diff(np.sort(present)))) + 1 if exact else len(cells.counts)
    reason = _reason_if_unique(distinct, len(present), len(cells.values))
    if reason is None or named_as_id(name):
        return reason
    if len(present) < _FEW_ROWS or named_as_time(name):
        return None
    return reason if _are_serial_numbers(present, distinct) else None


def _are_serial_numbers(numbers: Floats, distinct: int) -> bool:
    """Tells whether whole numbers are packed too tightly to be measurements, which would repeat."""
    low, high = numbers.min(), numbers.max()
    if low > 9e8 and high < 2.2e9:
        return False  # Seconds since 1970, from 1998 to 2039.
    if high - low < 1.25 * distinct:
        return True
    in_order = (np.diff(numbers) >= 0).all()  # Like the readings of a clock or a meter.
    expected_collisions = len(numbers) ** 2 / (2 * (high - low))
    return bool(not in_order and distinct == len(numbers) and expected_collisions > 15)
