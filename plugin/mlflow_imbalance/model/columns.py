"""A feature column: what training decided about it, and how its cells are read ever after."""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import pandas as pd
from numpy.typing import NDArray

from .cells import CellError, cell_text, folded, map_cells
from .dates import read_dates
from .errors import InputError
from .numbers import read_booleans, read_numbers

Kind = Literal["number", "boolean", "category", "date", "text"]

_NUMERAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")


@dataclass(frozen=True)
class Column:
    """A column's name and kind, with the spelling that it had in the training table.

    Attributes
    ----------
    decimal, unit
        Of numbers: the decimal mark, and a sign or word written beside them, such as `$`.
    date_order
        Of dates such as 01/02/2024: "dmy" or "mdy". With None, ambiguous ones are refused.
    levels
        Of a category: the trained spellings. A cell that differs from exactly one of them only
        in letter case or as 7 differs from 007 is read as that one.
    gap_level
        Of a category that had no gaps: its level, such as `NA`, that `pandas.read_csv` turns
        into a gap before a served model sees it.
    """

    name: str
    kind: Kind
    decimal: str = "."
    unit: str = ""
    date_order: str | None = None
    levels: tuple[str, ...] = field(default=(), repr=False)
    gap_level: str | None = None

    def read(self, values: pd.Series) -> NDArray[Any]:
        """Gives the same result for the same value, whatever dtype it arrives in.

        Numbers, booleans and dates (seconds since 1970 UTC) are float64 with NaN for gaps.
        Categories and text are `str` objects with None for gaps.
        """
        try:
            if self.kind == "number":
                return read_numbers(values, self.decimal, self.unit)
            if self.kind == "boolean":
                return read_booleans(values)
            if self.kind == "date":
                return read_dates(values, self.date_order)
            return map_cells(values, self._level if self.levels else cell_text, object)
        except CellError as cell:
            raise InputError(
                f"Column {self.name!r} holds {cell}. Correct that value or leave it blank."
            ) from None

    def _level(self, cell: Any) -> str | None:
        text = cell_text(cell)
        if text is None:
            return self.gap_level
        return text if text in self._known else self._by_likeness.get(_likeness(text), text)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.levels)

    @cached_property
    def _by_likeness(self) -> dict[str | Decimal, str]:
        keys = [_likeness(level) for level in self.levels]
        uses = Counter(keys)
        return {key: level for key, level in zip(keys, self.levels, strict=True) if uses[key] == 1}


def _likeness(text: str) -> str | Decimal:
    """What survives when a spreadsheet or a CSV parser retypes a cell."""
    return Decimal(text) if _NUMERAL.fullmatch(text) else folded(text)
