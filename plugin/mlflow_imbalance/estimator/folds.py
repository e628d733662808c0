"""The user's own `cv`, applied to the rows that are left for training."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, check_cv

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Split
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.search.problem import SplitsFor
from mlflow_imbalance.settings import Settings


def takes_order_for_time(cv: Any, time: str | None) -> bool:
    """Then the held-out rows must be the last ones too."""
    return isinstance(cv, TimeSeriesSplit) and time is None


def own_splits(cv: Any, settings: Settings, has_test_data: bool) -> SplitsFor | None:
    if cv is None or isinstance(cv, Integral):
        return None
    splitter = check_cv(cv)
    if splitter is cv and not isinstance(cv, PredefinedSplit):
        return lambda rows, outcomes: split_training_rows(cv, rows, outcomes)
    if settings.test_size > 0 and not (has_test_data or settings.group or settings.time):
        raise InputError(
            "cv lists fixed splits, and test rows drawn at random would ignore whatever those "
            "keep apart. Pass test_size=0 or test_data, or say what it is with groups or time=."
        )
    return lambda rows, outcomes: restrict_splits(splitter, rows)


def split_training_rows(cv: Any, rows: Ints, outcomes: Outcomes) -> Iterator[Split]:
    order = np.argsort(rows if outcomes.time is None else outcomes.time, kind="stable")
    ordered = outcomes.take(order)
    for train, validation in cv.split(rows[order], ordered.y, ordered.group):
        yield order[train], order[validation]


def restrict_splits(splitter: Any, rows: Ints) -> Iterator[Split]:
    """Fixed splits count the whole table's rows, some of which are held out."""
    for pair in splitter.split():
        parts = (np.flatnonzero(p) if np.asarray(p).dtype == bool else p for p in pair)
        train, validation = (np.flatnonzero(np.isin(rows, part)) for part in parts)
        yield train, validation
