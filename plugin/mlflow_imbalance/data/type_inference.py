"""Infers each column's kind and format, and leaves out the columns that cannot be features."""

import datetime
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.column_names import named_as_birth, named_as_deadline
from mlflow_imbalance.data.profiling import inlier_range
from mlflow_imbalance.data.uninformative_columns import holds_identifiers, reason_to_ignore
from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.number_formats import AMBIGUOUS, CODE, DECIMAL_HINT, is_number
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.cells import (
    FEW_CELLS,
    MISSING_WORDS,
    CellError,
    cell_text,
    normalize_word,
    quote,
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
from mlflow_imbalance.model.parsing import ambiguous_rows, has_text_like, has_zone
from mlflow_imbalance.settings import ReadOptions

# Beside yes and no, these are a third answer.
_THIRD_ANSWERS = {"none", "unknown", "missing"}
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
    """Returns the feature columns, and the reason for leaving out each of the others.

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
    """Infers a column's format, and its `kind` unless given. An ambiguous format is refused."""
    return _infer(ValueCounts(name, values), options, kind)


def _infer(cells: ValueCounts, options: ReadOptions, kind: Kind | None) -> Column:
    try:
        return _build_column(cells, options, kind or _kind_from_dtype(cells.values))
    except CellError as cell:
        raise InputError(
            f"Column {cells.name!r} holds {cell}. Correct it, or leave the column out with --drop."
        ) from None


def _kind_from_dtype(values: pd.Series) -> Kind | None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    by_dtype: dict[str, Kind] = {"b": "boolean", "M": "date", **dict.fromkeys("fium", "number")}
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("timedelta", "time"):
        return "number"
    return by_dtype.get(values.dtype.kind)


def _build_column(cells: ValueCounts, options: ReadOptions, kind: Kind | None) -> Column:
    if kind == "boolean" or (kind is None and _is_boolean(cells)):
        read_booleans(cells.values)  # Refuses a column that was wrongly declared boolean.
        return Column(cells.name, "boolean")
    if kind in (None, "number") and (column := _number_column(cells, options, kind is not None)):
        return column
    if kind in (None, "date") and (column := _date_column(cells, options, kind is not None)):
        return column
    if kind == "text" or (kind is None and _is_free_text(cells)):
        return Column(cells.name, "text")
    return _category_column(cells)


def _is_boolean(cells: ValueCounts) -> bool:
    words = {text.lower() for text in cells.sample} - (MISSING_WORDS - _THIRD_ANSWERS)
    pairs = [set(pair) for pair in BOOLEAN_PAIRS if pair != ("0", "1")]
    if not any(words and words <= pair for pair in pairs):
        return False
    words = {text.lower() for text in cells.counts} - (MISSING_WORDS - _THIRD_ANSWERS)
    # A lone F or N could as well be female or north.
    return words in pairs or words in ({"true"}, {"false"})


def _is_free_text(cells: ValueCounts) -> bool:
    """Tells whether cells have several words each, and vary too much to be a list of choices."""
    distinct, rows = len(cells.counts), cells.counts.total()
    if distinct < 10:
        return False
    words = sum(len(_WORD.findall(text[:500])) for text in cells.sample) / len(cells.sample)
    if words >= 6:
        return distinct > min(50, rows / 4)
    return words >= 3 and distinct > rows / 4


def _category_column(cells: ValueCounts) -> Column:
    # The commoner of Oslo and OSLO represents both, but codes such as aB3 and Ab3 stay apart.
    commonest: dict[str, str] = {}
    for text, _ in cells.counts.most_common():
        spaced = " ".join(text.split())  # A no-break space is a space.
        commonest.setdefault(
            normalize_word(text) if _PLAIN_WORDS.fullmatch(spaced) else spaced, text
        )
    return Column(cells.name, "category", levels=tuple(sorted(commonest.values())))


def _number_column(cells: ValueCounts, options: ReadOptions, required: bool) -> Column | None:
    """Returns the column as numbers, or None if it holds something else and is not `required`."""
    hint = cells.values.attrs.get(DECIMAL_HINT)
    default = options.decimal or (hint if hint in OTHER_MARK else ".")
    if cells.values.dtype.kind in "fiub" or not cells.sample:
        return Column(cells.name, "number", decimal=default)
    unit = shared_unit(_drop_missing_words(cells.sample))
    if unit not in SECONDS_IN and _mostly(cells, lambda text: parse_duration(text) is not None):
        unit = DURATION
    if not required and (_has_codes(cells) or not _mostly(cells, partial(is_number, unit=unit))):
        return None
    marks: list[str] = [options.decimal] if options.decimal else list(OTHER_MARK)
    parsed = _try_formats(marks, lambda mark: read_numbers(cells.values, mark, unit))
    if not parsed:
        unparsed = _find_unparsed(cells, marks, lambda text, mark: parse_number(text, mark, unit))
        # Measurements with a typo among them must not silently become a category.
        if required or _are_typos(unparsed, cells, unit):
            raise _bad_value_error(cells.name, (unparsed or cells.sample)[0], "numbers", required)
        return None
    cell = _first_ambiguous(cells, parsed)
    if cell and hint not in OTHER_MARK and ("," in cell or hint == AMBIGUOUS):
        raise InputError(
            f"Column {cells.name!r} holds {quote(cell)}, in which the mark could be a decimal "
            "mark or a thousands separator. Name the decimal mark with --decimal . or --decimal ,"
        )
    decimal = default if default in parsed else next(iter(parsed))
    bare_thousands = rf"^[^0-9]*[1-9][0-9]{{0,2}}[{OTHER_MARK[decimal]}][0-9]{{3}}[^0-9]*$"
    has_thousands = has_text_like(cells.values, bare_thousands)
    return Column(cells.name, "number", decimal=decimal, unit=unit, has_thousands=has_thousands)


def _date_column(cells: ValueCounts, options: ReadOptions, required: bool) -> Column | None:
    """Returns the column as dates, or None if it holds something else and is not `required`."""
    if cells.values.dtype.kind == "M":
        last_year = _century_around(years_of(read_dates(cells.values, None)))
        return _make_date_column(cells, options.date_order, last_year)
    if not required and not _mostly(cells, _is_date):
        return None
    orders: list[str] = [options.date_order] if options.date_order else list(DATE_ORDERS)
    parsed = _try_formats(orders, lambda order: read_dates(cells.values, order))
    if not parsed:
        unparsed = _find_unparsed(cells, orders, parse_date)
        # Ranges and codes, such as the season 2011-12, can pass for dates by chance.
        are_few = len(unparsed) <= max(2, len(cells.counts) / 20)
        if required or are_few or all(map(_is_date, unparsed)):
            raise _bad_value_error(cells.name, unparsed[0], "dates", required)
        return None
    if cell := _first_ambiguous(cells, parsed):
        raise InputError(
            f"Column {cells.name!r} holds {quote(cell)}, which could be day first or month "
            "first. Pass --date-order dmy or --date-order mdy."
        )
    order = next(iter(parsed)) if len(parsed) == 1 else None
    first_order, seconds = next(iter(parsed.items()))
    years = years_of(seconds)
    if _has_short_years(cells, first_order):
        last_year = options.last_year or _infer_last_year(cells.name, years % 100)
        years = years_of(read_dates(cells.values, first_order, last_year))
    return _make_date_column(cells, order, options.last_year or _century_around(years))


def _make_date_column(cells: ValueCounts, order: str | None, last_year: int) -> Column:
    first = [cell_text(cell) or "" for cell in cells.values.dropna().iloc[:FEW_CELLS].tolist()]
    is_local = has_zone(cells.values) and not all(map(_IN_UTC.search, first))
    return Column(cells.name, "date", date_order=order, last_year=last_year, has_zone=is_local)


def _has_short_years(cells: ValueCounts, order: str) -> bool:
    texts = _drop_missing_words(cells.sample)
    return any(parse_date(text, order, 1999) != parse_date(text, order, 2099) for text in texts)


def _infer_last_year(name: str, short_years: Floats) -> int:
    """Returns the latest year that a column's two-digit years can mean.

    Dates are taken to lie in the past, unless the column runs on into the next few years and ends
    there.
    """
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
    """Returns the last of the hundred years that two-digit years in new data are mapped to."""
    if not len(years):
        return POSIX_LAST_YEAR
    first, last, _ = inlier_range(years.astype(np.float64))
    return int(min(max((first + last) // 2 + 50, last), datetime.MAXYEAR))


def _drop_missing_words(texts: list[str]) -> list[str]:
    return [text for text in texts if text.lower() not in MISSING_WORDS]


def _mostly(cells: ValueCounts, test: Callable[[str], bool]) -> bool:
    """Tells whether more than half of the sampled values that are not missing pass `test`."""
    texts = _drop_missing_words(cells.sample)
    return 2 * sum(map(test, texts)) > len(texts)


def _is_date(text: str) -> bool:
    if text.isdigit():
        return False  # 20240131 could as well be a code.
    return any(parse_date(text, order) is not None for order in DATE_ORDERS)


def _has_codes(cells: ValueCounts) -> bool:
    if isinstance(cells.values.dtype, pd.StringDtype):
        return bool(cells.values.str.strip(" '").str.contains(CODE).any())
    return any(map(re.compile(CODE).match, cells.counts))


def _try_formats(formats: list[str], read: Callable[[str], Floats]) -> dict[str, Floats]:
    """Returns the parsed column under each format that fits all of it."""
    parsed = {}
    for each in formats:
        with suppress(CellError):
            parsed[each] = read(each)
    return parsed


def _first_ambiguous(cells: ValueCounts, parsed: dict[str, Floats]) -> str | None:
    """Returns the first cell whose value depends on the format, if there is one."""
    rows = ambiguous_rows(parsed)
    return str(cells.values.iloc[rows[0]]) if len(rows) else None


def _find_unparsed(cells: ValueCounts, formats: list[str], parse: Callable[..., Any]) -> list[str]:
    """Returns the values that `parse` fails on, under the format that fits the column best."""
    return min(([x for x in cells.counts if parse(x, each) is None] for each in formats), key=len)


def _are_typos(unparsed: list[str], cells: ValueCounts, unit: str) -> bool:
    """Tells whether the unparsed values are typos among numbers, and not levels of a category."""
    if all(is_number(text, unit) for text in unparsed):
        return True  # All are numbers, but with two different decimal marks.
    if sum(bool(_LETTERED_CODE.fullmatch(text)) for text in unparsed) >= 3:
        return False  # Such as the diagnoses 428, 250.83 and V57.
    numbers = cells.counts.keys() - set(unparsed)
    measured = len(numbers) > _FEW_NUMBERS or any("." in text or "," in text for text in numbers)
    return measured and len(unparsed) <= max(2, len(numbers) / 10)


def _bad_value_error(name: str, value: str, contents: str, required: bool) -> InputError:
    option = "--date-order" if contents == "dates" else "--decimal"
    remedy = "" if required else f", or pass --kinds {shlex.quote(f'{name}=category')}"
    return InputError(
        f"Column {name!r} {'should hold' if required else 'holds'} {contents}, but {quote(value)} "
        "is not one, or has a different format from the rest. Correct that value or leave it "
        f"blank, check {option}{remedy}."
    )
