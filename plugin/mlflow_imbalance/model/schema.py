"""Describes the columns that a model was trained on, and turns a table into `Inputs`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .array_types import Floats, Ints
from .columns import DATE_PARTS, Column
from .dates import DAY
from .errors import InputError
from .parsing import Parser, ScoringParser
from .serialization import stored

TOKEN_SLOTS = 2**18
# Numbers, single letters and marks such as "£" or "!" tell as much as words do.
TOKEN_PATTERN = r"(?u)\w+|[^\w\s]"

Layout = Literal["frame", "array", "vector", "sparse"]


@dataclass(frozen=True)
class Inputs:
    """Holds the feature columns of some rows, parsed but not yet preprocessed.

    Attributes
    ----------
    numbers : Number columns, then the parts of dates. NaN is a missing value.
    codes : Index of each category among its column's levels; -1 is an unseen level.
    sparse : CSR matrix of token counts, or the user's own sparse features.
    raw : The rows as a user's own pipeline expects them, when the study has one.
    """

    numbers: Floats
    codes: NDArray[np.int32]
    sparse: Any = None
    raw: Any = None

    def __len__(self) -> int:
        return len(self.numbers)

    def copy(self) -> "Inputs":
        """Returns a copy that code from outside the package may safely change."""
        return self.take(np.arange(len(self)))

    def take(self, rows: Ints | slice) -> "Inputs":
        return Inputs(
            self.numbers[rows],
            self.codes[rows],
            None if self.sparse is None else self.sparse[rows],
            None if self.raw is None else getattr(self.raw, "iloc", self.raw)[rows],
        )


@stored("schema")
class Schema:
    """Holds what training decided about the columns.

    Attributes
    ----------
    levels : For each category and boolean column, the code of every level seen in training.
    layout : How the training table was given: named columns, an array, one bare vector of
        texts, or a sparse matrix.
    keeps_raw : Whether a user's own pipeline needs the rows unencoded.
    categorical_dtypes : Columns that such a pipeline first saw with pandas' category dtype.
    numeric_categories : Those of them whose categories were numbers.
    """

    columns: tuple[Column, ...]
    levels: Mapping[str, Mapping[Any, int]] = field(default_factory=dict)
    layout: Layout = "frame"
    sparse_width: int = 0
    keeps_raw: bool = False
    categorical_dtypes: tuple[str, ...] = ()
    numeric_categories: tuple[str, ...] = ()

    def names(self, *kinds: str) -> list[str]:
        """Lists the columns of these kinds, or all of them."""
        return [column.name for column in self.columns if not kinds or column.kind in kinds]

    def read(self, table: Any, parser: Parser | None = None) -> Inputs:
        """Parses a table. Without a `parser`, its format is worked out from the table itself."""
        if self.layout == "sparse":
            return self._read_sparse(table)
        frame = self.as_frame(table)
        return self.assemble((parser or ScoringParser()).parse(self.columns, frame), len(frame))

    def as_frame(self, table: Any) -> pd.DataFrame:
        """Returns a table as a frame, naming its columns by position if training did."""
        frame = as_frame(table)
        if self.layout == "frame" or set(self.names()) <= set(frame.columns):
            return frame
        if isinstance(table, pd.DataFrame) and set(table.columns) == set(range(frame.shape[1])):
            frame = table.sort_index(axis=1)  # Numbered columns keep their numbers in any order.
        return frame.set_axis(numbered_names(frame.shape[1]), axis=1)

    def assemble(self, values: Mapping[str, Any], rows: int) -> Inputs:
        """Builds inputs from columns that `Column.read` has parsed."""
        numbers = [values[name] for name in self.names("number")]
        for column in self.columns:
            if column.kind == "date":
                parts = date_parts(values[column.name])
                numbers += [parts[part] for part in column.date_parts]
        codes = [encode_levels(values[name], levels) for name, levels in self.levels.items()]
        counts = [count_tokens(values[name]) for name in self.names("text")]
        return Inputs(
            side_by_side(numbers, rows, np.float64),
            side_by_side(codes, rows, np.int32),
            sparse.hstack(counts, format="csr") if counts else None,
            self._raw(values) if self.keeps_raw else None,
        )

    def _raw(self, values: Mapping[str, Any]) -> Any:
        frame = pd.DataFrame({name: values[name] for name in self.names()})
        for name in self.names("date"):
            frame[name] = pd.to_datetime(frame[name], unit="s")
        for name in self.names("category"):
            frame[name] = frame[name].astype("str")
        for name in self.numeric_categories:
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
        for name in self.categorical_dtypes:
            frame[name] = frame[name].astype("category")
        for name in self.names("text"):
            frame[name] = frame[name].fillna("").astype("str")
        return frame.iloc[:, 0] if self.layout == "vector" else frame

    def _read_sparse(self, table: Any) -> Inputs:
        matrix = sparse.csr_matrix(table, dtype=np.float64)
        rows, width = matrix.shape
        if width != self.sparse_width:
            raise InputError(f"X has {width} features, but the model expects {self.sparse_width}.")
        if not np.isfinite(matrix.data).all():
            raise InputError("A sparse matrix cannot hold NaN or inf. Fill them, or pass a frame.")
        nothing = np.empty((rows, 0))
        return Inputs(nothing, nothing.astype(np.int32), matrix, matrix if self.keeps_raw else None)


def numbered_names(count: int) -> list[str]:
    return [f"column_{position + 1}" for position in range(count)]


def as_frame(table: Any) -> pd.DataFrame:
    """Converts any frame, records, an array or a vector to a pandas frame with text names."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].tolist()[0]
        raise InputError(f"The data has two columns named {repeated!r}. Rename one.")
    if isinstance(frame.columns, pd.RangeIndex):
        return frame.sort_index(axis=1).set_axis(numbered_names(frame.shape[1]), axis=1)
    if frame.columns.inferred_type == "string":
        return frame
    return frame.set_axis([flat_name(name) for name in frame.columns], axis=1)


def flat_name(name: Any) -> str:
    """Joins a name of several levels, so that ("amount", "mean") becomes amount_mean."""
    parts = name if isinstance(name, tuple) else (name,)
    return "_".join(str(part) for part in parts if part != "")


def side_by_side(columns: Sequence[Any], rows: int, dtype: type) -> Any:
    return np.array(columns, dtype=dtype).reshape(len(columns), rows).T


def as_levels(values: Any) -> Any:
    """Replaces NaN with None in parsed booleans, since NaN cannot be looked up in a mapping."""
    return values if values.dtype == object else np.where(np.isnan(values), None, values)


def encode_levels(values: Any, levels: Mapping[Any, int]) -> Any:
    """Returns each value's code, or -1 for a level that training did not have."""
    return np.fromiter(map(levels.get, as_levels(values), repeat(-1)), np.int32, len(values))


def date_parts(seconds: Floats) -> dict[str, Floats]:
    """Returns each time itself, and its hour, weekday, day of the month and month."""
    known = np.isfinite(seconds)
    days = (np.where(known, seconds, 0) // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    parts = [
        seconds % DAY / 3600,
        (days.astype(np.int64) + 3) % 7,
        (days - months).astype(np.int64),
        months.astype(np.int64) % 12,
    ]
    parts = [seconds, *(np.where(known, part, np.nan) for part in parts)]
    return dict(zip(DATE_PARTS, parts, strict=True))


def count_tokens(texts: Any) -> Any:
    """Counts hashed words and word pairs. Hashing is not fitted, so it stores no words."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        n_features=TOKEN_SLOTS,
        token_pattern=TOKEN_PATTERN,
        ngram_range=(1, 2),
        alternate_sign=False,
        norm=None,
    )
    if len(texts) == 0:
        return sparse.csr_matrix((0, TOKEN_SLOTS))
    return hasher.transform([text or "" for text in texts])
