"""Finds a column, such as a customer's id, whose repeated values share their labels.

A model can then score well by recalling each customer, and fail on those whom it has not seen.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlflow_imbalance.data.names import named_as_id
from mlflow_imbalance.data.parts import Part
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Folds
from mlflow_imbalance.model.arrays import Floats, Ints

FEWEST_ENTITIES = 20
LEAST_RECURRING_SHARE, LARGEST_ENTITY_SHARE = 0.2, 0.2
# Of two rows' labels within one entity, and how many standard errors that must be from none.
LEAST_CORRELATION, LEAST_STANDARD_ERRORS = 0.1, 5
COMMON_VALUE = 20
MOST_COLUMNS, MOST_ROWS_FOR_FLOATS = 300, 50_000


@dataclass(frozen=True)
class Entity:
    """`codes` number the column's values in the training rows. A missing one is its own."""

    column: str
    codes: Ints


def find_entity(train: Part, roles: Roles, folds: Folds) -> Entity | None:
    """Columns that are not features count too: other columns may identify a customer as well."""
    frame, outcomes = train.source.frame, train.outcomes
    # A group stays whole and counts once, so only what several groups share can be found.
    groups = np.arange(len(outcomes)) if outcomes.group is None else outcomes.group
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    rare = (outcomes.y[first_rows] == outcomes.counts.argmin()).astype(np.float64)
    if rare.std() == 0:
        return None
    residual = (rare - rare.mean()) / rare.std()
    fitted, validated = folds.splits[-1]
    names = [name for name in frame.columns if name not in roles.names]
    best, found = (False, 0.0), None
    for name in sorted(names, key=lambda name: not named_as_id(name))[:MOST_COLUMNS]:
        is_id, kind = named_as_id(name), frame[name].dtype.kind
        if kind == "f" and not is_id and len(frame) > MOST_ROWS_FOR_FLOATS:
            continue
        is_quantity = kind in "fiumM" and not is_id
        try:
            codes, levels = pd.factorize(frame[name].iloc[train.rows[first_rows]], sort=is_quantity)
        except (TypeError, NotImplementedError):  # Lists, in a column that was dropped.
            continue
        sizes = np.bincount(codes + 1)[1:]
        if len(levels) < FEWEST_ENTITIES or sizes.max() > LARGEST_ENTITY_SHARE * len(codes):
            continue
        # A quantity's common values, such as 0, are no entities.
        alone = (codes < 0) | (is_quantity & (sizes[codes] > COMMON_VALUE * np.median(sizes)))
        codes = np.where(alone, len(levels) + np.arange(len(codes)), codes)
        by_row = codes[group_of_row]
        if np.isin(by_row[validated], by_row[fitted]).mean() < LEAST_RECURRING_SHARE:
            continue
        correlation = label_correlation(codes, residual, is_quantity)
        if correlation >= LEAST_CORRELATION and (is_id, correlation) > best:
            best, found = (is_id, correlation), Entity(name, by_row)
    return found


def label_correlation(codes: Ints, residual: Floats, is_quantity: bool) -> float:
    """The intraclass correlation of standardised labels, or 0 where it could be luck.

    For a quantity, what neighbouring values share is its effect, and is taken off.
    """
    sizes, sums, squares = (np.bincount(codes, each) for each in (None, residual, residual**2))
    repeated = sizes > 1
    sizes, sums, squares = sizes[repeated], sums[repeated], squares[repeated]
    each = (sums**2 - squares) / (sizes - 1)
    if len(sizes) < FEWEST_ENTITIES:
        return 0.0
    if is_quantity:
        means = sums / sizes
        neighbours = np.convolve(np.pad(means, 1, mode="reflect"), [0.5, 0, 0.5], "valid")
        each -= sums * neighbours
    if each.sum() < LEAST_STANDARD_ERRORS * np.sqrt(2 * np.sum(sizes / (sizes - 1))):
        return 0.0
    return float(each.sum() / sizes.sum())
