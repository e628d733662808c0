"""Decides which columns are features, and fixes their schema."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.profiling import (
    fit_column,
    independence_p_value,
    sorted_levels,
    with_level_counts,
)
from mlflow_imbalance.data.roles import Roles, require_columns
from mlflow_imbalance.data.type_inference import infer_column, infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.dates import DAY
from mlflow_imbalance.model.parsing import AS_TRAINED, Parser, has_text_like, matching_names
from mlflow_imbalance.model.schema import Layout, Schema, as_levels, date_parts
from mlflow_imbalance.settings import Settings

FEWEST_DAYS_FOR_WEEKDAYS, WEEKLY_SIGNIFICANCE = 14, 0.01


@dataclass(frozen=True)
class Source:
    """A table as the user gave it. Sparse features ride beside a frame of the other columns.

    `parser` reads its cells as a model's columns: a later table's knows that table's spelling.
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
    """A later table with its headers, apart from those `unchanged`, spelt as `names` spell them."""
    found = matching_names(names, source.frame.columns)
    renamed = {its: ours for ours, its in found.items() if its != ours and its not in unchanged}
    return replace(source, frame=source.frame.rename(columns=renamed)) if renamed else source


def choose_features(
    source: Source, settings: Settings, roles: Roles, training: Outcomes, keeps_raw: bool
) -> tuple[list[Column], dict[str, str]]:
    frame = source.frame
    require_columns(frame, "--drop", settings.drop)
    require_columns(frame, "--kinds", settings.kinds)
    require_columns(frame, "--subgroups", settings.subgroups)
    ignored = dict.fromkeys(settings.drop, "dropped with --drop")
    for option, role in {
        "--weight": roles.weight,
        "--group": roles.group,
        "--time": roles.time,
    }.items():
        if role is not None:
            ignored[role.name] = f"used for {option}"
    candidates = frame.drop(columns=[roles.target, *ignored])
    kinds = {name: kind for name, kind in settings.kinds.items() if name in candidates}
    # Without names, a column left out could not be told from the others in a later array.
    keep_all = keeps_raw or source.layout != "frame"
    columns, unusable = infer_features(candidates, settings, kinds, keep_all)
    if keeps_raw:
        # A pipeline was written for the words that the table has, such as yes and no.
        worded = [
            c.name for c in columns if c.kind == "boolean" and has_text_like(frame[c.name], "")
        ]
        as_words = {
            name: infer_column(name, frame[name], settings, "category")
            for name in worded
            if name not in kinds
        }
        columns = [as_words.get(column.name, column) for column in columns]
    ignored |= unusable
    time = None if keep_all or (roles.time and roles.time.name in settings.drop) else roles.time
    if time is not None and time.kind == "date" and training.time is not None:
        parts = recurring_parts(training.time)
        # A model that gains nothing by its time column should not need it to predict.
        if parts and (time.name in settings.kinds or follows_the_week(training.time, training.y)):
            columns.append(replace(time, date_parts=parts))
            del ignored[time.name]
    if not columns and source.sparse is None:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in ignored.items())
        raise InputError(
            f"No column is left to learn from ({reasons or 'there is only the target'}). "
            "Add columns, or keep one with --kinds."
        )
    return columns, ignored


def follows_the_week(seconds: Floats, y: Ints) -> bool:
    """Whether the classes' shares differ by the hour, by the weekday, or by both together."""
    hour, weekday = (date_parts(seconds)[part].astype(np.int64) for part in ("hour", "weekday"))
    groupings = (hour // 3, weekday, 4 * weekday + hour // 6)
    return min(independence_p_value(each, y) for each in groupings) < WEEKLY_SIGNIFICANCE


def recurring_parts(seconds: Floats) -> tuple[str, ...]:
    """The parts of the time column that later rows share with the training rows.

    The date itself, its month and its day of the month would only let a learner recall bursts.
    """
    seconds = np.unique(seconds)
    days = np.unique(seconds // DAY)
    # Summer time alone gives a column of dates two hours.
    by_hour = len(days) > 2 and len(np.unique(seconds % DAY)) > 2
    by_weekday = len(days) >= FEWEST_DAYS_FOR_WEEKDAYS and np.median(np.diff(days)) < 7
    return tuple(part for part, used in (("hour", by_hour), ("weekday", by_weekday)) if used)


def fit_schema(
    source: Source, columns: list[Column], rows: Ints, outcomes: Outcomes, keeps_raw: bool
) -> Schema:
    """Levels and profiles come from the training `rows` alone, whose `outcomes` these are."""
    fitted, levels = [], {}
    for column in columns:
        cells = source.frame[column.name]
        values = column.read(cells)[rows]
        # A user's own pipeline is given the levels as they are spelt.
        column = fit_column(column, values, outcomes, may_hash=not keeps_raw)
        if column.kind == "category":
            values = column.read(cells)[rows]
        if column.kind in ("category", "boolean"):
            seen = sorted_levels(as_levels(values))
            levels[column.name] = {level: code for code, level in enumerate(seen)}
        fitted.append(with_level_counts(column, values))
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
