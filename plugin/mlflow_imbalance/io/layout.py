"""Finds the table in a grid of cells: the titles above it, its header, and totals below it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import pandas as pd

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.number_formats import is_number
from mlflow_imbalance.model.cells import MISSING_WORDS, cell_text, quote
from mlflow_imbalance.model.dates import DATE_ORDERS, parse_date
from mlflow_imbalance.model.schema import numbered_names

HEAD_ROWS = 100
UNNAMED = re.compile(r"Unnamed: \d+")

Row = Sequence[str]

_MAX_CHECKED_COLUMNS = 200
_TOTAL = re.compile(
    r"(?:grand |sub-?)?(?:totals?|sum|summe|gesamt|totale|totaal|suma|итого|合计|合計)"
    r"(?: general| général)?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """Holds the column names, and the number of rows above the data, the header included."""

    names: list[str]
    rows_above: int


def clean_names(header: Iterable[str]) -> list[str]:
    """Returns the trimmed names in a header, and refuses duplicates.

    A blank name becomes what pandas would call it, so that serving requests match.
    """
    names = [
        normalize("NFC", name).strip() or f"Unnamed: {position}"
        for position, name in enumerate(header)
    ]
    size_limits.check_width(len(names))
    if any("\0" in name.rstrip("\0") for name in names):
        raise InputError("its header is not plain text. Try --encoding utf-16-le.")
    for name, uses in Counter(names).items():
        if uses > 1:
            raise InputError(
                f"{uses} columns are named {quote(name)}. Rename all but one or, if the first "
                "row is data, pass --no-header."
            )
    return names


def find_header(head: Sequence[Row], header: bool | None) -> Header:
    """Finds the header among the first rows, whose cells are trimmed text.

    With `header=False` the columns are numbered. With None, a doubtful header is refused.
    """
    filled = [position for position, row in enumerate(head) if any(row)]
    if not filled:
        raise InputError("it is empty.")
    rows = [head[position] for position in filled]
    size_limits.check_width(max(map(len, rows)))
    if header is False:
        width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
        first = next(n for n, row in enumerate(rows) if len(row) > 1 or width == 1)
        return Header(numbered_names(width), filled[first])
    if _has_row_names(rows):
        rows[0] = ["", *rows[0]]
    first = _header_position(rows)
    if header is None:
        _refuse_doubtful_header(rows[first], rows[first + 1 :])
    return Header(clean_names(rows[first]), filled[first] + 1)


def _has_row_names(rows: Sequence[Row]) -> bool:
    """Tells whether the header is one cell short because the rows have names, as R writes them."""
    header, *body = rows
    if len(header) < 2 or not all(header) or any(len(row) != len(header) + 1 for row in body):
        return False
    # An empty last cell only means a trailing separator, and a row of words may be the real header.
    ends_filled, names = any(row[-1] for row in body), {row[0] for row in body}
    # Fractions are not row names: with them, it is the last column that lacks a name.
    are_names = not any(is_number(name) and not name.isdigit() for name in names)
    return ends_filled and are_names and len(names) == len(body) and _is_data(body[0], body[1:])


def _header_position(rows: Sequence[Row]) -> int:
    """Returns the first row that names every column in use, as titles and group names do not."""
    uses = Counter(column for row in rows for column, cell in enumerate(row) if cell)
    # The first column is exempt, because a saved index has no name.
    used = {column for column, count in uses.items() if column and 2 * count >= len(rows)}
    named = [{column for column, cell in enumerate(row) if cell} for row in rows]
    first = next((n for n, columns in enumerate(named) if used <= columns), 0)
    if first and _is_data(rows[first], rows[first + 1 :]):
        fullest = max(range(first), key=lambda n: len(named[n]))
        if 2 * len(named[fullest]) >= len(named[first]) and len(rows[fullest]) > 1:
            return fullest
    return first


def _is_quantity(cell: str) -> bool:
    text = cell_text(cell) or ""
    return text.lower() not in MISSING_WORDS and (
        is_number(text) or any(parse_date(text, order) is not None for order in DATE_ORDERS)
    )


def _present_cells(rows: Sequence[Row], position: int) -> list[str]:
    cells = (row[position] for row in rows if position < len(row))
    return [cell for cell in cells if cell.lower() not in MISSING_WORDS]


def _above_quantities(row: Row, below: Sequence[Row]) -> Iterator[str]:
    """Yields the cells of `row` that have numbers or dates under them."""
    for position, cell in enumerate(row[:_MAX_CHECKED_COLUMNS]):
        if cell.lower() not in MISSING_WORDS:
            column = _present_cells(below[:20], position)
            if column and all(map(_is_quantity, column)):
                yield cell


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether `row` looks like the rows below it, and so is not a header."""
    numbered = [cell for cell in row if _is_quantity(cell)]
    if len(numbered) > 2 and numbered == [str(n) for n in range(len(numbered))]:
        return False  # The names that pandas gives to the columns of an array.
    if not below:
        return bool(numbered)
    if cells := list(_above_quantities(row, below)):
        return all(map(_is_quantity, cells))
    others = [other for other in below if other != row]
    recurring = sum(cell in _present_cells(others, position) for position, cell in enumerate(row))
    return 2 * recurring >= len(row) or 2 * len(numbered) > len(row)


def _refuse_doubtful_header(header: Row, body: Sequence[Row]) -> None:
    if _is_data(header, body):
        raise InputError(
            f"its first row, {quote(', '.join(header))}, looks like data. Pass --no-header if "
            "it is, or --header if those are the names of the columns."
        )
    if len(body) > 3 and _is_second_header(body[0], body[1:]):
        raise InputError(
            f"the row under its header, {quote(', '.join(body[0]))}, looks like units or a second "
            "header. Delete that row or, if it is data, pass --header."
        )


def _is_second_header(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether `row` has words, such as units, above columns of numbers or dates."""
    words = set(_above_quantities(row, below))
    if not words or any(_is_quantity(cell) or cell[:1].isdigit() for cell in row):
        return False
    return all(words.isdisjoint(other) for other in below)


def drop_last_rows(chunks: Iterable[pd.DataFrame], count: int | None) -> Iterator[pd.DataFrame]:
    """Drops `count` rows from the end. With None, refuses a last row that holds totals."""
    pending = None
    for chunk in chunks:
        if pending is None or pending.empty:
            pending = chunk
        elif len(chunk) > (count or 0):
            yield pending
            pending = chunk
        elif not chunk.empty:
            pending = pd.concat([pending, chunk], ignore_index=True)
    if pending is not None:
        if count is None and len(pending) > 1:
            _refuse_totals(pending)
        yield pending.iloc[: max(len(pending) - (count or 0), 0)]


def _refuse_totals(chunk: pd.DataFrame) -> None:
    last: dict[str, Any] = chunk.iloc[-1].to_dict()
    for name, cell in last.items():
        if isinstance(cell, str) and _TOTAL.fullmatch(cell) and (chunk[name] == cell).sum() == 1:
            raise InputError(
                f"its last row has {cell!r} in column {name!r}, so it looks like totals. Pass "
                "--skip-last-rows 1 to leave it out, or --skip-last-rows 0 if it is data."
            )
