"""Decides which columns are features, and fits their schema."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.profiling import fit_column, g_test, level_counts, sorted_levels
from mlflow_imbalance.data.roles import Roles, require_columns
from mlflow_imbalance.data.type_inference import infer_column, infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.dates import DAY
from mlflow_imbalance.model.parsing import AS_TRAINED, Parser, has_text_like, matching_names
from mlflow_imbalance.model.schema import Layout, Schema, as_levels, date_parts
from mlflow_imbalance.settings import Settings

MIN_DAYS_FOR_WEEKDAYS, WEEKLY_SIGNIFICANCE = 14, 0.01


@dataclass(frozen=True)
class Source:
    """Holds a table as the user gave it.

    Sparse features are kept in `sparse`, and the other columns in `frame`. `parser` reads the cells
    as a model's columns; for new data, it knows that table's number and date formats.
    """

    name: str
    frame: pd.DataFrame
    layout: Layout = "frame"
    sparse: Any = None
    parser: Parser = AS_TRAINED

    @property
    def features(self) -> Any:
        return self.frame if self.sparse is None else self.sparse


def align_column_names(
    source: Source, names: Iterable[str], unchanged: Collection[Any] = ()
) -> Source:
    """Renames the columns of new data to the `names` that they match, except those `unchanged`."""
    found = matching_names(names, source.frame.columns)
    renamed = {old: new for new, old in found.items() if old != new and old not in unchanged}
    return replace(source, frame=source.frame.rename(columns=renamed)) if renamed else source


def choose_features(
    source: Source, settings: Settings, roles: Roles, training: Outcomes, keeps_raw: bool
) -> tuple[list[Column], dict[str, str]]:
    """Returns the feature columns, and the reason for leaving out each of the others.

    `keeps_raw` says that the columns go to the user's own pipeline, so none is left out as
    uninformative.
    """
    frame = source.frame
    require_columns(frame, "--drop", settings.drop)
    require_columns(frame, "--kinds", settings.kinds)
    require_columns(frame, "--subgroups", settings.subgroups)
    ignored = dict.fromkeys(settings.drop, "dropped with --drop")
    by_option = {"--weight": roles.weight, "--group": roles.group, "--time": roles.time}
    ignored |= {role.name: f"used for {option}" for option, role in by_option.items() if role}
    candidates = frame.drop(columns=[roles.target, *ignored])
    kinds = {name: kind for name, kind in settings.kinds.items() if name in candidates}
    # Without names, a column left out could not be told from the others in a later array.
    keep_all = keeps_raw or source.layout != "frame"
    columns, unusable = infer_features(candidates, settings, kinds, keep_all)
    if keeps_raw:
        # The user's pipeline expects the table's own words, such as yes and no.
        for position, column in enumerate(columns):
            name = column.name
            if column.kind == "boolean" and name not in kinds and has_text_like(frame[name], ""):
                columns[position] = infer_column(name, frame[name], settings, "category")
    ignored |= unusable
    time = None if keep_all or (roles.time and roles.time.name in settings.drop) else roles.time
    if time is not None and time.kind == "date" and training.time is not None:
        parts = _recurring_date_parts(training.time)
        # A model that gains nothing by its time column should not need it to predict.
        if parts and (time.name in settings.kinds or _varies_in_week(training.time, training.y)):
            columns.append(replace(time, date_parts=parts))
            del ignored[time.name]
    if not columns and source.sparse is None:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in ignored.items())
        raise InputError(
            f"No column is left to train on ({reasons or 'there is only the target'}). "
            "Add columns, or keep one with --kinds."
        )
    return columns, ignored


def _varies_in_week(seconds: Floats, y: Ints) -> bool:
    """Tells whether the class shares differ by hour, by weekday, or by both together."""
    hour, weekday = (date_parts(seconds)[part].astype(np.int64) for part in ("hour", "weekday"))
    groupings = (hour // 3, weekday, 4 * weekday + hour // 6)
    return min(g_test(each, y) for each in groupings) < WEEKLY_SIGNIFICANCE


def _recurring_date_parts(seconds: Floats) -> tuple[str, ...]:
    """Returns the parts of the time column that later rows share with the training rows.

    The date itself, its month and its day of the month would only let a learner memorise bursts of
    positives.
    """
    seconds = np.unique(seconds)
    days = np.unique(seconds // DAY)
    # Summer time alone gives a column of dates two hours.
    by_hour = len(days) > 2 and len(np.unique(seconds % DAY)) > 2
    by_weekday = len(days) >= MIN_DAYS_FOR_WEEKDAYS and np.median(np.diff(days)) < 7
    return tuple(part for part, used in (("hour", by_hour), ("weekday", by_weekday)) if used)


def fit_schema(
    source: Source, columns: list[Column], rows: Ints, outcomes: Outcomes, keeps_raw: bool
) -> Schema:
    """Fits the columns' levels and profiles on the training `rows`, whose `outcomes` are given."""
    fitted, levels = [], {}
    for column in columns:
        cells = source.frame[column.name]
        values = column.read(cells)[rows]
        # A user's own pipeline is given the levels as they are written, never hashed.
        column = fit_column(column, values, outcomes, may_hash=not keeps_raw)
        if column.kind == "category" and column.profile:
            # Fitting may have merged or hashed levels, so they are counted as they now read.
            values = column.read(cells)[rows]
            profile = replace(column.profile, level_counts=level_counts(values))
            column = replace(column, profile=profile)
        if column.kind in ("category", "boolean"):
            seen = sorted_levels(as_levels(values))
            levels[column.name] = {level: code for code, level in enumerate(seen)}
        fitted.append(column)
    dtypes = {column.name: source.frame[column.name].dtype for column in columns}
    categories = {name: dtype.categories for name, dtype in dtypes.items() if dtype == "category"}
    return Schema(
        tuple(fitted),
        levels,
        source.layout,
        sparse_width=0 if source.sparse is None else source.sparse.shape[1],
        keeps_raw=keeps_raw,
        categorical_dtypes=tuple(categories),
        numeric_categories=tuple(
            name for name, each in categories.items() if each.dtype.kind in "iuf"
        ),
    )
