"""Reads the target column: its classes, and which of them is the positive one."""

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
    map_cells,
    normalize_word,
    quote,
)
from mlflow_imbalance.model.numbers import BOOLEAN_PAIRS, TRUTH

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]*[.,])?[0-9]+(?:e[+-]?[0-9]+)?")
_BOOLEAN_WORDS = {word for pair in BOOLEAN_PAIRS for word in pair}
# A letter is a synonym only of its own word: N and F may be "normal" and "fault".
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
    """Holds the class labels of a table.

    Attributes
    ----------
    labels
        The user's own labels: `(negative, positive)` for two classes, sorted for more.
    one_against_rest
        Whether more than two classes were merged into `("not X", "X")`.
    """

    labels: tuple[Any, ...]
    one_against_rest: bool = False


def read_target(
    name: str, values: pd.Series, positive: Any | None, all_words: bool = False
) -> Target:
    """Finds the classes of a target column, and refuses one that cannot be classified.

    By default the positive class is the rarer of two; on a tie, the later in sort order. With
    `all_words`, even `unknown` and `NA` are classes.
    """
    rows = count_labels(name, values, positive, all_words)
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
    """Returns each row's index into `labels`, or -1 if it has none. An unknown label is refused."""
    codes = _codes_by_key(labels)
    if one_against_rest:
        spellings = _count_spellings(name, values)
        keys = {label_key(text) for text in spellings} - _missing_keys(spellings, labels[1])
        codes = dict.fromkeys(keys, 0) | dict.fromkeys(_codes_by_key([labels[1]]), 1)

    def encode(cell: Any) -> int:
        key = label_key(cell)
        if key not in codes and key not in MISSING_WORDS:
            raise CellError(cell, f"is not among the known labels, {format_labels(labels)}")
        return codes.get(key, -1)

    try:
        return map_cells(values, encode, np.int64)
    except CellError as cell:
        raise _bad_cell_error(name, cell) from None


def _bad_cell_error(name: str, cell: CellError) -> InputError:
    return InputError(f"The target {name!r} holds {cell}. Correct it, or check --target.")


def label_key(label: Any) -> str:
    """Returns a key that is the same for every spelling of one label."""
    key = normalize_word(cell_text(label) or "")
    if key == "n.a":
        return "na"
    if whole := _WHOLE_WITH_COMMA.fullmatch(key):
        return whole[1]
    return key[1:] if key[:1] == "+" and key[1:].isdigit() else key  # As in -1 and +1.


def is_same_class(label: Any, other: Any) -> bool:
    """Tells whether two labels are spellings or synonyms of one class, such as `yes` and `1`."""
    return label_key(other) in _codes_by_key([label])


def _codes_by_key(labels: Iterable[Any]) -> dict[str, int]:
    """Maps the key of each label, and those of its synonyms, to the label's index."""
    codes = {label_key(label): code for code, label in enumerate(labels)}
    if tuple(sorted(codes)) in BOOLEAN_PAIRS:
        by_truth = {TRUTH[key]: code for key, code in codes.items()}
        return {word: by_truth[truth] for word, truth in TRUTH.items()}
    pairs = (*_SYNONYMS, *(pair[::-1] for pair in _SYNONYMS))
    return {other: codes[key] for key, other in pairs if key in codes} | codes


def _count_spellings(name: str, values: pd.Series) -> Counter[str]:
    try:
        return ValueCounts(name, values).counts
    except CellError as cell:
        raise _bad_cell_error(name, cell) from None


def _missing_keys(spellings: Counter[str], positive: Any | None) -> set[str]:
    """Returns the keys of the words, such as `NA`, that mean a missing label in this column."""
    words = {label_key(text): text for text, _ in reversed(spellings.most_common())}
    others = [text for key, text in words.items() if key not in MISSING_WORDS]
    missing = (words.keys() & MISSING_WORDS) - {label_key(positive)}
    keys = map(label_key, others)
    if len(others) > 1 and all(key in _BOOLEAN_WORDS or _NUMBER.fullmatch(key) for key in keys):
        return missing
    if others and all(_REGION.fullmatch(text) for text in others):
        missing.discard("na")  # North America or Namibia.
    if "+" in others:
        missing.discard("-")
    if len(others) != 2:
        return missing - _MAY_BE_CLASSES
    # Beside two classes these words mean a missing label. The exceptions are "none", unless it
    # looks like Python's None among labels written otherwise, and the commonest label.
    if words.get("none") != "None" or all(map(str.istitle, others)):
        missing.discard("none")
    commonest = label_key(spellings.most_common(1)[0][0])
    return missing - ({commonest} - {"unknown", "missing", "na"})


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


def count_labels(
    name: str, values: pd.Series, positive: Any | None = None, all_words: bool = False
) -> dict[Any, int]:
    """Counts the rows of each class, under its commonest spelling.

    The labels are integers if all of them can be, and likewise booleans.
    """
    rows: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    spellings = _count_spellings(name, values)
    for text, count in spellings.most_common():
        key = label_key(text)
        rows[key] += count
        spelling.setdefault(key, text)
    for key in () if all_words else _missing_keys(spellings, positive):
        del rows[key]
    _merge_synonyms(rows)
    if all(map(_INTEGER.fullmatch, rows)):
        return {int(key): count for key, count in rows.items()}
    if rows.keys() <= {"true", "false"}:
        return {key == "true": count for key, count in rows.items()}
    return {spelling[key]: count for key, count in rows.items()}


def _refuse_unusable(name: str, rows: dict[Any, int], positive: Any | None) -> None:
    if len(rows) < 2:
        found = f"only one class, {format_labels(rows)}" if rows else "no labels"
        raise InputError(f"The target {name!r} has {found}. It needs two or more; check --target.")
    numeric = all(_NUMBER.fullmatch(str(label)) for label in rows)
    fractions = numeric and any(not str(label).lstrip("+-").isdigit() for label in rows)
    too_many = len(rows) > min(MAX_CLASSES, max(20, sum(rows.values()) / 4))
    if len(rows) > 2 and (fractions or (numeric and too_many and positive is None)):
        raise InputError(
            f"The target {name!r} looks continuous, with {len(rows):,} different numbers such as "
            f"{format_labels(rows, 3)}. Give --target a column of classes."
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
            f"--positive {quote(positive)} is not a label of {name!r}, which has "
            f"{format_labels(labels)}."
        )
    return labels[code]


def format_labels(labels: Collection[Any], most: int = 10) -> str:
    return ", ".join(map(quote, list(labels)[:most])) + (" ..." if len(labels) > most else "")


def count_negative_labels(name: str, values: pd.Series, labels: tuple[Any, ...]) -> dict[str, int]:
    """Counts the rows of each label that is negative when one class is set against the rest."""
    rows, positive = count_labels(name, values, labels[1]), _codes_by_key([labels[1]])
    commonest = Counter(rows).most_common()
    return {str(label): count for label, count in commonest if label_key(label) not in positive}


def find_label_typos(rows: Mapping[Any, int]) -> dict[Any, Any]:
    """Maps each rare label to a far commoner one that is spelt almost the same."""
    typos = {}
    for label, count in list(rows.items())[:MAX_CLASSES]:
        # Labels that differ in their digits, such as type1 and type2, are meant to.
        digits = re.findall("[0-9]", str(label))
        commoner = {
            label_key(other): other
            for other, other_count in rows.items()
            if other_count >= 10 * count and re.findall("[0-9]", str(other)) == digits
        }
        if close := difflib.get_close_matches(label_key(label), commoner, n=1, cutoff=0.75):
            typos[label] = commoner[close[0]]
    return typos
