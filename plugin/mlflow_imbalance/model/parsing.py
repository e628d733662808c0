"""Parses a table's columns: in the training table's spelling, or in a later table's own."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from .arrays import Floats
from .cells import FEW_CELLS, LARGEST_EXACT_FLOAT, arrow_text, cell_text, folded, shown
from .columns import Column
from .dates import DATE_ORDERS, DAY
from .durations import DURATION
from .errors import InputError
from .numbers import OTHER_MARK, shared_unit
from .profiles import has_more_decimals

# Dates sent as numbers: the seconds in one unit, and the moment of zero.
DATE_NUMBERS = ((1, 0), (1e-3, 0), (1e-6, 0), (1e-9, 0), (DAY, -25_569 * DAY))
NEAR_TRAINING_SECONDS = 10 * 366 * DAY
SPELLINGS = {"number": tuple(OTHER_MARK), "date": DATE_ORDERS}
ORDER_NAMES = {"dmy": "day first", "mdy": "month first"}
# A cell without these reads the same under either spelling.
TELLING = {"number": r"[.,]", "date": r"(?:^|[^0-9/.-])[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.]"}
CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥₹₩₽]")

Readings = dict[str, Floats]
"""A column's values under each spelling that fits all of its cells."""


def matching_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """For each wanted column that is there, its name among `present`.

    Letter case, and which of a space, `_`, `-` or `.` parts the words, may differ.
    """
    wanted, present = list(wanted), set(present)
    found = {name: name for name in wanted if name in present}
    if len(found) == len(wanted):
        return found
    alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate([set(wanted) - present, present - set(wanted)]):
        for name in names:
            alike[re.sub(r"[ _.-]+", " ", folded(name))][side].append(name)
    return found | {ours[0]: its[0] for ours, its in alike.values() if len(ours) == len(its) == 1}


class Parser:
    """Reads cells exactly as they were spelt in the training table."""

    @property
    def notes(self) -> list[str]:
        """What was assumed, where nothing in the table could settle it."""
        return []

    def parse(
        self, columns: Sequence[Column], frame: pd.DataFrame, beside: Sequence[Column] = ()
    ) -> dict[str, Any]:
        """Each column's values, as `Column.read` gives them.

        The columns `beside` them are not parsed, but may show how the table is spelt.
        """
        names = matching_names((column.name for column in columns), frame.columns)
        if missing := [column.name for column in columns if column.name not in names]:
            raise InputError(
                f"The data lacks the column{'s' * (len(missing) > 1)} "
                f"{', '.join(map(repr, missing))}, which the model was trained with."
            )
        known = [*beside, *columns]
        return {c.name: self._read(c, frame[names[c.name]], known, frame) for c in columns}

    def _read(
        self, column: Column, cells: pd.Series, columns: Sequence[Column], frame: pd.DataFrame
    ) -> Any:
        return column.read(cells)


AS_TRAINED = Parser()


class LaterParser(Parser):
    """Reads one later table by its own spelling, and refuses cells that could mean two things.

    Parameters
    ----------
    decimal, date_order, last_year
        What the user has said of this table.
    chunks
        Gives the whole table, where `parse` may be given only some of its rows.
    percent_columns
        Gives the columns that a workbook shows as percentages, and holds as fractions.
    """

    def __init__(
        self,
        decimal: str | None = None,
        date_order: str | None = None,
        last_year: int | None = None,
        chunks: Callable[[], Iterable[pd.DataFrame]] | None = None,
        percent_columns: Callable[[], Collection[str]] | None = None,
    ) -> None:
        self.stated = {"number": decimal, "date": date_order}
        self.last_year, self.chunks, self.percent_columns = last_year, chunks, percent_columns
        self.assumed_orders: dict[str, str] = {}
        self._shown: dict[str, str | None] = {}

    @property
    def notes(self) -> list[str]:
        return [
            f"The dates in {name!r} could be day first or month first, and were read "
            f"{ORDER_NAMES[order]}, as in training. --date-order says otherwise."
            for name, order in self.assumed_orders.items()
        ]

    def _read(
        self, column: Column, cells: pd.Series, columns: Sequence[Column], frame: pd.DataFrame
    ) -> Any:
        if column.kind == "category":
            refuse_retyped_levels(column, cells)
        if column.kind not in SPELLINGS:
            return column.read(cells)
        if column.kind == "number" and cells.dtype.kind in "fiub":
            return self._in_trained_unit(column, cells, column.read(cells))
        column = replace(column, last_year=self.last_year) if self.last_year else column
        try:
            readings = self._readings(column, cells)
        except InputError:
            if column.kind == "date" and (seconds := dates_from_numbers(column, cells)) is not None:
                return seconds
            if column.kind == "number" and not column.unit and (unit := unit_of(cells)):
                values = self._read(replace(column, unit=unit), cells, columns, frame)
                return from_percent(column, cells, values) if unit == "%" else values
            raise
        values = readings[self._choose(column, cells, readings, columns, frame)]
        return values if column.kind == "date" else self._in_trained_unit(column, cells, values)

    def _readings(self, column: Column, cells: pd.Series) -> Readings:
        stated, trained = self.stated[column.kind], spelling_of(column)
        if stated is not None or not may_be_read_two_ways(column, cells):
            spelling = stated or trained or SPELLINGS[column.kind][0]
            return {spelling: spelt(column, spelling).read(cells)}
        readings, errors = {}, {}
        for spelling in SPELLINGS[column.kind]:
            try:
                # The wrong spelling mostly fails on the first cells, and is slow on all of them.
                spelt(column, spelling).read(cells.iloc[:FEW_CELLS])
                readings[spelling] = spelt(column, spelling).read(cells)
            except InputError as error:
                errors[spelling] = error
        if not readings:
            raise errors[trained or SPELLINGS[column.kind][0]]
        return readings

    def _choose(
        self,
        column: Column,
        cells: pd.Series,
        readings: Readings,
        columns: Sequence[Column],
        frame: pd.DataFrame,
    ) -> str:
        """The spelling that the column shows, or else the table, or else the training values."""
        first, *others = readings.values()
        doubtful = np.flatnonzero((first != others[0]) & ~np.isnan(first) if others else False)
        if not len(doubtful):
            return next(iter(readings))
        alike = [each for each in columns if each.kind == column.kind]
        spellings = self._spellings_shown(alike, frame)
        if own := spellings[column.name]:
            return own
        trained = spelling_of(column)
        # Columns that were spelt otherwise than this one in training say nothing about it.
        beside = {
            spellings[c.name] for c in alike if spelling_of(c) in (trained, None) or not trained
        }
        by_table = beside - {None}
        cell = shown(cells.iloc[doubtful[0]])
        if column.kind == "date":
            return self._order(column, by_table, cell)
        profile = column.profile
        usual = {
            m for m, values in readings.items() if profile and profile.is_usual(values[doubtful])
        }
        # The training values count first: a table may mix a program's numbers with typed ones.
        for marks in (usual, by_table):
            if len(marks) == 1:
                return str(marks.pop())
        if column.has_thousands or column.decimal in cell:
            return column.decimal
        raise InputError(
            f"Column {column.name!r} holds {cell}, whose mark could set off decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal , or send plain numbers."
        )

    def _order(self, column: Column, by_table: set[str | None], cell: str) -> str:
        if len(by_table) == 1:
            return str(by_table.pop())
        if column.date_order is None:
            raise InputError(
                f"Column {column.name!r} holds {cell}, which could be day first or month first. "
                "Pass --date-order dmy or --date-order mdy, or write it like 2024-01-31."
            )
        self.assumed_orders[column.name] = column.date_order
        return column.date_order

    def _spellings_shown(
        self, columns: Sequence[Column], frame: pd.DataFrame
    ) -> Mapping[str, str | None]:
        """For each column, the only spelling that fits it in the whole table, if there is one."""
        fitting = {c: set(SPELLINGS[c.kind]) for c in columns if c.name not in self._shown}
        for chunk in (self.chunks() if self.chunks else [frame]) if fitting else ():
            names = matching_names((column.name for column in fitting), chunk.columns)
            for column, spellings in fitting.items():
                if len(spellings) > 1 and column.name in names:
                    cells = chunk[names[column.name]]
                    with suppress(InputError):
                        if may_be_read_two_ways(column, cells):
                            spellings.intersection_update(self._readings(column, cells))
            if all(len(spellings) < 2 for spellings in fitting.values()):
                break
        self._shown |= {c.name: s.pop() if len(s) == 1 else None for c, s in fitting.items()}
        return self._shown

    def _in_trained_unit(self, column: Column, cells: pd.Series, values: Floats) -> Floats:
        if cells.dtype.kind == "f" and may_have_lost_thousands(column, values):
            return with_thousands_restored(column, values)
        if column.unit not in ("%", "") or has_text_like(cells, "%"):
            return values
        # A workbook's formats are slow to read, so plain numbers consult them only when in doubt.
        if not column.unit and (self.percent_columns is None or not are_fractions(column, values)):
            return values
        shown_so = self.percent_columns and matching_names([column.name], self.percent_columns())
        if shown_so or (column.unit and are_fractions(column, values)):
            return np.round(100 * values, 10)
        return values


def are_fractions(column: Column, values: Floats) -> bool:
    """Whether these are a hundredth of what the column was trained on."""
    profile = column.profile
    return profile is not None and not profile.is_usual(values) and profile.is_usual(100 * values)


def spelling_of(column: Column) -> str | None:
    return column.decimal if column.kind == "number" else column.date_order


def spelt(column: Column, spelling: str) -> Column:
    if column.kind == "number":
        return replace(column, decimal=spelling)
    return replace(column, date_order=spelling)


def has_text_like(cells: pd.Series, pattern: str) -> bool:
    if cells.dtype.kind in "fiubmM":
        return False
    if (text := arrow_text(cells)) is not None:
        return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
    return any(isinstance(cell, str) and re.search(pattern, cell) for cell in cells.tolist())


def may_be_read_two_ways(column: Column, cells: pd.Series) -> bool:
    return column.unit != DURATION and has_text_like(cells, TELLING[column.kind])


def unit_of(cells: pd.Series) -> str:
    """A currency or percent sign, which a spreadsheet adds when it saves formatted numbers."""
    texts = [cell.strip() for cell in cells.dropna().iloc[:500].tolist() if isinstance(cell, str)]
    unit = shared_unit([text for text in texts if re.search("[0-9]", text)])
    return unit if unit == "%" or CURRENCY.fullmatch(unit) else ""


def from_percent(column: Column, cells: pd.Series, percent: Floats) -> Floats:
    """Percentages, for a column that was trained as plain numbers: 9.4% was 9.4 or 0.094."""
    profile, readings = column.profile, (percent, np.round(percent / 100, 12))
    usual = [values for values in readings if profile and profile.is_usual(values)]
    if profile and len(usual) == 2 and profile.magnitudes[-1] <= 1:
        return readings[1]
    if len(usual) != 1 and np.nan_to_num(percent).any():
        raise InputError(
            f"Column {column.name!r} holds {shown(cells.dropna().iloc[0])}, but was trained on "
            "plain numbers, which may have been percentages or fractions. Write it as in training."
        )
    return usual[0] if usual else percent


def may_have_lost_thousands(column: Column, values: Floats) -> bool:
    """Training had points between thousands, or only whole numbers far above these fractions."""
    profile = column.profile
    if column.has_thousands and column.decimal == ",":
        return True
    if profile is None or profile.decimals > 0 or not profile.magnitudes:
        return False
    if profile.magnitudes[0] < 1000 or not has_more_decimals(values, 0).any():
        return False
    return not profile.is_usual(values) and profile.is_usual(1000 * values)


def with_thousands_restored(column: Column, values: Floats) -> Floats:
    """Undoes a CSV parser's reading of 1.234 as a fraction, where it stood for 1234."""
    profile, known = column.profile, values[np.isfinite(values) & (values != 0)]
    if profile is None or not len(known) or np.abs(known).max() >= 1000:
        return values
    if np.abs(known).min() < 1 or has_more_decimals(known, 3).any():
        return values
    distinct, positions = np.unique(known, return_inverse=True)
    plain = np.array([profile.is_usual(np.array([value])) for value in distinct])
    plain &= ~has_more_decimals(distinct, profile.decimals)
    grouped = np.array([profile.is_usual(np.array([1000 * value])) for value in distinct])
    grouped |= has_more_decimals(distinct, profile.decimals)
    # Whole numbers become floats only beside a missing value or a point, as in 2.000.
    saw_a_point = profile.decimals == 0 and not np.isnan(values).any() and grouped.all()
    if not (grouped & ~plain).any() and not saw_a_point:
        return values
    if (grouped & plain).any():
        raise InputError(
            f"Column {column.name!r} holds {distinct[grouped & plain][0]:g}, and was trained with "
            "points between thousands, which a CSV parser takes for decimal points. Send it as "
            "text in JSON, or without thousands marks."
        )
    restored = values.copy()
    restored[np.isfinite(values) & (values != 0)] = np.where(
        grouped[positions], np.round(1000 * known), known
    )
    return restored


def dates_from_numbers(column: Column, cells: pd.Series) -> Floats | None:
    """Epoch times or spreadsheet serial numbers, if just one unit puts them near training's."""
    if column.profile is None or not column.profile.quantiles:
        return None
    try:
        numbers = Column(column.name, "number").read(cells)
    except InputError:
        return None
    low, high = column.profile.quantiles[0], column.profile.quantiles[-1]
    readings = [np.rint((numbers * unit + zero) * 1e6) / 1e6 for unit, zero in DATE_NUMBERS]
    near = [
        seconds
        for seconds in readings
        if low - NEAR_TRAINING_SECONDS < np.nanmedian(seconds) < high + NEAR_TRAINING_SECONDS
    ]
    return near[0] if len(near) == 1 else None


def refuse_retyped_levels(column: Column, cells: pd.Series) -> None:
    """Codes that were turned into numbers on the way here may no longer tell their level."""
    if cells.dtype.kind not in "fiu":
        return
    for cell in cells.dropna().unique():
        lost_digits = cells.dtype.kind == "f" and abs(cell) >= LARGEST_EXACT_FLOAT
        if lost_digits or column.is_one_of_several(cell_text(cell) or ""):
            raise InputError(
                f"Column {column.name!r} holds codes, and {shown(cell)} has come as a number, "
                "which could be any of several. Send the column as text, in JSON or in a frame."
            )


def plain_cells(column: Column, values: Any) -> Any:
    """Parsed numbers or dates as cells that have one reading, however few are sent together."""
    if column.kind == "date":
        return pd.to_datetime(np.rint(values * 1e6), unit="us")
    if column.unit == DURATION:
        form = "{:.6f} seconds"
    elif column.unit == "%":
        form = "{:.17e}%"
    elif column.has_thousands and column.decimal == ",":
        form = "{:.17e}"
    else:
        return values
    return np.array([None if np.isnan(value) else form.format(value) for value in values])
