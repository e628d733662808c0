"""Reads numbers, durations and booleans, in the formats that people write."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .array_types import Floats
from .cells import MISSING_WORDS, CellError, arrow_text, cast_if_plain, cell_text, map_cells

DURATION = "duration"
"""The unit of a column of durations."""

SECONDS_IN = {
    DURATION: 1,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["week", "weeks"], 604_800),
}

_AMOUNT = r"[0-9]+(?:\.[0-9]+)?"
_COUNTED = re.compile(rf"(-?{_AMOUNT}) ([a-z]+)")
_CLOCK = re.compile(
    r"(?:(-?[0-9]+) days?,? )?([+-]?)([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?"
)
_ISO = re.compile(
    rf"(-?)P(?=.)(?:(-?{_AMOUNT})D)?(?:T(?:({_AMOUNT})H)?(?:({_AMOUNT})M)?(?:({_AMOUNT})S)?)?"
)

OTHER_MARK = {".": ",", ",": "."}
BOOLEAN_PAIRS = (("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"))

TRUTH = {word: float(truth) for pair in BOOLEAN_PAIRS for truth, word in enumerate(pair)}
_LONGEST_DECORATED = 64
_TYPED_NUMBERS = (float, int, np.floating, np.integer, np.bool_, Decimal)
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{other} '") for mark, other in OTHER_MARK.items()}
_UNIT = re.compile(
    r"[-+(]?([A-Z]{0,2}[$€£¥₹₩₽])\s*[-+(]?[\d.,' ]+\)?"
    r"|[-+(]?[\d.,'\s]*\d(?:\s*([%‰$€£¥₹₩₽]|°[CF]?)|\s+([^\W\d][^\s\d()\\]{0,9}))\)?"
)
_INFINITY = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "’": "'", "∞": "inf"})


def parse_duration(text: str) -> float | None:
    """Returns the seconds that `text` gives, or None if it is not a duration.

    >>> [parse_duration(text) for text in ("1 days 00:00:30", "0:02:00", "P1DT1H", "2 hours", "7")]
    [86430.0, 120.0, 90000.0, 7200.0, None]
    """
    text = " ".join(text.split())
    if found := _CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds = found.groups("0")
        clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        return 86_400 * int(days) + (-clock if sign == "-" else clock)
    if found := _ISO.fullmatch(text):
        sign, *parts = found.groups("0")
        total = sum(float(n) * size for n, size in zip(parts, (86_400, 3600, 60, 1), strict=True))
        return -total if sign else total
    if (found := _COUNTED.fullmatch(text)) and found[2] in SECONDS_IN:
        return float(found[1]) * SECONDS_IN[found[2]]
    return None


def _number_pattern(decimal: str) -> str:
    """Returns a regular expression for numbers, in syntax that both `re` and Arrow understand."""
    thousands = f"[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[decimal]} '][0-9]{{3}})+"
    lakhs = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    whole = f"[0-9]+|{thousands}" + (f"|{lakhs}" if decimal == "." else "")
    return f"[+-]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"


_NUMBER = {mark: re.compile(_number_pattern(mark)) for mark in OTHER_MARK}


def parse_number(text: str, decimal: str = ".", unit: str = "") -> float | None:
    """Returns the number that `text` gives, NaN if it means missing, or None if it is neither.

    >>> parse_number("1.234,5", ","), parse_number("($12.50)", unit="$"), parse_number("1,5")
    (1234.5, -12.5, None)
    """
    if unit == DURATION:
        return math.nan if text.lower() in MISSING_WORDS else parse_duration(text)
    if not _NUMBER[decimal].fullmatch(text):
        if text.lower() in MISSING_WORDS:
            return math.nan
        if len(text) > _LONGEST_DECORATED:
            return None
        bare = _undecorated(text, unit)
        if not (_NUMBER[decimal].fullmatch(bare) or _INFINITY.fullmatch(bare)):
            seconds = parse_duration(text) if unit in SECONDS_IN else None
            return seconds and seconds / SECONDS_IN[unit]
        text = bare
    return float(text.translate(_TO_PLAIN[decimal]))


def shared_unit(texts: Sequence[str]) -> str:
    """Returns the currency sign or unit that most of the cells carry, or an empty string."""
    matches = (_UNIT.fullmatch(text) for text in texts if len(text) < 64)
    units = Counter("".join(match.groups("")) for match in matches if match)
    return next((unit for unit, uses in units.items() if 2 * uses > len(texts)), "")


def _undecorated(text: str, unit: str) -> str:
    """Removes the unit, converts to ASCII digits, and moves an accountant's minus to the front."""
    if unit:
        text = re.sub(
            rf"^([-+(]?)\s*{re.escape(unit)}\s*|\s*{re.escape(unit)}(\)?)$", r"\1\2", text
        )
    if not text.isascii() and not any(c.isdigit() and not c.isdecimal() for c in text):
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)  # But 10² is not 102.
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1].strip()
    return "-" + text[:-1] if text.endswith("-") else text


def read_numbers(values: pd.Series, decimal: str, unit: str) -> Floats:
    """Reads every cell with this decimal mark and unit."""
    if values.dtype.kind in "fiub" and unit != DURATION:
        return _typed_numbers(values)

    def read(cell: Any) -> float:
        return _cell_number(cell, decimal, unit)

    text = None if unit == DURATION else arrow_text(values)
    if text is None:
        return map_cells(values, read, np.float64)
    numbers = _regular_numbers(text, decimal, unit)
    rest = np.flatnonzero(np.isnan(numbers))
    numbers[rest] = map_cells(values.iloc[rest], read, np.float64)
    return numbers


def _typed_numbers(values: pd.Series) -> Floats:
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy().astype(np.float64, copy=False)
    return values.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)


def _regular_numbers(text: pa.ChunkedArray, decimal: str, unit: str) -> Floats:
    """Parses the regular cells at once, and gives NaN for those that need a closer look."""
    if decimal == "." and (plain := cast_if_plain(text, pa.float64())) is not None:
        return plain.to_numpy().copy()
    text = pc.utf8_trim_whitespace(text)
    if unit:
        text = pc.replace_substring_regex(text, rf"^\Q{unit}\E *| *\Q{unit}\E$", "")
    text = pc.if_else(pc.match_substring_regex(text, f"^{_number_pattern(decimal)}$"), text, None)
    for grouping in (OTHER_MARK[decimal], " ", "'"):
        text = pc.replace_substring(text, grouping, "")
    return pc.replace_substring(text, decimal, ".").cast(pa.float64()).to_numpy().copy()


def _cell_number(cell: Any, decimal: str, unit: str) -> float:
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(cell).total_seconds()) / SECONDS_IN.get(unit, 1)
    if isinstance(cell, _TYPED_NUMBERS) and unit != DURATION:
        return float(cell)
    text = cell_text(cell)
    if text is None:
        return math.nan
    if decimal == "," and isinstance(cell, str) and "." in cell and "." not in text:
        text = cell.strip().strip("'")  # Here 1.000 is a thousand, and not a way to write 1.
    number = parse_number(text, decimal, unit)
    if number is None and unit == DURATION:
        raise CellError(cell, "is not a duration with its unit, like 4 days 02:14:35 or P4DT2H")
    if number is None:
        raise CellError(cell, "is not a number")
    return number


def read_booleans(values: pd.Series) -> Floats:
    """Reads a column of any dtype as 1, 0 or NaN."""
    if values.dtype.kind == "b":
        return _typed_numbers(values)
    return map_cells(values, _cell_truth, np.float64)


def _cell_truth(cell: Any) -> float:
    word = (cell_text(cell) or "").lower()
    if word in MISSING_WORDS:
        return math.nan
    if word not in TRUTH:
        raise CellError(cell, "is not true or false, yes or no, 1 or 0")
    return TRUTH[word]
