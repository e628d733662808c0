"""Deciding what each column holds, and which columns are features."""

import datetime
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from mlflow_imbalance.data.column_names import named_as_birth, named_as_deadline
from mlflow_imbalance.data.profiling import usual_range
from mlflow_imbalance.data.uninformative_columns import holds_identifiers, reason_to_ignore
from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.number_formats import CODE, DECIMAL_HINT, UNSETTLED, is_number
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.cells import (
    FEW_CELLS,
    MISSING_WORDS,
    CellError,
    cell_text,
    folded,
    shown,
)
from mlflow_imbalance.model.columns import Column, Kind
from mlflow_imbalance.model.dates import (
    DATE_ORDERS,
    POSIX_LAST_YEAR,
    parse_date,
    read_dates,
    years_of,
)
from mlflow_imbalance.model.numbers import (
    BOOLEAN_PAIRS,
    DURATION,
    OTHER_MARK,
    SECONDS_IN,
    parse_duration,
    parse_number,
    read_booleans,
    read_numbers,
    shared_unit,
)
from mlflow_imbalance.model.parsing import has_text_like, has_zone
from mlflow_imbalance.settings import ReadOptions

# Beside yes and no, these are a third answer.
_ANSWERS = {"none", "unknown", "missing"}
# Scripts without spaces average about two characters a word.
_WORD = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\s\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]+"
)
_PLAIN_WORDS = re.compile(r"[^\W\d_]{3,}(?:[- ]+[^\W\d_]+)*\.?")

_IN_UTC = re.compile(r"(?:Z|UTC|GMT|[+]00:?0*)(?: [0-9]{4})?$")
_LETTERED_CODE = re.compile(r"(?=.*[0-9])(?=.*[A-Z])[A-Z0-9][A-Z0-9./-]*")
# With no more distinct numbers than this, 1, 2, 3 and "more" are the levels of a category.
_FEW_NUMBERS = 20
# Two-digit years, counted on from this year: the next decade, the two after it, and 30 to 50 ago.
_YEARS_AHEAD = ((0, 10), (10, 30), (50, 70))


def infer_features(
    frame: pd.DataFrame, options: ReadOptions, overrides: Mapping[str, Kind], keep_all: bool = False
) -> tuple[list[Column], dict[str, str]]:
    """The feature columns, and the reason for leaving out each of the others.

    Columns named in `overrides`, and with `keep_all` every column, are kept.
    """
    size_limits.check_width(frame.shape[1])
    features, ignored = [], {}
    for name, values in frame.rename(columns=str).items():
        cells = ValueCounts(name, values)
        column = _infer(cells, options, overrides.get(name))
        reason = None
        if not keep_all and name not in overrides:
            reason = reason_to_ignore(column, cells)
            if reason is None and holds_identifiers(column, cells):
                column = _category_column(cells)
                reason = reason_to_ignore(column, cells)
        if reason:
            ignored[name] = reason
        else:
            features.append(column)
    return features, ignored


def infer_column(
    name: str, values: pd.Series, options: ReadOptions, kind: Kind | None = None
) -> Column:
    """The column's kind, unless it is given, and its spelling. Ambiguous spellings are refused."""
    return _infer(ValueCounts(name, values), options, kind)


def _infer(cells: ValueCounts, options: ReadOptions, kind: Kind | None) -> Column:
    try:
        return _of_kind(cells, options, kind or _declared_kind(cells.values))
    except CellError as cell:
        raise InputError(
            f"Column {cells.name!r} holds {cell}. Correct it, or leave the column out with --drop."
        ) from None


def _declared_kind(values: pd.Series) -> Kind | None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    by_dtype: dict[str, Kind] = {"b": "boolean", "M": "date", **dict.fromkeys("fium", "number")}
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("timedelta", "time"):
        return "number"
    return by_dtype.get(values.dtype.kind)


def _of_kind(cells: ValueCounts, options: ReadOptions, kind: Kind | None) -> Column:
    if kind == "boolean" or (kind is None and _is_boolean(cells)):
        read_booleans(cells.values)  # Refuses a column that was wrongly declared boolean.
        return Column(cells.name, "boolean")
    if kind in (None, "number") and (column := number_column(cells, options, kind is not None)):
        return column
    if kind in (None, "date") and (column := date_column(cells, options, kind is not None)):
        return column
    if kind == "text" or (kind is None and _is_prose(cells)):
        return Column(cells.name, "text")
    return _category_column(cells)


def _is_boolean(cells: ValueCounts) -> bool:
    words = {text.lower() for text in cells.sample} - (MISSING_WORDS - _ANSWERS)
    pairs = [set(pair) for pair in BOOLEAN_PAIRS if pair != ("0", "1")]
    if not any(words and words <= pair for pair in pairs):
        return False
    words = {text.lower() for text in cells.counts} - (MISSING_WORDS - _ANSWERS)
    # A lone F or N could as well be female or north.
    return words in pairs or words in ({"true"}, {"false"})


def _is_prose(cells: ValueCounts) -> bool:
    """Several words a cell, and too varied for a list of choices."""
    distinct, rows = len(cells.counts), cells.counts.total()
    if distinct < 10:
        return False
    words = sum(len(_WORD.findall(text[:500])) for text in cells.sample) / len(cells.sample)
    if words >= 6:
        return distinct > min(50, rows / 4)
    return words >= 3 and distinct > rows / 4


def _category_column(cells: ValueCounts) -> Column:
    # Of Oslo and OSLO the commoner stands for both, but codes such as aB3 and Ab3 stay apart.
    commonest: dict[str, str] = {}
    for text, _ in cells.counts.most_common():
        spaced = " ".join(text.split())  # A no-break space is a space.
        commonest.setdefault(folded(text) if _PLAIN_WORDS.fullmatch(spaced) else spaced, text)
    return Column(cells.name, "category", levels=tuple(sorted(commonest.values())))


def number_column(cells: ValueCounts, options: ReadOptions, required: bool) -> Column | None:
    """The column as numbers, or None if it holds something else and is not `required` to."""
    hint = cells.values.attrs.get(DECIMAL_HINT)
    usual = options.decimal or (hint if hint in OTHER_MARK else ".")
    if cells.values.dtype.kind in "fiub" or not cells.sample:
        return Column(cells.name, "number", decimal=usual)
    unit = shared_unit(_without_gap_words(cells.sample))
    if unit not in SECONDS_IN and _mostly(cells, lambda text: parse_duration(text) is not None):
        unit = DURATION
    if not required and (_has_codes(cells) or not _mostly(cells, partial(is_number, unit=unit))):
        return None
    marks: list[str] = [options.decimal] if options.decimal else list(OTHER_MARK)
    readings = _readings(marks, lambda mark: read_numbers(cells.values, mark, unit))
    if not readings:
        _refuse_stray_numbers(cells, marks, unit, required)
        return None
    cell = _read_two_ways(cells, readings)
    if cell and hint not in OTHER_MARK and ("," in cell or hint == UNSETTLED):
        raise InputError(
            f"Column {cells.name!r} holds {shown(cell)}, whose mark could set off decimals or "
            "thousands. Name the decimal mark with --decimal . or --decimal ,"
        )
    decimal = usual if usual in readings else next(iter(readings))
    bare_thousands = rf"^[^0-9]*[1-9][0-9]{{0,2}}[{OTHER_MARK[decimal]}][0-9]{{3}}[^0-9]*$"
    has_thousands = has_text_like(cells.values, bare_thousands)
    return Column(cells.name, "number", decimal=decimal, unit=unit, has_thousands=has_thousands)


def date_column(cells: ValueCounts, options: ReadOptions, required: bool) -> Column | None:
    """The column as dates, or None if it holds something else and is not `required` to."""
    if cells.values.dtype.kind == "M":
        last_year = _century_around(years_of(read_dates(cells.values, None)))
        return Column(
            cells.name,
            "date",
            date_order=options.date_order,
            last_year=last_year,
            has_zone=_is_local(cells),
        )
    if not required and not _mostly(cells, _is_date):
        return None
    orders: list[str] = [options.date_order] if options.date_order else list(DATE_ORDERS)
    readings = _readings(orders, lambda order: read_dates(cells.values, order))
    if not readings:
        strays = min((_strays(cells, parse_date, order) for order in orders), key=len)
        # Ranges and codes, such as the season 2011-12, can pass for dates by chance.
        if required or len(strays) <= max(2, len(cells.counts) / 20) or all(map(_is_date, strays)):
            raise _stray_error(cells, strays[0], "dates", "--date-order", required)
        return None
    if cell := _read_two_ways(cells, readings):
        raise InputError(
            f"Column {cells.name!r} holds {shown(cell)}, which could be day first or month "
            "first. Pass --date-order dmy or --date-order mdy."
        )
    order = next(iter(readings)) if len(readings) == 1 else None
    reading, seconds = next(iter(readings.items()))
    years = years_of(seconds)
    if _has_short_years(cells, reading):
        last_year = options.last_year or _last_year(cells.name, years % 100)
        years = years_of(read_dates(cells.values, reading, last_year))
    last_year = options.last_year or _century_around(years)
    return Column(
        cells.name, "date", date_order=order, last_year=last_year, has_zone=_is_local(cells)
    )


def _is_local(cells: ValueCounts) -> bool:
    some = [cell_text(cell) or "" for cell in cells.values.dropna().iloc[:FEW_CELLS].tolist()]
    return has_zone(cells.values) and not all(map(_IN_UTC.search, some))


def _has_short_years(cells: ValueCounts, order: str) -> bool:
    texts = _without_gap_words(cells.sample)
    return any(parse_date(text, order, 1999) != parse_date(text, order, 2099) for text in texts)


def _last_year(name: str, short_years: Floats) -> int:
    """Dates lie in the past, unless the column runs on into the next few years and ends there."""
    now = datetime.date.today().year
    ahead = (short_years - now) % 100
    soon, later, long_ago = (((ahead > a) & (ahead <= b)).any() for a, b in _YEARS_AHEAD)
    if named_as_deadline(name):
        return now + 60
    if named_as_birth(name) or not soon or (later and long_ago):
        return now
    if not later:
        return now + _YEARS_AHEAD[0][1]
    year = now + int(ahead[(ahead > 0) & (ahead <= 50)].max())
    raise InputError(
        f"Column {name!r} has two-digit years, and {year % 100:02d} could be {year - 100} or "
        f"{year}. Name the latest year that they can mean: --last-year {now} or --last-year {year}."
    )


def _century_around(years: Floats) -> int:
    """The last of the hundred years that a later table's two-digit years are taken from."""
    if not len(years):
        return POSIX_LAST_YEAR
    first, last, _ = usual_range(years.astype(np.float64))
    return int(min(max((first + last) // 2 + 50, last), datetime.MAXYEAR))


def _without_gap_words(texts: list[str]) -> list[str]:
    return [text for text in texts if text.lower() not in MISSING_WORDS]


def _mostly(cells: ValueCounts, test: Callable[[str], bool]) -> bool:
    texts = _without_gap_words(cells.sample)
    return 2 * sum(map(test, texts)) > len(texts)


def _is_date(text: str) -> bool:
    if text.isdigit():
        return False  # Among codes, 20240131 is one more code.
    return any(parse_date(text, order) is not None for order in DATE_ORDERS)


def _has_codes(cells: ValueCounts) -> bool:
    if isinstance(cells.values.dtype, pd.StringDtype):
        return bool(cells.values.str.strip(" '").str.contains(CODE).any())
    return any(map(re.compile(CODE).match, cells.counts))


def _readings(spellings: list[str], read: Callable[[str], Floats]) -> dict[str, Floats]:
    """The column under each spelling that fits all of it."""
    readings = {}
    for spelling in spellings:
        with suppress(CellError):
            readings[spelling] = read(spelling)
    return readings


def _read_two_ways(cells: ValueCounts, readings: dict[str, Floats]) -> str | None:
    """The first cell whose value depends on the spelling."""
    if len(readings) < 2:
        return None
    one, other = readings.values()
    rows = np.flatnonzero((one != other) & ~np.isnan(one))
    return str(cells.values.iloc[rows[0]]) if len(rows) else None


def _strays(cells: ValueCounts, parse: Callable[..., float | None], *spelling: str) -> list[str]:
    return [text for text in cells.counts if parse(text, *spelling) is None]


def _refuse_stray_numbers(cells: ValueCounts, marks: list[str], unit: str, required: bool) -> None:
    """Measurements with a slip among them must not quietly become a category."""
    strays = min((_strays(cells, parse_number, mark, unit) for mark in marks), key=len)
    if required or _are_slips(strays, cells, unit):
        raise _stray_error(cells, (strays or cells.sample)[0], "numbers", "--decimal", required)


def _are_slips(strays: list[str], cells: ValueCounts, unit: str) -> bool:
    if all(is_number(text, unit) for text in strays):
        return True  # Numbers all, but with two decimal marks.
    if sum(bool(_LETTERED_CODE.fullmatch(text)) for text in strays) >= 3:
        return False  # Such as the diagnoses 428, 250.83 and V57.
    numbers = cells.counts.keys() - set(strays)
    measured = len(numbers) > _FEW_NUMBERS or any("." in text or "," in text for text in numbers)
    return measured and len(strays) <= max(2, len(numbers) / 10)


def _stray_error(
    cells: ValueCounts, stray: str, kind: str, option: str, required: bool
) -> InputError:
    problem = f"Column {cells.name!r} {'should hold' if required else 'holds'} {kind}"
    remedy = "" if required else f", or pass --kinds {shlex.quote(f'{cells.name}=category')}"
    return InputError(
        f"{problem}, but {shown(stray)} is not one, or is spelled unlike the rest. Correct that "
        f"value or leave it blank, check {option}{remedy}."
    )
