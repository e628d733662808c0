"""Detects how a column or a table writes its numbers: decimal mark, unit and leading zeros."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlflow_imbalance.model.cells import LARGEST_EXACT_FLOAT, cast_if_plain
from mlflow_imbalance.model.numbers import OTHER_MARK, parse_number, shared_unit

# The key in a frame's `attrs` for the decimal mark of the file that it came from.
DECIMAL_HINT = "imbalance.decimal"
# Its value when a point in that file could be a thousands separator.
AMBIGUOUS = "unsettled"
# Digits that lose something as a number: zeros in front, or more than an integer can hold.
CODE = r"^(?:0[0-9]+|[0-9]{20,})$"

_SAMPLE_CELLS = 200


def decimal_marks(texts: Sequence[str], unit: str) -> list[str]:
    """Returns the decimal marks under which every cell is a number."""
    return [
        mark
        for mark in OTHER_MARK
        if all(parse_number(text, mark, unit) is not None for text in texts)
    ]


def is_number(text: str, unit: str = "") -> bool:
    return bool(decimal_marks([text], unit))


def find_decimal(table: pd.DataFrame, has_points: bool) -> str | None:
    """Returns the decimal mark that the table's unambiguous columns agree on, or None.

    It decides how 1,234 is read in the other columns. `has_points` says that some columns have
    already been parsed with a decimal point.
    """
    found = {"."} if has_points else set()
    sample = table.select_dtypes(exclude=float).iloc[:: len(table) // _SAMPLE_CELLS + 1]
    for _, values in sample.items():
        texts = [cell.strip() for cell in values.tolist() if isinstance(cell, str)]
        marks = decimal_marks(texts, shared_unit(texts))
        if len(marks) == 1:
            found.add(marks[0])
    return found.pop() if len(found) == 1 else None


def to_numeric_if_safe(values: pd.Series, decimal: str | None) -> pd.Series:
    """Converts a text column to numbers, unless that would lose digits or need a guess."""
    text = pa.chunked_array(pa.array(values.array))
    numbers = cast_if_plain(text, pa.float64())
    if numbers is None or _has_codes(text):
        return values
    floats = numbers.to_numpy()
    if decimal in (",", AMBIGUOUS) and pc.any(pc.match_substring(text, ".")).as_py():
        return values
    if not text.null_count and (whole := cast_if_plain(text, pa.int64())) is not None:
        return pd.Series(whole.to_numpy(), copy=True)
    if (np.abs(floats) >= LARGEST_EXACT_FLOAT).any():
        return values
    return pd.Series(floats, copy=True)


def _has_codes(text: pa.ChunkedArray) -> bool:
    suspects = pc.or_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 19))
    return bool(pc.any(pc.match_substring_regex(text.filter(suspects), CODE)).as_py())
