"""Deciding what each column holds, and which columns are features."""

import re
from collections.abc import Mapping

import pandas as pd

from mlflow_imbalance.data import limits
from mlflow_imbalance.data.census import Census
from mlflow_imbalance.data.ignored import holds_identifiers, reason_to_ignore
from mlflow_imbalance.data.quantities import date_column, number_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.cells import GAP_WORDS, CellError, folded
from mlflow_imbalance.model.columns import Column, Kind
from mlflow_imbalance.model.numbers import BOOLEAN_PAIRS, read_booleans
from mlflow_imbalance.settings import ReadOptions

# Beside yes and no, these are a third answer.
_ANSWERS = {"none", "unknown", "missing"}
# Scripts without spaces average about two characters a word.
_WORD = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\s\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]+"
)
_PLAIN_WORDS = re.compile(r"[^\W\d_]{3,}(?:[- ]+[^\W\d_]+)*\.?")


def infer_features(
    frame: pd.DataFrame, options: ReadOptions, overrides: Mapping[str, Kind], keep_all: bool = False
) -> tuple[list[Column], dict[str, str]]:
    """The feature columns, and the reason for leaving out each of the others.

    Columns named in `overrides`, and with `keep_all` every column, are kept.
    """
    limits.check_width(frame.shape[1])
    features, ignored = [], {}
    for name, values in frame.rename(columns=str).items():
        cells = Census(name, values)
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
    return _infer(Census(name, values), options, kind)


def _infer(cells: Census, options: ReadOptions, kind: Kind | None) -> Column:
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


def _of_kind(cells: Census, options: ReadOptions, kind: Kind | None) -> Column:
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


def _is_boolean(cells: Census) -> bool:
    words = {text.lower() for text in cells.sample} - (GAP_WORDS - _ANSWERS)
    pairs = [set(pair) for pair in BOOLEAN_PAIRS if pair != ("0", "1")]
    if not any(words and words <= pair for pair in pairs):
        return False
    words = {text.lower() for text in cells.counts} - (GAP_WORDS - _ANSWERS)
    # A lone F or N could as well be female or north.
    return words in pairs or words in ({"true"}, {"false"})


def _is_prose(cells: Census) -> bool:
    """Several words a cell, and too varied for a list of choices."""
    distinct, rows = len(cells.counts), cells.counts.total()
    if distinct < 10:
        return False
    words = sum(len(_WORD.findall(text[:500])) for text in cells.sample) / len(cells.sample)
    if words >= 6:
        return distinct > min(50, rows / 4)
    return words >= 3 and distinct > rows / 4


def _category_column(cells: Census) -> Column:
    # Of Oslo and OSLO the commoner stands for both, but codes such as aB3 and Ab3 stay apart.
    commonest: dict[str, str] = {}
    for text, _ in cells.counts.most_common():
        spaced = " ".join(text.split())  # A no-break space is a space.
        commonest.setdefault(folded(text) if _PLAIN_WORDS.fullmatch(spaced) else spaced, text)
    return Column(cells.name, "category", levels=tuple(sorted(commonest.values())))
