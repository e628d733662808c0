"""Decides which columns are features, and fixes their schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mlflow_imbalance.data.kinds import infer_features
from mlflow_imbalance.data.roles import Roles, require_columns
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import Layout, Schema, as_levels
from mlflow_imbalance.settings import Settings


@dataclass(frozen=True)
class Source:
    """A table as the user gave it. Sparse features ride beside a frame of the other columns."""

    name: str
    frame: pd.DataFrame
    layout: Layout = "frame"
    sparse: Any = None

    @property
    def features(self) -> Any:
        return self.frame if self.sparse is None else self.sparse


def choose_features(
    source: Source, settings: Settings, roles: Roles, keeps_raw: bool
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
    ignored |= unusable
    if not columns and source.sparse is None:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in ignored.items())
        raise InputError(
            f"No column is left to learn from ({reasons or 'there is only the target'}). "
            "Add columns, or keep one with --kinds."
        )
    return columns, ignored


def fit_schema(
    source: Source, columns: list[Column], values: Mapping[str, Any], rows: Ints, keeps_raw: bool
) -> Schema:
    """Levels come from the training `rows` alone, in an order that row order cannot change."""
    levels = {}
    for column in columns:
        if column.kind in ("category", "boolean"):
            seen = sorted(set(as_levels(values[column.name][rows])), key=repr)
            levels[column.name] = {level: code for code, level in enumerate(seen)}
    return Schema(
        tuple(columns),
        levels,
        source.layout,
        sparse_width=0 if source.sparse is None else source.sparse.shape[1],
        keeps_raw=keeps_raw,
        categorical_dtypes=frozenset(
            column.name for column in columns if source.frame[column.name].dtype == "category"
        ),
    )
