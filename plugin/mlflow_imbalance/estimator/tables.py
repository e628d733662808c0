"""Joins what `fit` is given into one table, as a file would have it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.schema import Layout, as_frame, numbered_names

TARGET, GROUP, WEIGHT, ORDER = "(y)", "(groups)", "(sample_weight)", "(row order)"


def is_texts(X: Any) -> bool:
    if not isinstance(X, list | tuple | np.ndarray | pd.Series) or getattr(X, "ndim", 1) != 1:
        return False
    return any(isinstance(value, str) for value in X)


def as_vector(values: Any, **options: Any) -> Any:
    """scikit-learn would turn nullable integers and booleans into floats."""
    if hasattr(values, "to_arrow") and not hasattr(values, "columns"):
        values = pd.Series(pd.arrays.ArrowExtensionArray(values.to_arrow()))
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1 and is_nullable(values.iloc[:, 0]):
        values = values.iloc[:, 0]
    return pd.Series(values).array if is_nullable(values) else column_or_1d(values, **options)


def is_nullable(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    is_extension = isinstance(dtype, pd.api.extensions.ExtensionDtype)
    return is_extension and getattr(dtype, "categories", values).dtype.kind in "iub"


def outcome_frame(X: Any, y: Any, beside: Mapping[str, Any]) -> pd.DataFrame:
    """The labels and the vectors `beside` them, matched to the rows by position."""
    y = as_vector(y, warn=True)
    if y.dtype.kind == "f":
        check_classification_targets(np.asarray(y[~pd.isna(y)], dtype=np.float64))
    given = {
        name: as_vector(values, input_name=name.strip("()"))
        for name, values in beside.items()
        if values is not None
    }
    check_consistent_length(X, y, *given.values())
    return pd.DataFrame({TARGET: y, **given})


def as_source(name: str, X: Any, y: Any, beside: Mapping[str, Any]) -> Source:
    outcomes = outcome_frame(X, y, beside)
    if sparse.issparse(X):
        return Source(name, outcomes, "sparse", X)
    frame = as_frame(X).reset_index(drop=True)
    named = isinstance(X, pd.DataFrame) and list(frame.columns) != numbered_names(frame.shape[1])
    layout: Layout = "frame" if named else "vector" if is_texts(X) else "array"
    if not named:
        # A Series has a name, which a later list of texts will not.
        frame = frame.set_axis(numbered_names(frame.shape[1]), axis=1)
    frame = pd.concat([frame, outcomes], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has two columns named {repeated!r}. Rename one.")
    return Source(name, frame, layout)


def numbered_in_order(sources: Sequence[Source]) -> list[Source]:
    numbered, start = [], 0
    for source in sources:
        order = start + np.arange(len(source.frame))
        numbered.append(replace(source, frame=source.frame.assign(**{ORDER: order})))
        start += len(order)
    return numbered
