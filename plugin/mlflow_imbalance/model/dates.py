"""Reads dates and times, in the formats that people write, as seconds since 1970 UTC."""

import calendar
import datetime
import math
import re
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .array_types import Floats
from .cells import MISSING_WORDS, CellError, arrow_text, cast_if_plain, cell_text, map_cells

DAY = 86_400
DATE_ORDERS = ("dmy", "mdy")
# The latest year that two digits mean, where nothing says otherwise.
POSIX_LAST_YEAR = 2068
# Hours east of UTC. Where zones share a name, it is the American, British or Indian one.
ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "SAST": 2, "MSK": 3, "IST": 5.5, "HKT": 8, "SGT": 8, "AWST": 8},
    **{"JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"AKST": -9, "AKDT": -8, "HST": -10},
}

# Not `calendar.month_name`, which follows the machine's locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_CLOCK = re.compile(
    r"[ T_:]([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))? ?([AP]M)?"
    r" ?(?:Z|UTC|GMT)?(?:([+-])([01][0-9]):?([0-5][0-9])?)?$",
    re.IGNORECASE,
)
# As Java and the Unix `date` write them: Thu Jun 01 09:30:00 CET 2023.
_YEAR_AFTER_CLOCK = re.compile(r"^(\w{3} \w{3} +\d\d?) (\d\d:[\d:]+(?: [A-Z]+)?) (\d{4})$")
# As Trino and Java write them: 09:30:00 Europe/Berlin, and 09:30+01:00[Europe/Berlin].
_NAMED_ZONE = re.compile(r"(?P<local>.*:.*?)[ \[](?P<zone>[A-Z][a-z]+(?:/[\w+-]+)+)\]?")
_ENDS_IN_OFFSET = re.compile(r":\d\d[.,\d]* ?(?:Z|[+-][\d:]+)$")
# As Oracle writes it: 09.30.00.000000 AM.
_DOTTED_CLOCK = re.compile(r" (\d\d)\.(\d\d)\.(?=\d\d(?:[.,]\d+)?(?: [AP]M|$))")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)|-(\d\d))")
# With a short year, only forms that a version number such as 1.2.10 does not take.
_YEAR_LAST = re.compile(
    r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})|(\d\d?)/(\d\d?)/(\d\d)|(\d\d)[-.](\d\d)[-.](\d\d)"
)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})"
_NAMED_MONTH = [
    re.compile(rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{_MONTH}[-/. ]+{_DAY}[-/., ]+(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{_MONTH}[-/. ]+(?P<year>\d{{4}})"),
]
_EPOCH = datetime.date(1970, 1, 1)
_LONGEST_DATE = 80


def parse_date(text: str, order: str, last_year: int = POSIX_LAST_YEAR) -> float | None:
    """Returns the time that `text` gives, NaN if it means missing, or None if it is neither.

    `order` decides only forms such as 01/02/2024. A time without a zone is taken as UTC.
    """
    if len(text) > _LONGEST_DATE:
        return None
    text = _YEAR_AFTER_CLOCK.sub(r"\1 \3 \2", text) if text[:1].isalpha() else text
    local, _, zone = text.rpartition(" ")
    if zone in ZONES and local and not local.endswith(tuple(ZONES)):
        moment = parse_date(local, order, last_year)
        return None if moment is None else moment - 3600 * ZONES[zone]
    if named := _NAMED_ZONE.fullmatch(text):
        return _in_named_zone(named["local"], named["zone"], order, last_year)
    text = _DOTTED_CLOCK.sub(r" \1:\2:", text)
    clock = _CLOCK.search(text)
    day = _day_start(text[: clock.start()] if clock else text, order, last_year)
    if day is None or clock is None:
        return day
    seconds = _clock_seconds(*clock.groups(""))
    return None if seconds is None else day + seconds


def _in_named_zone(local: str, name: str, order: str, last_year: int) -> float | None:
    moment = parse_date(local, order, last_year)
    if moment is None or math.isnan(moment) or _ENDS_IN_OFFSET.search(local):
        return moment
    try:
        zone = ZoneInfo(name)
    except (KeyError, OSError):
        return None
    wall_clock = datetime.datetime.fromordinal(_EPOCH.toordinal()) + datetime.timedelta(0, moment)
    return wall_clock.replace(tzinfo=zone).timestamp()


def _clock_seconds(
    hour: str, minute: str, second: str, half: str, sign: str, zone_hour: str, zone_minute: str
) -> float | None:
    hours = int(hour)
    if hours > (12 if half else 23):
        return None
    if half:
        hours = hours % 12 + (12 if half.upper() == "PM" else 0)
    seconds = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".") or 0)
    if sign:
        seconds -= int(sign + "1") * (int(zone_hour) * 3600 + int(zone_minute or 0) * 60)
    return seconds


@lru_cache(maxsize=1 << 16)
def _day_start(text: str, order: str, last_year: int) -> float | None:
    text = _WEEKDAY.sub("", text.lower().rstrip(", "))
    if text in MISSING_WORDS or text == "0000-00-00":
        return math.nan
    parts = _year_month_day(text, order, last_year)
    try:
        return parts and (datetime.date(*parts) - _EPOCH).days * 86400.0
    except ValueError:
        return None


def _year_month_day(text: str, order: str, last_year: int) -> tuple[int, int, int] | None:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, *_ = [*filter(None, match.groups()), "1"]
        return int(year), int(month), int(day)
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = filter(None, match.groups())
        day, month = (first, second) if order == "dmy" else (second, first)
        return _full_year(year, last_year), int(month), int(day)
    for pattern in _NAMED_MONTH:
        if (match := pattern.fullmatch(text)) and match["month"] in _MONTHS:
            day = match.groupdict().get("day", "1")
            return _full_year(match["year"], last_year), _MONTHS[match["month"]], int(day)
    return None


def _full_year(year: str, last_year: int) -> int:
    return int(year) if len(year) == 4 else last_year - (last_year - int(year)) % 100


def years_of(seconds: Floats) -> Floats:
    """Returns the calendar year of each time that is not missing."""
    known = seconds[np.isfinite(seconds)]
    return known.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


def read_dates(values: pd.Series, order: str | None, last_year: int = POSIX_LAST_YEAR) -> Floats:
    """Reads a column of dates of any dtype. With no `order`, ambiguous dates are refused."""
    if values.dtype.kind == "M":
        return _typed_seconds(values)
    text = arrow_text(values)
    if text is not None:
        for zone in (None, "UTC"):
            if (moments := cast_if_plain(text, pa.timestamp("us", zone))) is not None:
                return _seconds(moments.to_numpy())
        if (seconds := _days_plus_clocks(text, order, last_year)) is not None:
            return seconds
    return _read_each(values, order, last_year)


def _read_each(values: pd.Series, order: str | None, last_year: int) -> Floats:
    return map_cells(values, lambda cell: _cell_seconds(cell, order, last_year), np.float64)


def _days_plus_clocks(text: pa.ChunkedArray, order: str | None, last_year: int) -> Floats | None:
    """Parses days and times of day separately, since a million timestamps share few of each."""
    parts = pc.extract_regex(text, r"^(?P<day>[^:]*[0-9],?)(?P<clock> [0-9]{1,2}:.*)?$")
    if parts.null_count > text.null_count:
        return None
    days, clocks = (pc.struct_field(parts, name).to_pandas() for name in ("day", "clock"))
    try:
        seconds = _read_each(days, order, last_year)
        seconds += _read_each("1970-01-01" + clocks, None, last_year)
    except CellError:
        return None  # The message should quote the whole cell.
    return np.rint(seconds * 1e6) / 1e6


def _seconds(moments: Any) -> Floats:
    # Always through microseconds, so that one moment gives one float whatever its unit.
    return moments.astype("M8[us]").astype(np.int64) / np.where(np.isnat(moments), np.nan, 1e6)


def _typed_seconds(values: pd.Series) -> Floats:
    if isinstance(values.dtype, pd.ArrowDtype):
        return _seconds(np.asarray(pa.array(values)))
    return _seconds(values.array.to_numpy("M8[us]"))


def _cell_seconds(cell: Any, order: str | None, last_year: int) -> float:
    text = cell_text(cell)
    if text is None:
        return math.nan
    if isinstance(cell, datetime.datetime):
        return (calendar.timegm(cell.utctimetuple()) * 10**6 + cell.microsecond) / 1e6
    readings = [parse_date(text, each, last_year) for each in ([order] if order else DATE_ORDERS)]
    found = [seconds for seconds in readings if seconds is not None]
    if not found:
        expected = {"dmy": "31/01/2024 or ", "mdy": "01/31/2024 or "}.get(order or "", "")
        raise CellError(cell, f"is not a date like {expected}2024-01-31")
    if abs(found[0] - found[-1]) > 0:
        raise CellError(cell, "could be day first or month first, unlike 2024-01-31")
    return round(found[0] * 1e6) / 1e6 if found[0] % 1 > 0 else found[0]
