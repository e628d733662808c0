"""Describes a feature column: its kind, its format and a summary of its training values."""

import hashlib
import re
from collections import Counter
from dataclasses import field, replace
from decimal import Context, Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .array_types import Floats
from .cells import CellError, cell_text, map_cells, normalize_word
from .dates import POSIX_LAST_YEAR, read_dates
from .errors import InputError
from .numbers import TRUTH, read_booleans, read_numbers
from .serialization import stored

MAGNITUDE_SHARES = (0.01, 0.1, 0.5, 0.9, 0.99)
DIGITS = 4
# Two readings of a cell lie a factor of 100 or more apart, so this much slack tells them apart.
SLACK = 3.0
# The median of this many values lies well inside the training range.
MANY_VALUES = 20

Kind = Literal["number", "boolean", "category", "date", "text"]

DATE_PARTS = ("moment", "hour", "weekday", "day", "month")
# `pandas.read_csv`, which parses CSV requests, turns these words into missing values.
NA_WORDS = ("na", "none")

_NUMERAL = re.compile(r"[+-]?(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99})(?:[eE][0-9]{1,2})?")
_EXACT = Context(prec=200)


@stored("profile")
class Profile:
    """Describes a column in the training rows. It holds rounded summaries, and no row.

    Attributes
    ----------
    missing : The share of missing values.
    quantiles : Of numbers and dates: evenly spaced, from least to greatest, without far outliers.
    magnitudes : Of numbers: the `MAGNITUDE_SHARES` quantiles of the absolute values other than 0.
    decimals : Of numbers: the most decimal places, counted up to 3.
    level_counts : Of a category: the rows of each level, in the order of their codes.
    patterns : Of a category of entities: the forms of its values, such as `a-9` for `C-1042`.
    advances_with_time : Whether later rows must have new values, as with a month or a counter.
    is_cyclic : Of such numbers: whether they also return to the start, as months do.
    outliers : Of numbers: the share of far outliers, such as 999999 for "not known".
    """

    missing: float
    quantiles: tuple[float, ...] = ()
    magnitudes: tuple[float, ...] = ()
    decimals: int = 3
    level_counts: tuple[int, ...] = ()
    patterns: tuple[str, ...] = ()
    advances_with_time: bool = False
    is_cyclic: bool = False
    outliers: float = 0.0

    def rounding(self, numbers: Floats) -> Floats:
        """Returns by how much the quantiles near these numbers may have been rounded."""
        span = (self.quantiles[-1] - self.quantiles[0]) or 1.0
        return 10.0 ** (1 - DIGITS) * np.minimum(np.abs(numbers), span)

    def are_within(self, sizes: Floats) -> Floats:
        """Tells for each absolute value whether it is about as large as some training values."""
        return (sizes >= self.magnitudes[0] / SLACK) & (sizes <= self.magnitudes[-1] * SLACK)

    def is_usual(self, numbers: Floats) -> bool:
        """Tells whether some numbers are, on the whole, about as large as the training values."""
        sizes = magnitudes_of(numbers)
        if not len(sizes) or not self.magnitudes:
            return False
        end = int(len(sizes) >= MANY_VALUES)
        low, high = self.magnitudes[end], self.magnitudes[-1 - end]
        return bool(low / SLACK <= np.median(sizes) <= high * SLACK)


def magnitudes_of(numbers: Floats) -> Floats:
    """Returns the absolute values of the finite numbers other than 0."""
    return np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])


def has_more_decimals(numbers: Floats, places: int) -> Floats:
    return np.abs(numbers - np.round(numbers, places)) > 1e-9


@stored("column")
class Column:
    """Holds a column's name and kind, and the format that it had in the training table.

    Attributes
    ----------
    decimal, unit
        Of numbers: the decimal mark, and a sign or word written beside them, such as `$`.
    has_thousands
        Of numbers: whether some cell, such as `1,234`, had a thousands mark and no decimals.
    date_order
        Of dates such as 01/02/2024: "dmy" or "mdy". With None, ambiguous ones are refused.
    last_year
        Of dates: the latest year that two digits can mean.
    has_zone
        Of dates: whether they came with a time zone other than UTC.
    date_parts
        Of dates: which of `DATE_PARTS` are features.
    levels
        Of a category: the levels seen in training. A cell that differs from just one of them only
        in letter case, as 7 differs from 007, or as true differs from yes, is read as that one.
    salt
        If set, `levels` are hashes made with it, and cells are read as their hashes.
    na_is_missing
        Of a category or text: whether `NA_WORDS` are read as a missing value is.
    missing_level
        Of a category: the level, such as `NA`, that a missing value is read as.
    profile
        What the training values were like.
    """

    name: str
    kind: Kind
    decimal: str = "."
    unit: str = ""
    date_order: str | None = None
    levels: tuple[str, ...] = field(default=(), repr=False)
    missing_level: str | None = None
    has_thousands: bool = False
    last_year: int = POSIX_LAST_YEAR
    has_zone: bool = False
    date_parts: tuple[str, ...] = DATE_PARTS
    salt: str | None = None
    na_is_missing: bool = False
    profile: Profile | None = field(default=None, repr=False)

    def read(self, values: pd.Series) -> NDArray[Any]:
        """Parses cells in the column's format, whatever dtype they arrive in.

        Numbers, booleans and dates (seconds since 1970 UTC) become float64, with NaN where missing.
        Categories and text become `str` objects, with None where missing.
        """
        try:
            if self.kind == "number":
                return read_numbers(values, self.decimal, self.unit)
            if self.kind == "boolean":
                return read_booleans(values)
            if self.kind == "date":
                return read_dates(values, self.date_order, self.last_year)
            return map_cells(values, self._level, object)
        except CellError as cell:
            raise InputError(
                f"Column {self.name!r} holds {cell}. Correct that value or leave it blank."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the lookup tables out of a pickle, since they are made again when needed."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def with_hashed_levels(self) -> "Column":
        """Returns the same column with its levels replaced by salted hashes."""
        # The salt follows from the levels, so that the same table gives the same model.
        salt = hashlib.blake2b(repr(self.levels).encode(), digest_size=16).hexdigest()
        keys = (
            _match_key(level) if _match_key(level) in self._level_by_match else f"={level}"
            for level in self.levels
        )
        levels = tuple(sorted(_hashed(key, salt) for key in keys))
        return replace(self, levels=levels, salt=salt, missing_level=None)

    @cached_property
    def na_levels(self) -> list[str]:
        """Lists the levels that pandas would read as missing values, though they are not."""
        if self.kind != "category" or self.na_is_missing or self.missing_level:
            return []
        return [word for word in ("None", "NA") if self._level(word) in self._known]

    def is_one_of_several(self, text: str) -> bool:
        """Tells whether several levels, such as 7 and 007, become this text once retyped."""
        if self.salt is not None:
            return _hashed(f"={text}", self.salt) in self._known
        return self._match_counts[_match_key(text)] > 1

    def _level(self, cell: Any) -> str | None:
        text = cell_text(cell)
        if text is None or (
            self.na_is_missing and len(text) < 6 and normalize_word(text) in NA_WORDS
        ):
            return self.missing_level
        if self.salt is not None:
            exact = _hashed(f"={text}", self.salt)
            return exact if exact in self._known else _hashed(_match_key(text), self.salt)
        if not self.levels or text in self._known:
            return text
        return self._level_by_match.get(_match_key(text)) or self._by_truth.get(text.lower(), text)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.levels)

    @cached_property
    def _match_counts(self) -> Counter[str]:
        return Counter(map(_match_key, self.levels))

    @cached_property
    def _level_by_match(self) -> dict[str, str]:
        keyed = ((_match_key(level), level) for level in self.levels)
        return {key: level for key, level in keyed if self._match_counts[key] == 1}

    @cached_property
    def _by_truth(self) -> dict[str, str]:
        """Maps every word for true or false to a level, if there is exactly one for each."""
        answers = [level for level in self.levels if level.lower() in TRUTH]
        by_truth = {TRUTH[level.lower()]: level for level in answers}
        if not len(answers) == len(by_truth) == 2:
            return {}
        return {word: by_truth[truth] for word, truth in TRUTH.items()}


def _match_key(text: str) -> str:
    """Returns a key that stays the same when a spreadsheet or a CSV parser retypes a cell."""
    if _NUMERAL.fullmatch(text):
        return f"#{Decimal(text).normalize(_EXACT)}"
    return f"~{normalize_word(text)}"


def _hashed(key: str, salt: str) -> str:
    text = key.encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=8, salt=bytes.fromhex(salt)).hexdigest()
