"""Stops a batch in which a column that the model relies on is plainly broken."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.column_checks import (
    CHECKED_ROWS,
    FEWEST_TO_STOP,
    ColumnProblem,
    find_column_problems,
    listed_problems,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.importance import expected_rises
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import Parser
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.production.classifiers import NativeModel

FEWEST_TO_NOTE, SCORED_ROWS, MOST_WEIGHED = 20, 500, 20
# Of all that the model's probabilities tell about the rows.
RELIED_ON_SHARE = 0.1


def check_batch(model: NativeModel, cells: Any, parser: Parser, stop: bool = True) -> list[str]:
    """Returns a line about what is unusual in the model's columns, if anything is."""
    if not isinstance(cells, pd.DataFrame) or len(cells) < FEWEST_TO_NOTE:
        return []
    cells = cells.iloc[np.random.default_rng(0).permutation(len(cells))[:CHECKED_ROWS]]
    columns, levels = model.columns, model.predictor.schema.levels
    values = parser.parse(columns, cells)
    faults = find_column_problems(columns, cells, values, levels)
    plain = [fault for fault in faults if fault.plain]
    if stop and len(cells) >= FEWEST_TO_STOP and (broken := relied_on(model, values, plain)):
        raise InputError(
            f"The batch looks broken: {listed_problems(broken)}. The model relies on "
            f"{'that column' if len(broken) == 1 else 'those columns'}, so its scores would be "
            "wrong. Mend the data or, if it is right, pass --no-check."
        )
    return [f"Unusual in these rows: {listed_problems(faults)}."] if faults else []


def relied_on(
    model: NativeModel, values: Mapping[str, Any], faults: list[ColumnProblem]
) -> list[ColumnProblem]:
    """The faults that matter to the scores, the worst first.

    Each column is filled twice with values like its training ones. It matters if the two fillings
    give clearly different probabilities, or if its broken values give yet others.
    """
    predictor, columns = model.predictor, {column.name: column for column in model.columns}
    costs = {column.name for column in predictor.cost_columns}
    # A cost decides by itself, and text cannot be made up.
    certain = [f for f in faults if f.column in costs or columns[f.column].kind == "text"]
    if certain or not faults or len(faults) > MOST_WEIGHED:
        return certain or faults
    random = np.random.default_rng(0)
    actual = {name: each[:SCORED_ROWS] for name, each in values.items()}
    rows = len(next(iter(actual.values())))

    def filled() -> dict[str, Any]:
        return {f.column: drawn(predictor, columns[f.column], rows, random) for f in faults}

    def probability(changes: Mapping[str, Any]) -> Floats:
        return predictor.probability(
            predictor.schema.assemble({**actual, **first, **changes}, rows)
        )

    def divergence(other: Floats) -> float:
        return float(expected_rises(np.concatenate([mended, other]), rows).mean())

    def harm(*names: str) -> float:
        changes = ({name: each[name] for name in names} for each in (second, actual))
        return max(divergence(probability(each)) for each in changes)

    first, second = filled(), filled()
    mended = probability({})
    least = RELIED_ON_SHARE * divergence(np.broadcast_to(mended.mean(axis=0), mended.shape))
    harms = {fault: harm(fault.column) for fault in faults}
    worst_first = sorted(faults, key=lambda fault: -harms[fault])
    alone = [fault for fault in worst_first if harms[fault] > least]
    return alone or (worst_first if len(faults) > 1 and harm(*first) > least else [])


def drawn(predictor: Predictor, column: Column, rows: int, random: np.random.Generator) -> Any:
    """Values like the column's training ones, as they are once parsed."""
    profile = column.profile
    assert profile is not None
    if column.kind in ("number", "date"):
        quantiles = profile.quantiles or (np.nan,)
        return np.interp(random.random(rows), np.linspace(0, 1, len(quantiles)), quantiles)
    dtype = object if column.kind == "category" else np.float64
    levels: Any = np.array(list(predictor.schema.levels[column.name]), dtype=dtype)
    counts = np.array(profile.level_counts or [1] * len(levels))
    return random.choice(levels, rows, p=counts / counts.sum())
