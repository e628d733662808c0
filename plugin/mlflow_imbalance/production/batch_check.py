"""Stops the scoring of a batch in which a column that the model relies on is clearly broken."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.column_checks import (
    CHECKED_ROWS,
    MIN_ROWS_TO_STOP,
    ColumnProblem,
    describe_problems,
    find_column_problems,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.importance import expected_loss_increase
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import Parser
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.production.classifiers import NativeModel

MIN_ROWS_TO_CHECK, SCORED_ROWS, MAX_PROBLEMS_TESTED = 20, 500, 20
# A column matters if it accounts for this share of the information in the model's probabilities.
MIN_IMPACT_SHARE = 0.1


def check_batch(model: NativeModel, cells: Any, parser: Parser, stop: bool = True) -> list[str]:
    """Compares a batch with the training data, and returns a note on any unusual columns.

    With `stop`, it raises an InputError if a column that the model relies on is clearly broken.
    """
    if not isinstance(cells, pd.DataFrame) or len(cells) < MIN_ROWS_TO_CHECK:
        return []
    cells = cells.iloc[np.random.default_rng(0).permutation(len(cells))[:CHECKED_ROWS]]
    columns, levels = model.columns, model.predictor.schema.levels
    values = parser.parse(columns, cells)
    problems = find_column_problems(columns, cells, values, levels)
    clear = [problem for problem in problems if problem.is_broken]
    if (
        stop
        and len(cells) >= MIN_ROWS_TO_STOP
        and (broken := harmful_problems(model, values, clear))
    ):
        raise InputError(
            f"The batch looks broken: {describe_problems(broken)}. The model relies on "
            f"{'that column' if len(broken) == 1 else 'those columns'}, so its scores would be "
            "wrong. Fix the data or, if it is correct, pass --no-check."
        )
    return [f"Unusual in these rows: {describe_problems(problems)}."] if problems else []


def harmful_problems(
    model: NativeModel, values: Mapping[str, Any], problems: list[ColumnProblem]
) -> list[ColumnProblem]:
    """Returns the column problems that affect the scores, the worst first.

    Each column is replaced twice by values like its training ones. It matters if the two
    replacements give clearly different probabilities, or if its broken values give yet others.
    """
    predictor, columns = model.predictor, {column.name: column for column in model.columns}
    costs = {column.name for column in predictor.cost_columns}
    # A cost column enters the decision directly, and text cannot be sampled, so both always count.
    certain = [p for p in problems if p.column in costs or columns[p.column].kind == "text"]
    if certain or not problems or len(problems) > MAX_PROBLEMS_TESTED:
        return certain or problems
    random = np.random.default_rng(0)
    actual = {name: each[:SCORED_ROWS] for name, each in values.items()}
    rows = len(next(iter(actual.values())))

    def replacements() -> dict[str, Any]:
        return {
            p.column: sample_values(predictor, columns[p.column], rows, random) for p in problems
        }

    def probability(changes: dict[str, Any]) -> Floats:
        return predictor.probability(predictor.schema.assemble(actual | first | changes, rows))

    def divergence(other: Floats) -> float:
        return float(expected_loss_increase(np.concatenate([repaired, other]), rows).mean())

    def impact(*names: str) -> float:
        changes = ({name: each[name] for name in names} for each in (second, actual))
        return max(divergence(probability(each)) for each in changes)

    first, second = replacements(), replacements()
    repaired = probability({})
    constant = np.broadcast_to(repaired.mean(axis=0), repaired.shape)
    min_impact = MIN_IMPACT_SHARE * divergence(constant)
    impacts = {problem: impact(problem.column) for problem in problems}
    worst_first = sorted(problems, key=lambda problem: -impacts[problem])
    alone = [problem for problem in worst_first if impacts[problem] > min_impact]
    return alone or (worst_first if len(problems) > 1 and impact(*first) > min_impact else [])


def sample_values(
    predictor: Predictor, column: Column, rows: int, random: np.random.Generator
) -> Any:
    """Draws parsed values from the column's training distribution."""
    profile = column.profile
    assert profile is not None
    if column.kind in ("number", "date"):
        quantiles = profile.quantiles or (np.nan,)
        return np.interp(random.random(rows), np.linspace(0, 1, len(quantiles)), quantiles)
    dtype = object if column.kind == "category" else np.float64
    levels: Any = np.array(list(predictor.schema.levels[column.name]), dtype=dtype)
    counts = np.array(profile.level_counts or [1] * len(levels))
    return random.choice(levels, rows, p=counts / counts.sum())
