"""Serves a predictor as an MLflow pyfunc, and parses the requests that reach it.

The scoring server reads CSV with `pandas.read_csv`, which may change cells, and does not say so.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from .array_types import Floats
from .cells import MISSING_MARKER, quote
from .columns import Column, has_more_decimals
from .errors import InputError
from .parsing import ScoringParser, Table, has_text_like
from .predictor import Predictor
from .storage import read_predictor

# MLflow gives every declared parameter a default of its own type, so None cannot be used.
NO_THRESHOLD = -1.0


class RequestParser(ScoringParser):
    """Restores what a CSV parser has clearly changed, and refuses what it may have changed."""

    def _read(self, column: Column, cells: pd.Series, table: Table) -> Any:
        if table.frame.index.dtype.kind == "f" and table.frame.index.name is None:
            raise InputError(
                "The rows have more cells than the header has names, so the columns have shifted. "
                "Remove the separator at the end of each line."
            )
        refuse_lost_level(column, cells)
        values = super()._read(column, cells, table)
        is_float = column.kind == "number" and cells.dtype.kind == "f"
        return with_thousands_restored(column, values) if is_float else values


def refuse_lost_level(column: Column, cells: pd.Series) -> None:
    """Refuses missing values that may have been the level `None` before a CSV parser read them.

    They are accepted if that level, or a JSON null, has survived elsewhere in the column.
    """
    if not column.na_levels or not cells.hasnans:
        return
    if has_text_like(cells, "^(?:NA|None)$") or any(cell is None for cell in cells.tolist()):
        return
    level = column.na_levels[0]
    raise InputError(
        f"Column {column.name!r} has missing values, and a CSV parser turns its level {level!r} "
        f"into one too. Write a missing value as {MISSING_MARKER!r} and, in CSV, that level as "
        f"{level.lower()!r}."
    )


def with_thousands_restored(column: Column, values: Floats) -> Floats:
    """Undoes a CSV parser's reading of 1.234 as a fraction, where it stood for 1234."""
    profile, has_points = column.profile, column.has_thousands and column.decimal == ","
    if profile is None or profile.decimals > (2 if has_points else 0) or not profile.magnitudes:
        return values
    known = np.isfinite(values) & (values != 0)
    sizes = np.abs(values[known])
    if (
        not len(sizes)
        or sizes.min() < 1
        or sizes.max() >= 1000
        or has_more_decimals(sizes, 3).any()
    ):
        return values
    too_fine = has_more_decimals(sizes, profile.decimals)
    grouped, plain = (profile.are_within(each) for each in (1000 * sizes, sizes))
    if not has_points:
        ambiguous = too_fine & grouped.all() & ~plain.any()
    elif has_more_decimals(sizes, 2).any():
        ambiguous = grouped & plain & ~too_fine
        if not ambiguous.any():
            restored = values.copy()
            restored[known] = np.round(values[known] * np.where(too_fine | grouped, 1000, 1), 2)
            return restored
    else:
        # Whole numbers become floats only beside a missing value or a point, as in 2.000.
        saw_a_point = profile.decimals == 0 and not np.isnan(values).any() and grouped.all()
        ambiguous = grouped & (too_fine | saw_a_point)
    if ambiguous.any():
        raise InputError(
            f"Column {column.name!r} holds {quote(values[known][ambiguous][0])}, which a CSV "
            "parser may have made of a number with points between thousands. Send it as a whole "
            "number, or as text in JSON."
        )
    return values


class RequestError(MlflowException, InputError):
    """Reports bad input as an MlflowException, whose message alone the server passes on."""


class ServedModel:
    """Is the object that `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.predictor = read_predictor(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        threshold = (params or {}).get("threshold", NO_THRESHOLD)
        try:
            given = None if threshold == NO_THRESHOLD else threshold
            return self.predictor.predict(table, given, RequestParser())
        except InputError as error:
            raise RequestError(str(error), BAD_REQUEST) from None

    def get_raw_model(self) -> Predictor:
        return self.predictor


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
