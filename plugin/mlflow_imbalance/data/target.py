"""The target column: its classes, and which of them is the positive one."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.census import Census
from mlflow_imbalance.data.limits import MAX_CLASSES
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.cells import (
    GAP_WORDS,
    CellError,
    cell_text,
    folded,
    map_cells,
    shown,
)
from mlflow_imbalance.model.numbers import BOOLEAN_PAIRS

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]*[.,])?[0-9]+(?:e[+-]?[0-9]+)?")
_BOOLEAN_WORDS = {word for pair in BOOLEAN_PAIRS for word in pair}
_SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


@dataclass(frozen=True)
class Target:
    """The labels of a table.

    Attributes
    ----------
    labels
        The user's own labels: `(negative, positive)` for two classes, sorted for more.
    one_against_rest
        Whether several classes were folded into `("not X", "X")`.
    """

    labels: tuple[Any, ...]
    one_against_rest: bool = False


def read_target(name: str, values: pd.Series, positive: Any | None) -> Target:
    """By default the positive class is the rarer of two; on a tie, the later in sort order."""
    rows = _rows_by_label(name, values)
    _refuse_unusable(name, rows, positive)
    labels = sorted(rows)
    if positive is not None:
        chosen = _find_positive(name, labels, positive)
    elif len(labels) == 2:
        chosen = min(reversed(labels), key=rows.__getitem__)
    else:
        return Target(tuple(labels))
    others = [label for label in labels if label != chosen]
    against_rest = len(others) > 1
    pair = (f"not {chosen}", str(chosen)) if against_rest else (others[0], chosen)
    return Target(pair, against_rest)


def encode_labels(
    name: str, values: pd.Series, labels: tuple[Any, ...], one_against_rest: bool
) -> Ints:
    """Each row's index into known `labels`, or -1 for no label. An unknown label is refused."""
    codes = _codes_by_key(labels)
    if one_against_rest:
        keys = {label_key(text) for text in _spellings(name, values)}
        codes = dict.fromkeys(keys - _gap_keys(keys), 0) | {label_key(labels[1]): 1}

    def encode(cell: Any) -> int:
        key = label_key(cell)
        if key not in codes and key not in GAP_WORDS:
            raise CellError(cell, f"is not among the known labels, {listed_labels(labels)}")
        return codes.get(key, -1)

    try:
        return map_cells(values, encode, np.int64)
    except CellError as cell:
        raise _unreadable(name, cell) from None


def _unreadable(name: str, cell: CellError) -> InputError:
    return InputError(f"The target {name!r} holds {cell}. Correct it, or check --target.")


def label_key(label: Any) -> str:
    """The same for every spelling of one class."""
    key = folded(cell_text(label) or "")
    if key == "n.a":
        return "na"
    return key[1:] if key[:1] == "+" and key[1:].isdigit() else key  # As in -1 and +1.


def _codes_by_key(labels: Iterable[Any]) -> dict[str, int]:
    codes = {label_key(label): code for code, label in enumerate(labels)}
    return {_SAME_TRUTH[key]: code for key, code in codes.items() if key in _SAME_TRUTH} | codes


def _spellings(name: str, values: pd.Series) -> Counter[str]:
    try:
        return Census(name, values).counts
    except CellError as cell:
        raise _unreadable(name, cell) from None


def _gap_keys(keys: Collection[str]) -> set[str]:
    """Among numbers or yes and no, `NA` is a missing label. Among other words it is a class."""
    others = [key for key in keys if key not in GAP_WORDS]
    if len(others) > 1 and all(key in _BOOLEAN_WORDS or _NUMBER.fullmatch(key) for key in others):
        return set(keys) & GAP_WORDS
    return set(keys) & {"n/a", "null"}


def _rows_by_label(name: str, values: pd.Series) -> dict[Any, int]:
    """Each class under its commonest spelling, typed if all are integers or all booleans."""
    rows: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for text, count in _spellings(name, values).most_common():
        key = label_key(text)
        rows[key] += count
        spelling.setdefault(key, text)
    for key in _gap_keys(rows):
        del rows[key]
    if all(map(_INTEGER.fullmatch, rows)):
        return {int(key): count for key, count in rows.items()}
    if rows.keys() <= {"true", "false"}:
        return {key == "true": count for key, count in rows.items()}
    return {spelling[key]: count for key, count in rows.items()}


def _refuse_unusable(name: str, rows: dict[Any, int], positive: Any | None) -> None:
    if len(rows) < 2:
        found = f"only one class, {listed_labels(rows)}" if rows else "no labels"
        raise InputError(f"The target {name!r} has {found}. It needs two or more; check --target.")
    numeric = all(_NUMBER.fullmatch(str(label)) for label in rows)
    fractions = numeric and any(not str(label).lstrip("+-").isdigit() for label in rows)
    scattered = len(rows) > min(MAX_CLASSES, max(20, sum(rows.values()) / 4))
    if len(rows) > 2 and (fractions or (numeric and scattered and positive is None)):
        raise InputError(
            f"The target {name!r} looks continuous, with {len(rows):,} different numbers such as "
            f"{listed_labels(rows, 3)}. Give --target a column of classes."
        )
    if len(rows) > MAX_CLASSES and positive is None:
        raise InputError(
            f"The target {name!r} has {len(rows):,} classes, and the limit is {MAX_CLASSES}. "
            "Check --target, or set one class against the rest with --positive."
        )


def _find_positive(name: str, labels: list[Any], positive: Any) -> Any:
    code = _codes_by_key(labels).get(label_key(positive))
    if code is None:
        raise InputError(
            f"--positive {shown(positive)} is not a label of {name!r}, which has "
            f"{listed_labels(labels)}."
        )
    return labels[code]


def listed_labels(labels: Collection[Any], most: int = 10) -> str:
    return ", ".join(map(shown, list(labels)[:most])) + (" ..." if len(labels) > most else "")
