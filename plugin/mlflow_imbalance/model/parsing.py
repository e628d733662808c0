"""Parses a table's columns, in the training table's format or in new data's own."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from .array_types import Floats, Ints
from .cells import FEW_CELLS, LARGEST_EXACT_FLOAT, arrow_text, cell_text, normalize_word, quote
from .columns import MANY_VALUES, Column
from .dates import DATE_ORDERS, DAY, ZONES
from .errors import InputError
from .numbers import DURATION, OTHER_MARK, shared_unit

# Dates sent as numbers: the seconds in one unit, and the day of zero. They are Unix's, SAS's, and
# the two of spreadsheets.
DATE_NUMBERS = (
    *((unit, 0) for unit in (1, 1e-3, 1e-6, 1e-9, DAY)),
    *((1, -3653), (DAY, -3653), (DAY, -25_569), (DAY, -24_107)),
)
NEAR_TRAINING_SECONDS = 2 * 366 * DAY
MAX_TYPOS, ROWS_PER_TYPO = 2, 20
FORMATS = {"number": tuple(OTHER_MARK), "date": DATE_ORDERS}
ORDER_NAMES = {"dmy": "day first", "mdy": "month first"}
# A cell without these reads the same in either format.
AMBIGUOUS_PATTERNS = {"number": r"[.,]", "date": r"(?:^|[^0-9/.-])[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.]"}
ZONE = re.compile(
    rf":[0-9.,]+ ?(?:[AP]M)? ?(?:Z|[+-][0-9:]+)$| (?:{'|'.join(ZONES)})\b|[a-z]/[A-Z][\w+-]+\]?$"
)
CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥₹₩₽]")

Readings = dict[str, Floats]
"""Holds a column's values in each format that fits all of its cells."""


def matching_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Maps each wanted column that is there to its name among `present`.

    Letter case may differ, and so may the space, `_`, `-` or `.` between words.
    """
    wanted, present = list(wanted), set(present)
    found = {name: name for name in wanted if name in present}
    if len(found) == len(wanted):
        return found
    alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate([set(wanted) - present, present - set(wanted)]):
        for name in names:
            alike[re.sub(r"[ _.-]+", " ", normalize_word(name))][side].append(name)
    return found | {
        ours[0]: theirs[0] for ours, theirs in alike.values() if len(ours) == len(theirs) == 1
    }


class Table(NamedTuple):
    """Holds the rows being parsed, and the columns that may show which format they are in."""

    frame: pd.DataFrame
    columns: Sequence[Column]


class Parser:
    """Reads cells in exactly the format that the training table had."""

    @property
    def notes(self) -> list[str]:
        """Lists what was assumed where nothing in the table could settle it."""
        return []

    def parse(
        self, columns: Sequence[Column], frame: pd.DataFrame, beside: Sequence[Column] = ()
    ) -> dict[str, Any]:
        """Returns each column's values, as `Column.read` gives them.

        The columns `beside` them are not parsed, but may show the table's format.
        """
        names = matching_names((column.name for column in columns), frame.columns)
        if missing := [column.name for column in columns if column.name not in names]:
            raise InputError(
                f"The data lacks the {'columns' if len(missing) > 1 else 'column'} "
                f"{', '.join(map(repr, missing))}, which the model was trained with."
            )
        table = Table(frame, [*beside, *columns])
        return {c.name: self._read(c, frame[names[c.name]], table) for c in columns}

    def _read(self, column: Column, cells: pd.Series, table: Table) -> Any:
        return column.read(cells)


AS_TRAINED = Parser()


class ScoringParser(Parser):
    """Reads new data in its own format, and refuses cells that could mean two things.

    Parameters
    ----------
    decimal, date_order, last_year
        The options that the user gave for this table.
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
        self._assumed: dict[str, str] = {}
        self._shown: dict[str, str | None] = {}

    @property
    def notes(self) -> list[str]:
        return [f"The dates in {name!r} {assumed}" for name, assumed in self._assumed.items()]

    def _read(self, column: Column, cells: pd.Series, table: Table) -> Any:
        if column.kind == "category":
            refuse_retyped_levels(column, cells)
        if column.kind not in FORMATS:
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
                values = self._read(replace(column, unit=unit), cells, table)
                return from_percent(column, cells, values) if unit == "%" else values
            raise
        values, trained = readings[self._choose(column, cells, readings, table)], format_of(column)
        if trained and trained not in readings and not self.stated[column.kind]:
            refuse_typos(column, cells, values)
        if column.kind == "number":
            return self._in_trained_unit(column, cells, values)
        if column.has_zone and not has_zone(cells) and not np.isnan(values).all():
            self._assumed[column.name] = (
                "have no time zone, though training's had, and were read as UTC. If they are local "
                "times, add their zone."
            )
        return values

    def _readings(self, column: Column, cells: pd.Series) -> Readings:
        """Parses a column in every format that fits all of its cells."""
        stated, trained = self.stated[column.kind], format_of(column)
        if stated is not None or not may_be_read_two_ways(column, cells):
            form = stated or trained or FORMATS[column.kind][0]
            return {form: with_format(column, form).read(cells)}
        readings, errors = {}, {}
        for form in FORMATS[column.kind]:
            try:
                # The wrong format mostly fails on the first cells, and is slow on all of them.
                with_format(column, form).read(cells.iloc[:FEW_CELLS])
                readings[form] = with_format(column, form).read(cells)
            except InputError as error:
                errors[form] = error
        if not readings:
            raise errors[trained or FORMATS[column.kind][0]]
        return readings

    def _choose(self, column: Column, cells: pd.Series, readings: Readings, table: Table) -> str:
        """Picks the format that the column shows, or else the table, or else the training data."""
        ambiguous = ambiguous_rows(readings)
        if not len(ambiguous):
            return next(iter(readings))
        alike = [each for each in table.columns if each.kind == column.kind]
        forms = self._formats_shown(alike, table.frame)
        if own := forms[column.name]:
            return own
        trained = format_of(column)
        # Columns that had another format than this one in training say nothing about it.
        beside = {forms[c.name] for c in alike if format_of(c) in (trained, None) or not trained}
        by_table = beside - {None}
        cell = quote(cells.iloc[ambiguous[0]])
        if column.kind == "date":
            return self._order(column, by_table, cell)
        profile = column.profile
        usual = {
            m for m, values in readings.items() if profile and profile.is_usual(values[ambiguous])
        }
        if len(usual) == 1:
            # A few values may truly be that odd, so by themselves they change no format.
            if usual in ({trained}, by_table) or (len(ambiguous) >= MANY_VALUES and not by_table):
                return usual.pop()
        elif len(by_table) == 1:
            return str(by_table.pop())
        elif column.has_thousands or column.decimal in cell:
            return column.decimal
        raise InputError(
            f"Column {column.name!r} holds {cell}, whose mark could be a decimal or a thousands "
            "separator. Name the decimal mark with --decimal . or --decimal , or send plain "
            "numbers."
        )

    def _order(self, column: Column, by_table: set[str | None], cell: str) -> str:
        """Picks a date order that the column itself does not show."""
        if len(by_table) == 1:
            return str(by_table.pop())
        if column.date_order is None:
            raise InputError(
                f"Column {column.name!r} holds {cell}, which could be day first or month first. "
                "Pass --date-order dmy or --date-order mdy, or write it like 2024-01-31."
            )
        self._assumed[column.name] = (
            f"could be day first or month first, and were read {ORDER_NAMES[column.date_order]}, "
            "as in training. --date-order says otherwise."
        )
        return column.date_order

    def _formats_shown(
        self, columns: Sequence[Column], frame: pd.DataFrame
    ) -> Mapping[str, str | None]:
        """Returns for each column the only format that fits it in the whole table, or None."""
        fitting = {c: set(FORMATS[c.kind]) for c in columns if c.name not in self._shown}
        for chunk in (self.chunks() if self.chunks else [frame]) if fitting else ():
            names = matching_names((column.name for column in fitting), chunk.columns)
            for column, forms in fitting.items():
                if len(forms) > 1 and column.name in names:
                    cells = chunk[names[column.name]]
                    with suppress(InputError):
                        if may_be_read_two_ways(column, cells):
                            forms.intersection_update(self._readings(column, cells))
            if all(len(forms) < 2 for forms in fitting.values()):
                break
        self._shown |= {c.name: s.pop() if len(s) == 1 else None for c, s in fitting.items()}
        return self._shown

    def _in_trained_unit(self, column: Column, cells: pd.Series, values: Floats) -> Floats:
        """Turns fractions into percentages, for a column that was trained on percentages."""
        if column.unit not in ("%", "") or has_text_like(cells, "%"):
            return values
        # A workbook's formats are slow to read, so plain numbers consult them only when in doubt.
        if not column.unit and (self.percent_columns is None or not are_fractions(column, values)):
            return values
        shown_so = self.percent_columns and matching_names([column.name], self.percent_columns())
        if not shown_so and not (column.unit and are_fractions(column, values)):
            return values
        if not shown_so and np.isfinite(values).sum() < MANY_VALUES:
            value = values[np.isfinite(values)][0]
            raise InputError(
                f"Column {column.name!r} was trained on percentages, and {value:g} could be "
                f"{value:g}% or {100 * value:g}%. Write it with its percent sign."
            )
        return np.round(100 * values, 10)


def ambiguous_rows(readings: Readings) -> Ints:
    """Returns the rows whose value depends on the format."""
    first, *others = readings.values()
    return np.flatnonzero((first != others[0]) & ~np.isnan(first) if others else False)


def are_fractions(column: Column, values: Floats) -> bool:
    """Tells whether these values are a hundredth of what the column was trained on."""
    profile = column.profile
    return profile is not None and not profile.is_usual(values) and profile.is_usual(100 * values)


def format_of(column: Column) -> str | None:
    """Returns a column's decimal mark or date order."""
    return column.decimal if column.kind == "number" else column.date_order


def with_format(column: Column, form: str) -> Column:
    """Returns the column with another decimal mark or date order."""
    if column.kind == "number":
        return replace(column, decimal=form)
    return replace(column, date_order=form)


def has_text_like(cells: pd.Series, pattern: str) -> bool:
    """Tells whether any cell is text that matches a regular expression."""
    if cells.dtype.kind in "fiubmM":
        return False
    if (text := arrow_text(cells)) is not None:
        return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
    return any(isinstance(cell, str) and re.search(pattern, cell) for cell in cells.tolist())


def has_zone(cells: pd.Series) -> bool:
    if cells.dtype.kind == "M":
        return getattr(cells.dt, "tz", None) is not None
    some = cells.dropna().iloc[:FEW_CELLS].tolist()
    return any(ZONE.search(cell_text(cell) or "") for cell in some)


def may_be_read_two_ways(column: Column, cells: pd.Series) -> bool:
    return column.unit != DURATION and has_text_like(cells, AMBIGUOUS_PATTERNS[column.kind])


def unit_of(cells: pd.Series) -> str:
    """Returns the currency or percent sign that a spreadsheet added when saving, if it did."""
    texts = [cell.strip() for cell in cells.dropna().iloc[:500].tolist() if isinstance(cell, str)]
    unit = shared_unit([text for text in texts if re.search("[0-9]", text)])
    return unit if unit == "%" or CURRENCY.fullmatch(unit) else ""


def from_percent(column: Column, cells: pd.Series, percent: Floats) -> Floats:
    """Converts percentages for a column trained on plain numbers, where 9.4% was 9.4 or 0.094."""
    profile, readings = column.profile, (percent, np.round(percent / 100, 12))
    usual = [values for values in readings if profile and profile.is_usual(values)]
    if profile and len(usual) == 2 and profile.magnitudes[-1] <= 1:
        return readings[1]
    if len(usual) != 1 and np.nan_to_num(percent).any():
        raise InputError(
            f"Column {column.name!r} holds {quote(cells.dropna().iloc[0])}, but was trained on "
            "plain numbers, which may have been percentages or fractions. Write it as in training."
        )
    return usual[0] if usual else percent


def dates_from_numbers(column: Column, cells: pd.Series) -> Floats | None:
    """Reads epoch times or spreadsheet serial numbers, if just one unit puts them near training."""
    if column.profile is None or not column.profile.quantiles:
        return None
    try:
        numbers = Column(column.name, "number").read(cells)
    except InputError:
        return None
    low, high = column.profile.quantiles[0], column.profile.quantiles[-1]
    readings = [np.rint((numbers * unit + zero * DAY) * 1e6) / 1e6 for unit, zero in DATE_NUMBERS]
    near = [
        seconds
        for seconds in readings
        if low - NEAR_TRAINING_SECONDS < np.nanmedian(seconds) < high + NEAR_TRAINING_SECONDS
    ]
    return near[0] if len(near) == 1 else None


def refuse_retyped_levels(column: Column, cells: pd.Series) -> None:
    """Refuses codes that were turned into numbers and no longer identify one level."""
    if cells.dtype.kind not in "fiu":
        return
    for cell in cells.dropna().unique():
        lost_digits = cells.dtype.kind == "f" and abs(cell) >= LARGEST_EXACT_FLOAT
        if lost_digits or column.is_one_of_several(cell_text(cell) or ""):
            raise InputError(
                f"Column {column.name!r} holds codes, and {quote(cell)} has come as a number, "
                "which could be any of several. Send the column as text, in JSON or in a frame."
            )


def refuse_typos(column: Column, cells: pd.Series, values: Floats) -> None:
    """Refuses a few mistyped cells that would change how all the others are read.

    `values` are the column as read in the format that those cells imply.
    """
    typos = unreadable_rows(column, cells, MAX_TYPOS)
    if len(typos) > MAX_TYPOS:
        return
    others = np.delete(np.arange(len(cells)), typos)
    changed = np.nan_to_num(column.read(cells.iloc[others]) - values[others]) != 0
    if changed.sum() >= ROWS_PER_TYPO * len(typos) > 0:
        option = "--decimal" if column.kind == "number" else "--date-order"
        raise InputError(
            f"Column {column.name!r} holds {quote(cells.iloc[typos[0]])}, which is not in the "
            "training format, though the other cells could be. Correct it, or name their format "
            f"with {option}."
        )


def unreadable_rows(column: Column, cells: pd.Series, most: int) -> list[int]:
    """Finds the cells that cannot be read, by bisection, until there are more than `most`."""
    with suppress(InputError):
        column.read(cells.iloc[:FEW_CELLS])
        column.read(cells)
        return []
    if (half := len(cells) // 2) == 0:
        return [0]
    found = unreadable_rows(column, cells.iloc[:half], most)
    if len(found) > most:
        return found
    later = unreadable_rows(column, cells.iloc[half:], most - len(found))
    return found + [half + row for row in later]


def unambiguous_cells(column: Column, values: Any) -> Any:
    """Writes parsed numbers or dates as cells that have one reading, even when sent alone."""
    if column.kind == "date":
        return pd.to_datetime(np.rint(values * 1e6), unit="us")
    if column.unit == DURATION:
        form = "{:.6f} seconds"
    elif column.unit == "%":
        form = "{:.17e}%"
    elif column.has_thousands or (column.profile and column.profile.decimals == 0):
        form = "{:.17e}"
    else:
        return values
    return np.array([None if np.isnan(value) else form.format(value) for value in values])
