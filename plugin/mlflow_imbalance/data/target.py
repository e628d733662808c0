"""The target column: its classes, and which of them is the positive one."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.size_limits import MAX_CLASSES
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.model.cells import (
    MISSING_WORDS,
    CellError,
    cell_text,
    folded,
    map_cells,
    shown,
)
from mlflow_imbalance.model.numbers import BOOLEAN_PAIRS, TRUTH

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]*[.,])?[0-9]+(?:e[+-]?[0-9]+)?")
_BOOLEAN_WORDS = {word for pair in BOOLEAN_PAIRS for word in pair}
# A letter stands only for its own word: N and F may be "normal" and "fault".
_SYNONYMS = (
    *(("true", "1"), ("yes", "1"), ("yes", "true"), ("t", "true"), ("y", "yes")),
    *(("false", "0"), ("no", "0"), ("no", "false"), ("f", "false"), ("n", "no")),
)
_REGION = re.compile(r"(?!OK|KO|NG|NO)[A-Z]{2}|APAC|EMEA|LATAM")
_WHOLE_WITH_COMMA = re.compile(r"(-?[0-9]+),0{1,2}")
# These can be a class of their own, such as the dose "none".
_MAY_BE_CLASSES = {"none", "unknown", "missing", "-", "--", "–", "—", "."}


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


def read_target(
    name: str, values: pd.Series, positive: Any | None, all_words: bool = False
) -> Target:
    """By default the positive class is the rarer of two; on a tie, the later in sort order.

    With `all_words`, even `unknown` and `NA` are classes.
    """
    rows = rows_by_label(name, values, positive, all_words)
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
        spellings = _spellings(name, values)
        keys = {label_key(text) for text in spellings} - _gap_keys(spellings, labels[1])
        codes = dict.fromkeys(keys, 0) | dict.fromkeys(_codes_by_key([labels[1]]), 1)

    def encode(cell: Any) -> int:
        key = label_key(cell)
        if key not in codes and key not in MISSING_WORDS:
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
    if whole := _WHOLE_WITH_COMMA.fullmatch(key):
        return whole[1]
    return key[1:] if key[:1] == "+" and key[1:].isdigit() else key  # As in -1 and +1.


def are_one_class(label: Any, other: Any) -> bool:
    return label_key(other) in _codes_by_key([label])


def _codes_by_key(labels: Iterable[Any]) -> dict[str, int]:
    codes = {label_key(label): code for code, label in enumerate(labels)}
    if tuple(sorted(codes)) in BOOLEAN_PAIRS:
        by_truth = {TRUTH[key]: code for key, code in codes.items()}
        return {word: by_truth[truth] for word, truth in TRUTH.items()}
    pairs = (*_SYNONYMS, *(pair[::-1] for pair in _SYNONYMS))
    return {other: codes[key] for key, other in pairs if key in codes} | codes


def _spellings(name: str, values: pd.Series) -> Counter[str]:
    try:
        return ValueCounts(name, values).counts
    except CellError as cell:
        raise _unreadable(name, cell) from None


def _gap_keys(spellings: Counter[str], positive: Any | None) -> set[str]:
    """The words, such as `NA`, that mean a missing label among these."""
    words = {label_key(text): text for text, _ in reversed(spellings.most_common())}
    others = [text for key, text in words.items() if key not in MISSING_WORDS]
    gaps = (words.keys() & MISSING_WORDS) - {label_key(positive)}
    keys = map(label_key, others)
    if len(others) > 1 and all(key in _BOOLEAN_WORDS or _NUMBER.fullmatch(key) for key in keys):
        return gaps
    if others and all(_REGION.fullmatch(text) for text in others):
        gaps.discard("na")  # North America or Namibia.
    if "+" in others:
        gaps.discard("-")
    if len(others) != 2:
        return gaps - _MAY_BE_CLASSES
    # Beside two classes these are no answer, unless "none" is a grade, written as the others are.
    none, commonest = words.get("none", ""), spellings.most_common(1)[0][0]
    is_pythons = none == "None" and not all(map(str.istitle, others))
    return (
        gaps
        - ({label_key(commonest)} - {"unknown", "missing", "na"})
        - (set() if is_pythons else {"none"})
    )


def _merge_synonyms(rows: Counter[str]) -> None:
    """Adds up the spellings of one answer, such as `True` and `1`, under the commoner."""
    pairs = [pair for pair in BOOLEAN_PAIRS if set(pair) <= rows.keys()]
    if len(pairs) > 1 and len(rows) == 2 * len(pairs):
        kept, *others = sorted(pairs, key=lambda pair: -sum(rows[key] for key in pair))
        merges = [each for pair in others for each in zip(kept, pair, strict=True)]
    else:
        merges = [(a, b) if rows[a] >= rows[b] else (b, a) for a, b in _SYNONYMS]
    for commoner, rarer in merges:
        if commoner in rows and rarer in rows:
            rows[commoner] += rows.pop(rarer)


def rows_by_label(
    name: str, values: pd.Series, positive: Any | None = None, all_words: bool = False
) -> dict[Any, int]:
    """Each class under its commonest spelling, typed if all are integers or all booleans."""
    rows: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    spellings = _spellings(name, values)
    for text, count in spellings.most_common():
        key = label_key(text)
        rows[key] += count
        spelling.setdefault(key, text)
    for key in () if all_words else _gap_keys(spellings, positive):
        del rows[key]
    _merge_synonyms(rows)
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


def the_rest(name: str, values: pd.Series, labels: tuple[Any, ...]) -> dict[str, int]:
    """The rows of each label that counts as negative when one is set against the rest."""
    rows, positive = rows_by_label(name, values, labels[1]), _codes_by_key([labels[1]])
    commonest = Counter(rows).most_common()
    return {str(label): count for label, count in commonest if label_key(label) not in positive}


def likely_typos(rows: Mapping[Any, int]) -> dict[Any, Any]:
    """Each rare label that is spelt nearly as a far commoner one is, and that one."""
    typos = {}
    for label, count in list(rows.items())[:MAX_CLASSES]:
        # Labels that differ in their digits, such as type1 and type2, are meant to.
        digits = re.findall("[0-9]", str(label))
        commoner = {
            label_key(other): other
            for other, its_rows in rows.items()
            if its_rows >= 10 * count and re.findall("[0-9]", str(other)) == digits
        }
        if close := difflib.get_close_matches(label_key(label), commoner, n=1, cutoff=0.75):
            typos[label] = commoner[close[0]]
    return typos
