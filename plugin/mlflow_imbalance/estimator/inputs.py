"""Turns the estimator's parameters and the arguments of `fit` into a study's settings and table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, check_cv
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mlflow_imbalance.components.search_space_file import Defaults, space_document
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Split
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.model.parsing import ScoringParser
from mlflow_imbalance.model.schema import Layout, as_frame, numbered_names
from mlflow_imbalance.search.problem import Problem, SplitsFor
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workflows.tune import prepare_problem

TARGET, GROUP, WEIGHT, ORDER = "(y)", "(groups)", "(sample_weight)", "(row order)"

# Parameters that are not options under the same name.
NON_OPTION_PARAMETERS = (
    "estimator",
    "param_distributions",
    "cv",
    "pos_label",
    "n_jobs",
    "random_state",
    "track",
)
OPTION_FOR_VECTOR = {GROUP: "group", WEIGHT: "weight", ORDER: "time"}


def is_text_vector(X: Any) -> bool:
    if not isinstance(X, list | tuple | np.ndarray | pd.Series) or getattr(X, "ndim", 1) != 1:
        return False
    return any(isinstance(value, str) for value in X)


def as_vector(values: Any, **options: Any) -> Any:
    """Returns values as a 1-d array, keeping nullable integers and booleans as they are.

    scikit-learn would turn those into floats.
    """
    if hasattr(values, "to_arrow") and not hasattr(values, "columns"):
        values = pd.Series(pd.arrays.ArrowExtensionArray(values.to_arrow()))
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1 and is_nullable(values.iloc[:, 0]):
        values = values.iloc[:, 0]
    return pd.Series(values).array if is_nullable(values) else column_or_1d(values, **options)


def is_nullable(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    is_extension = isinstance(dtype, pd.api.extensions.ExtensionDtype)
    return is_extension and getattr(dtype, "categories", values).dtype.kind in "iub"


def outcome_frame(X: Any, y: Any, vectors: Mapping[str, Any]) -> pd.DataFrame:
    """Returns a frame of the labels and the other `vectors`, matched to the rows by position."""
    y = as_vector(y, warn=True)
    if y.dtype.kind == "f":
        check_classification_targets(np.asarray(y[~pd.isna(y)], dtype=np.float64))
    given = {
        name: as_vector(values, input_name=name.strip("()"))
        for name, values in vectors.items()
        if values is not None
    }
    check_consistent_length(X, y, *given.values())
    return pd.DataFrame({TARGET: y, **given})


def as_source(name: str, X: Any, y: Any, vectors: Mapping[str, Any]) -> Source:
    """Joins the features, the labels and any other vectors, such as weights, into one table."""
    outcomes = outcome_frame(X, y, vectors)
    if sparse.issparse(X):
        return Source(name, outcomes, "sparse", X)
    frame = as_frame(X).reset_index(drop=True)
    named = isinstance(X, pd.DataFrame) and list(frame.columns) != numbered_names(frame.shape[1])
    layout: Layout = "frame" if named else "vector" if is_text_vector(X) else "array"
    if not named:
        # A Series has a name, which a later list of texts will not.
        frame = frame.set_axis(numbered_names(frame.shape[1]), axis=1)
    frame = pd.concat([frame, outcomes], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has two columns named {repeated!r}. Rename one.")
    return Source(name, frame, layout)


def add_row_order(sources: Sequence[Source]) -> list[Source]:
    """Adds a column that numbers the rows, continuing from each table to the next."""
    numbered, start = [], 0
    for source in sources:
        order = start + np.arange(len(source.frame))
        numbered.append(replace(source, frame=source.frame.assign(**{ORDER: order})))
        start += len(order)
    return numbered


def make_problem(
    parameters: Mapping[str, Any], sources: Sequence[Source], vectors: Sequence[str]
) -> Problem:
    """Defines a study from the estimator's parameters, its training table and any test table."""
    cv = parameters["cv"]
    if isinstance(cv, TimeSeriesSplit) and parameters["time"] is None:
        # Row order serves as time, so that the test set is the last rows too.
        sources, vectors = add_row_order(sources), [*vectors, ORDER]
    settings = make_settings(parameters, vectors)
    test = replace(sources[1], parser=ScoringParser()) if len(sources) > 1 else None
    splits = custom_splits(cv, settings, test is not None)
    return prepare_problem(settings, sources[0], test, splits, parameters["track"])


def custom_splits(cv: Any, settings: Settings, has_test_data: bool) -> SplitsFor | None:
    """Returns a function that gives the user's own folds, or None if `cv` is only a number."""
    if cv is None or isinstance(cv, Integral):
        return None
    splitter = check_cv(cv)
    if splitter is cv and not isinstance(cv, PredefinedSplit):
        return lambda rows, outcomes: split_training_rows(cv, rows, outcomes)
    if settings.test_size > 0 and not (has_test_data or settings.group or settings.time):
        raise InputError(
            "cv lists fixed splits, but a random test set would mix the rows that they keep "
            "apart. Pass test_size=0 or test_data, or describe the split with groups or time=."
        )
    return lambda rows, outcomes: restrict_splits(splitter, rows)


def split_training_rows(cv: Any, rows: Ints, outcomes: Outcomes) -> Iterator[Split]:
    """Applies a splitter to the training rows, sorted by time or else by position."""
    order = np.argsort(rows if outcomes.time is None else outcomes.time, kind="stable")
    ordered = outcomes.take(order)
    for train, validation in cv.split(rows[order], ordered.y, ordered.group):
        yield order[train], order[validation]


def restrict_splits(splitter: Any, rows: Ints) -> Iterator[Split]:
    """Maps fixed splits, which index the whole table, to the rows that are not held out."""
    for pair in splitter.split():
        parts = (np.flatnonzero(p) if np.asarray(p).dtype == bool else p for p in pair)
        train, validation = (np.flatnonzero(np.isin(rows, part)) for part in parts)
        yield train, validation


def make_settings(parameters: Mapping[str, Any], vectors: Collection[str]) -> Settings:
    """Converts the estimator's parameters. `vectors` names the columns given apart from X."""
    options = {
        name: unbox(v) for name, v in parameters.items() if name not in NON_OPTION_PARAMETERS
    }
    for column in vectors:
        name = OPTION_FOR_VECTOR[column]
        if options[name] is not None:
            raise InputError(f"Give {name}= or {column.strip('()')} in fit, not both.")
        options[name] = column
    cv, seed, jobs = parameters["cv"], parameters["random_state"], parameters["n_jobs"]
    if isinstance(cv, Integral):
        options["folds"] = cv
    if ORDER in vectors and options["gap"] is None:
        options["gap"] = cv.gap
    return Settings.parse(
        {
            **options,
            "search_space": make_search_space(parameters),
            "target": TARGET,
            "positive": unbox(parameters["pos_label"]),
            "jobs": None if jobs is None else effective_n_jobs(jobs),
            "seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
        }
    )


def unbox(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def make_search_space(parameters: Mapping[str, Any]) -> Any:
    """Returns the search space, with any `estimator` as its only learner."""
    space, estimator = parameters["search_space"], parameters["estimator"]
    space = space if isinstance(space, Mapping) else str(space)
    ranges = parameters["param_distributions"] or {}
    if estimator is None:
        if ranges:
            raise InputError(
                "param_distributions needs an estimator. For built-in learners, use search_space."
            )
        return space
    if not isinstance(ranges, Mapping):
        raise InputError("param_distributions must be one dict, from parameter names to values.")
    learner = {"use": estimator, **{name: as_range(name, spec) for name, spec in ranges.items()}}
    # A preset stays a name, so that a resumed study uses the version of it that it stored.
    is_preset = isinstance(space, str) and space in Defaults.current().presets
    others = {"preset": space} if is_preset else space_document(space)
    return {**others, "learners": {"estimator": learner}}


def as_range(name: str, spec: Any) -> Any:
    """Reads what scikit-learn's searches take: any sequence, or a SciPy distribution."""
    if isinstance(spec, tuple):
        return list(spec)
    if not hasattr(spec, "rvs"):
        return spec
    family = getattr(getattr(spec, "dist", None), "name", None)
    if family not in ("uniform", "randint", "loguniform", "reciprocal"):
        raise InputError(
            f"param_distributions[{name!r}] is an unsupported distribution. Use a list, "
            "{'low': ..., 'high': ..., 'log': True}, or SciPy's uniform, loguniform or randint."
        )
    low, high = map(int if family == "randint" else float, spec.support())
    return {"low": low, "high": high, "log": family in ("loguniform", "reciprocal")}
