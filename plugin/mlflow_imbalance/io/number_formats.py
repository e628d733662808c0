"""How a column or a table spells its numbers: the decimal mark, a unit, leading zeros."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlflow_imbalance.model.cells import LARGEST_EXACT_FLOAT, cast_if_plain
from mlflow_imbalance.model.numbers import OTHER_MARK, parse_number, shared_unit

# The key in a frame's `attrs` for the decimal mark of the file that it came from.
DECIMAL_HINT = "imbalance.decimal"
# Its value where the file gives reason to doubt that a point is a decimal point.
UNSETTLED = "unsettled"
# Digits that lose something as a number: zeros in front, or more than an integer can hold.
CODE = r"^(?:0[0-9]+|[0-9]{20,})$"

_SAMPLE_CELLS = 200


def possible_marks(texts: Sequence[str], unit: str) -> list[str]:
    """The decimal marks under which every cell is a number."""
    return [
        mark
        for mark in OTHER_MARK
        if all(parse_number(text, mark, unit) is not None for text in texts)
    ]


def is_number(text: str, unit: str = "") -> bool:
    return bool(possible_marks([text], unit))


def table_decimal(table: pd.DataFrame, points_seen: bool) -> str | None:
    """The mark shown by every column that shows one, which settles 1,234 in the others."""
    shown = {"."} if points_seen else set()
    some_rows = table.select_dtypes(exclude=float).iloc[:: len(table) // _SAMPLE_CELLS + 1]
    for _, values in some_rows.items():
        texts = [cell.strip() for cell in values.tolist() if isinstance(cell, str)]
        marks = possible_marks(texts, shared_unit(texts))
        if len(marks) == 1:
            shown.add(marks[0])
    return shown.pop() if len(shown) == 1 else None


def typed_if_plain(values: pd.Series, decimal: str | None) -> pd.Series:
    """A column of text as numbers, if nothing is lost or guessed by that; else unchanged."""
    text = pa.chunked_array(pa.array(values.array))
    numbers = cast_if_plain(text, pa.float64())
    if numbers is None or _has_codes(text):
        return values
    floats = numbers.to_numpy()
    if decimal in (",", UNSETTLED) and pc.any(pc.match_substring(text, ".")).as_py():
        return values
    if not text.null_count and (whole := cast_if_plain(text, pa.int64())) is not None:
        return pd.Series(whole.to_numpy(), copy=True)
    if (np.abs(floats) >= LARGEST_EXACT_FLOAT).any():
        return values
    return pd.Series(floats, copy=True)


def _has_codes(text: pa.ChunkedArray) -> bool:
    suspects = pc.or_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 19))
    return bool(pc.any(pc.match_substring_regex(text.filter(suspects), CODE)).as_py())
