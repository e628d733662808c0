"""Reads single cells: their canonical text, and the words that mean a missing value."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from .array_types import Ints

# A missing value that `pandas.read_csv` leaves as text.
MISSING_MARKER = "?"

# Missing in a column of any kind. `NA` and `None` are not here: they are also a region and a dose.
MISSING_TOKENS = frozenset(
    {"", "?", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N"}
)
# Missing, in any letter case, where a word cannot be a value: among numbers, booleans and dates.
MISSING_WORDS = frozenset(
    {token.lower() for token in MISSING_TOKENS}
    | {"na", "n.a.", "nat", "none", "missing", "unknown", ".", "-", "--", "–", "—"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Up to this many cells, a plain loop is faster than setting up anything vectorised.
FEW_CELLS = 64
LARGEST_EXACT_FLOAT = 2**53

_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


class CellError(ValueError):
    """Reports a cell that is not of its column's kind. `Column.read` adds the column's name."""

    def __init__(self, cell: object, problem: str) -> None:
        super().__init__(f"{quote(cell)}, which {problem}")


def quote(cell: object) -> str:
    """Quotes a cell for a message, shortened if it is long."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def cell_text(cell: Any) -> str | None:
    """Returns the canonical text of a value, whatever its type, or None if it is missing.

    >>> [cell_text(cell) for cell in (3, 3.0, " 3.0 ", "007", True, "?")]
    ['3', '3', '3', '007', 'true', None]
    """
    if isinstance(cell, str):
        return _canonical(cell)
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating | Decimal):
        return None if math.isnan(cell) else _fraction_text(cell)
    if not pd.api.types.is_scalar(cell):
        if pd.api.types.is_list_like(cell):
            raise CellError(cell, "is not a single value")
    elif pd.isna(cell):
        return None
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return _canonical(
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    )


def _canonical(text: str) -> str | None:
    text = text.strip(_PADDING)
    if len(text) > 1 and text[0] == text[-1] == "'" and text.count("'") == 2:
        text = text[1:-1].strip()  # As ARFF and SQL exports quote their values.
    if text in MISSING_TOKENS:
        return None
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    whole = text[-1] == "0" and _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def _fraction_text(number: Any) -> str:
    return str(int(number)) if math.isfinite(number) and number == int(number) else str(number)


def normalize_word(text: str) -> str:
    """Normalises a word, so that letter case, width, spacing and a final period do not count."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).removesuffix(".") or text


def distinct_cells(values: pd.Series) -> tuple[Ints, list[Any]]:
    """Returns each row's position among the distinct cells (-1 if missing), and those cells."""
    try:
        positions, cells = pd.factorize(values)
    except (TypeError, NotImplementedError):
        nested = next(cell for cell in values if pd.api.types.is_list_like(cell))
        raise CellError(nested, "is not a single value") from None
    return positions, _as_list(cells)


def _as_list(cells: pd.Series | pd.Index) -> list[Any]:
    # Widened to a Python float, a single-precision 0.1 would be spelled 0.10000000149.
    return list(cells.to_numpy()) if cells.dtype == np.float32 else cells.tolist()


def map_cells(values: pd.Series, read: Callable[[Any], Any], dtype: DTypeLike) -> NDArray[Any]:
    """Applies `read` to every row, but calls it only once for each distinct cell."""
    if len(values) <= FEW_CELLS:
        return np.array([read(cell) for cell in _as_list(values)], dtype=dtype)
    positions, cells = distinct_cells(values)
    return np.array([read(cell) for cell in [*cells, None]], dtype=dtype)[positions]


def arrow_text(values: pd.Series) -> pa.ChunkedArray | None:
    """Returns the cells as Arrow strings, or None unless they are many and all text."""
    if len(values) <= FEW_CELLS or pd.api.types.infer_dtype(values) != "string":
        return None
    text = pa.array(values, from_pandas=True)
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


def cast_if_plain(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """Converts text with Arrow, or returns None if any cell is not in a standard format."""
    try:
        text[:16].cast(kind)  # Arrow is slow to fail on many cells, so try a few first.
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None
