"""Detects target leakage, and entities that recur on both sides of a split.

Each leakage check fits a rule too simple to memorise rows (a threshold, a few dozen levels, missing
or not), so it needs no held-out data, and a category with many levels raises no false alarm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.data.column_names import named_as_id
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Folds
from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import count_tokens

_MIN_F1 = 0.95  # The F1 that a rule must reach on every class.
_SAMPLE_ROWS = 30_000
_MIN_ROWS = 5  # For a class to be checked, and for a level to count by itself.
_MAX_LEVELS = 30
# Some values leak if this share of their rows is of one class, and they cover this share of it.
_MIN_PURITY, _MIN_COVERAGE = 0.98, 0.3

MIN_ENTITIES = 20
MIN_RECURRING_SHARE, MAX_ENTITY_SHARE = 0.2, 0.2
# The correlation of labels within an entity, and how many standard errors it must be above 0.
MIN_CORRELATION, MIN_STANDARD_ERRORS = 0.1, 5
# A quantity's value is not an entity if it has this many times the rows of the median value.
COMMON_VALUE_RATIO = 20
MAX_COLUMNS, MAX_ROWS_FOR_FLOATS = 300, 50_000


@dataclass(frozen=True)
class _Sample:
    """Holds the rows to check: rare classes whole, and common ones subsampled.

    The `weights` restore the class shares, and `totals` are each class's rows in the whole table.
    """

    rows: Ints
    y: Ints
    weights: Floats
    totals: Floats

    def sums(self, groups: Ints) -> Floats:
        """Returns the weight of each class (columns) in each group (rows)."""
        classes = len(self.totals)
        size = (groups.max() + 1) * classes
        cells = np.bincount(groups * classes + self.y, self.weights, minlength=size)
        return cells.reshape(-1, classes).astype(np.float64)


def leakage_warnings(
    columns: Sequence[Column], values: Sequence[NDArray[Any]], y: Ints
) -> list[str]:
    """Returns a warning for each column that gives away the label by itself.

    `values` are the columns' cells as `Column.read` parses them.
    """
    sample = _draw_sample(y)
    if sample is None:
        return []
    return [
        f"Column {column.name!r} gives away the label: {how}. If it is not known at prediction "
        "time, that is target leakage: leave it out with --drop."
        for column, cells in zip(columns, values, strict=True)
        if (how := _describe_leak(cells[sample.rows], sample, column.kind == "text"))
    ]


def _draw_sample(y: Ints) -> _Sample | None:
    classes = np.flatnonzero(np.bincount(y[y >= 0]) >= _MIN_ROWS)
    if len(classes) < 2:
        return None
    random, quota = np.random.default_rng(0), _SAMPLE_ROWS // len(classes)
    members = [np.flatnonzero(y == label) for label in classes]
    drawn = [random.choice(rows, min(quota, len(rows)), replace=False) for rows in members]
    totals = np.array([len(rows) for rows in members], dtype=np.float64)
    sizes = [len(rows) for rows in drawn]
    codes = np.repeat(np.arange(len(classes)), sizes)
    return _Sample(np.concatenate(drawn), codes, (totals / sizes)[codes], totals)


def _describe_leak(cells: NDArray[Any], sample: _Sample, is_text: bool) -> str | None:
    """Says how a column gives away the label, or returns None if it does not."""
    missing = pd.isna(cells)
    if _isolates_class(~missing, sample):
        return "it is filled in for only one class"
    if _isolates_class(missing, sample):
        return "it is empty for only one class"
    levels = _common_levels(cells)
    is_numeric = cells.dtype != object
    if _groups_separate(levels, sample) or (is_numeric and _ranges_separate(cells, sample)):
        return "its value alone tells the classes apart almost perfectly"
    if is_text:
        found = _has_word_of_one_class(cells, sample)
        return "one word in it tells the classes apart almost perfectly" if found else None
    if _has_values_of_one_class(cells, levels, sample):
        return "it has values that only one class takes"
    return None


def _has_word_of_one_class(texts: NDArray[Any], sample: _Sample) -> bool:
    """Tells whether one word separates two classes.

    An example is "chargeback", in notes that were written once the outcome was known. Legitimate
    text also has words that only one class uses, so this one must be in nearly all its rows.
    """
    if len(sample.totals) > 2:
        return False
    has_word = count_tokens(texts) > 0
    shares = [has_word[sample.y == code].mean(axis=0).A1 for code in (0, 1)]
    word = np.abs(shares[1] - shares[0]).argmax()
    return _groups_separate(has_word[:, word].toarray().ravel().astype(np.int64), sample)


def _has_values_of_one_class(cells: NDArray[Any], levels: Ints, sample: _Sample) -> bool:
    """Tells whether some values occur in only one class.

    Examples are a refund that is 0, or a status that is never "disputed", in all the other rows.
    """
    sums, commonest = sample.sums(levels), sample.totals.argmax()
    usual = levels == sums[:, commonest].argmax()
    candidates = [~usual & ~pd.isna(cells)]
    ordinary = cells[(sample.y == commonest) & ~pd.isna(cells)]
    if cells.dtype == object or len(np.unique(ordinary)) <= _MIN_ROWS:
        pure = sums >= _MIN_PURITY * sums.sum(axis=1, keepdims=True)
        candidates += [each[levels] & (levels > 0) for each in np.delete(pure, commonest, 1).T]
    if cells.dtype != object and len(ordinary):
        # Any informative number is pure at its extremes, so these must lie well beyond the rest.
        low, high = ordinary.min(), ordinary.max()
        with np.errstate(invalid="ignore", over="ignore"):
            candidates.append((cells < low - (high - low) / 2) | (cells > high + (high - low) / 2))
    return any(_isolates_class(marked, sample, _MIN_COVERAGE) for marked in candidates)


def _isolates_class(marked: Mask, sample: _Sample, min_share: float = 0.5) -> bool:
    """Tells whether the marked rows cover `min_share` of one class, and almost no other rows."""
    if marked.sum() < _MIN_ROWS:
        return False
    inside = sample.sums(marked.astype(np.int64))[1]
    best = inside.argmax()
    share, total = inside[best] / sample.totals[best], sample.totals.sum()
    # Any rows at all belong mostly to a common class, so for it the rest must be pure too.
    if 2 * sample.totals[best] > total:
        return _groups_separate(marked.astype(np.int64), sample)
    return bool(share >= min_share and inside[best] >= _MIN_PURITY * inside.sum())


def _common_levels(cells: NDArray[Any]) -> Ints:
    """Returns each cell's group: one for each of the commonest values, and 0 for the others."""
    levels = pd.factorize(cells)[0] + 1
    counts = np.bincount(levels)
    common = np.flatnonzero(counts >= _MIN_ROWS)
    common = common[np.argsort(-counts[common], kind="stable")[:_MAX_LEVELS]]
    groups = np.zeros(len(counts), dtype=np.int64)
    groups[common] = np.arange(1, len(common) + 1)
    return groups[levels]


def _groups_separate(groups: Ints, sample: _Sample) -> bool:
    """Tells whether predicting each group's commonest class is nearly perfect for every class."""
    sums = sample.sums(groups)
    predicted, classes = sums.argmax(axis=1), len(sample.totals)
    correct = np.bincount(predicted, sums.max(axis=1), minlength=classes)
    predicted_weight = np.bincount(predicted, sums.sum(axis=1), minlength=classes)
    return bool((2 * correct / (predicted_weight + sample.totals) >= _MIN_F1).all())


def _ranges_separate(numbers: Floats, sample: _Sample) -> bool:
    """Tells whether ranges of a number separate the classes.

    The edges are where each class begins and ends, with and without its few outliers.
    """
    present = ~np.isnan(numbers)
    edges = []
    for code in range(len(sample.totals)):
        own = np.sort(numbers[present & (sample.y == code)])
        for outliers in {0, len(own) // 50} if len(own) else ():
            edges += [own[outliers], np.nextafter(own[-1 - outliers], np.inf)]
    ranges = np.searchsorted(np.unique(edges), numbers, side="right") + 1
    return _groups_separate(np.where(present, ranges, 0), sample)


@dataclass(frozen=True)
class Entity:
    """Names a column whose values, such as customers, recur across rows and share their labels.

    `codes` number its values in the training rows. Each missing value has a code of its own.
    """

    column: str
    codes: Ints


def find_entity(train: Subset, roles: Roles, folds: Folds) -> Entity | None:
    """Returns the column most likely to name entities that training and validation rows share.

    Columns that are not features count too, because the features may identify a customer as well.
    """
    frame, outcomes = train.source.frame, train.outcomes
    # A group stays whole and counts once, so only what several groups share can be found.
    groups = np.arange(len(outcomes)) if outcomes.group is None else outcomes.group
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    rare = (outcomes.y[first_rows] == outcomes.counts.argmin()).astype(np.float64)
    if rare.std() == 0:
        return None
    residual = (rare - rare.mean()) / rare.std()
    training, validation = folds.splits[-1]
    names = [name for name in frame.columns if name not in roles.names]
    best, found = (False, 0.0), None
    for name in sorted(names, key=lambda name: not named_as_id(name))[:MAX_COLUMNS]:
        is_id, kind = named_as_id(name), frame[name].dtype.kind
        if kind == "f" and not is_id and len(frame) > MAX_ROWS_FOR_FLOATS:
            continue
        is_quantity = kind in "fiumM" and not is_id
        try:
            codes, levels = pd.factorize(frame[name].iloc[train.rows[first_rows]], sort=is_quantity)
        except (TypeError, NotImplementedError):  # Lists, in a column that was dropped.
            continue
        sizes = np.bincount(codes + 1)[1:]
        if len(levels) < MIN_ENTITIES or sizes.max() > MAX_ENTITY_SHARE * len(codes):
            continue
        # A quantity's common values, such as 0, are not entities.
        alone = (codes < 0) | (is_quantity & (sizes[codes] > COMMON_VALUE_RATIO * np.median(sizes)))
        codes = np.where(alone, len(levels) + np.arange(len(codes)), codes)
        by_row = codes[group_of_row]
        if np.isin(by_row[validation], by_row[training]).mean() < MIN_RECURRING_SHARE:
            continue
        correlation = _intraclass_correlation(codes, residual, is_quantity)
        if correlation >= MIN_CORRELATION and (is_id, correlation) > best:
            best, found = (is_id, correlation), Entity(name, by_row)
    return found


def _intraclass_correlation(codes: Ints, residual: Floats, is_quantity: bool) -> float:
    """Returns the intraclass correlation of standardised labels, or 0 if it could be chance.

    For a quantity, what neighbouring values share is its real effect, and is subtracted.
    """
    sizes, sums, squares = (np.bincount(codes, each) for each in (None, residual, residual**2))
    repeated = sizes > 1
    sizes, sums, squares = sizes[repeated], sums[repeated], squares[repeated]
    if len(sizes) < MIN_ENTITIES:
        return 0.0
    products = (sums**2 - squares) / (sizes - 1)
    if is_quantity:
        means = sums / sizes
        neighbours = np.convolve(np.pad(means, 1, mode="reflect"), [0.5, 0, 0.5], "valid")
        products -= sums * neighbours
    if products.sum() < MIN_STANDARD_ERRORS * np.sqrt(2 * np.sum(sizes / (sizes - 1))):
        return 0.0
    return float(products.sum() / sizes.sum())
