"""Reads misclassification costs from the options, and checks that they leave a real choice."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.target import label_key
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.files import read_table
from mlflow_imbalance.model.parsing import AS_TRAINED
from mlflow_imbalance.model.rules import Cost, CostMatrix, Costs
from mlflow_imbalance.settings import DecisionOptions, ReadOptions

# Each error's cell, the cell of the correct prediction for the same class, and the error's name.
ERRORS = (("fp", "tn", "false positive"), ("fn", "tp", "false negative"))


def parse_cost(option: str, text: str | None) -> Cost:
    """Parses a number, a column, minus a column, or a number times a column in either order."""
    if text is None:
        return Cost()
    left, _, right = (part.strip() for part in text.partition("*"))
    head, _, last = (part.strip() for part in text.rpartition("*"))
    if (factor := parse_number(left)) is not None:
        cost = Cost(factor, right or None)
    elif (factor := parse_number(last)) is not None:
        cost = Cost(factor, head)
    elif left.startswith("-"):
        cost = Cost(-1.0, text.strip()[1:].strip())
    else:
        cost = Cost(1.0, text.strip())
    if not math.isfinite(cost.factor):
        raise InputError(f"{option} is {text!r}, but a cost must be finite.")
    return cost


def parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def parse_cost_options(options: DecisionOptions) -> Costs | None:
    """Parses `--cost-fp`, `--cost-fn`, `--cost-tp` and `--cost-tn`; None if none is given."""
    cells = {name: getattr(options, f"cost_{name}") for name in ("fp", "fn", "tp", "tn")}
    if all(text is None for text in cells.values()):
        return None
    if options.cost_matrix is not None:
        raise InputError("Give either --cost-matrix or options like --cost-fp, but not both.")
    for error, right, error_name in ERRORS:
        if cells[error] is None and cells[right] is None:
            raise InputError(f"Costs need --cost-{error} too: what does a {error_name} cost?")
    return Costs(**{name: parse_cost(f"--cost-{name}", text) for name, text in cells.items()})


def cost_column_names(options: DecisionOptions) -> list[str]:
    """Returns the names of the columns that per-row costs are read from."""
    costs = parse_cost_options(options)
    return costs.columns if costs else []


def read_costs(options: DecisionOptions, labels: Sequence[Any]) -> Costs | CostMatrix | None:
    """Returns the validated costs: `Costs` for two classes, and a `CostMatrix` for more."""
    costs = parse_cost_options(options)
    if costs is not None and len(labels) > 2:
        raise InputError(
            f"The target has {len(labels)} classes, and --cost-fp and --cost-fn need two. Give "
            "a --cost-matrix, or set one class against the rest with --positive."
        )
    if options.cost_matrix is not None:
        cells = read_matrix(options.cost_matrix, labels)
        validate_matrix(cells, labels)
        if len(labels) > 2:
            return CostMatrix(cells)
        (tn, fp), (fn, tp) = ([Cost(float(cell)) for cell in row] for row in cells)
        costs = Costs(fp, fn, tp, tn)
    return costs and validate_cells(costs)


def validate_cells(costs: Costs) -> Costs:
    """Returns the costs, after checking that each error costs more than a correct prediction."""
    for error, right, _ in ERRORS:
        wrong, correct = getattr(costs, error), getattr(costs, right)
        if wrong.column is correct.column is None and wrong.factor <= correct.factor:
            raise InputError(
                f"--cost-{error} ({wrong}) must be more than --cost-{right} ({correct}): when an "
                "error costs no more than a correct prediction, it is always cheapest to predict "
                "the same class. Give a gain as a negative cost."
            )
    return costs


def validate_cost_columns(costs: Costs | CostMatrix | None, outcomes: Outcomes) -> None:
    """Rejects cost columns that make most errors profitable, as when debits are negative."""
    if not isinstance(costs, Costs) or not len(outcomes):
        return
    for error, right, error_name in ERRORS:
        wrong, correct = getattr(costs, error), getattr(costs, right)
        if wrong.column is correct.column is None:
            continue
        extra = wrong.of(outcomes.amounts) - correct.of(outcomes.amounts)
        cost = wrong if wrong.column else correct
        negative = np.mean(np.asarray(wrong.of(outcomes.amounts)) < 0) > 0.5
        if np.all(extra <= 0) or (negative and np.mean(extra < 0) > 0.5):
            flipped = shlex.quote(f"--cost-{error}={replace(wrong, factor=-wrong.factor)}")
            hint = f"If a negative value means a loss, pass {flipped}."
            raise InputError(
                f"With the cost column {cost.column!r}, a {error_name} costs no more than a "
                f"correct prediction in {np.mean(extra <= 0):.0%} of the rows. "
                + (hint if negative else "Check the column's values.")
            )


def validate_matrix(cells: np.ndarray, labels: Sequence[Any]) -> None:
    """Rejects a matrix in which an error is rewarded, or one prediction is always best."""
    for k, label in enumerate(labels):
        if cells[k].min() < cells[k, k]:
            raise InputError(
                f"In --cost-matrix, an error on a true {label!r} is cheaper than a correct "
                "prediction. Check that rows are the true class, and columns the predicted one."
            )
        if (cells[:, k] == cells.min(axis=1)).all():
            raise InputError(
                f"In --cost-matrix, predicting {label!r} never costs more than a correct "
                "prediction, which leaves nothing to decide. Give that error a higher cost."
            )


def read_matrix(source: Any, labels: Sequence[Any]) -> np.ndarray:
    """Reads a cost matrix, and returns its cells in the order of `labels`.

    `source` is a file, DataFrame or dict with the labels on both axes, or an array that is already
    in that order.
    """
    if isinstance(source, str | Path):
        options = ReadOptions(header=True, skip_last_rows=0)
        table = read_table(Path(source), options)
        columns = [infer_column(name, table[name], options, "number") for name in table.columns[1:]]
        source = pd.DataFrame(AS_TRAINED.parse(columns, table), index=table.iloc[:, 0])
    if isinstance(source, pd.DataFrame | dict):
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source).T
        frame = frame.rename(index=label_key, columns=label_key)
        keys = list(map(label_key, labels))
        if not sorted(frame.index) == sorted(frame.columns) == sorted(keys):
            raise InputError(
                "--cost-matrix must name each class once in its first column (true) and once "
                f"in its header (predicted): {', '.join(map(str, labels))}."
            )
        source = frame.loc[keys, keys]
    try:
        cells = np.asarray(source, dtype=np.float64)
    except (TypeError, ValueError):
        cells = np.empty(0)
    if cells.shape != (len(labels), len(labels)) or not np.isfinite(cells).all():
        raise InputError(f"--cost-matrix must hold {len(labels)} by {len(labels)} finite numbers.")
    return cells


def unit_costs(classes: int) -> Costs | CostMatrix:
    """Returns the costs under which every error costs 1."""
    return Costs(Cost(1.0), Cost(1.0)) if classes == 2 else CostMatrix(1 - np.eye(classes))


def bayes_threshold(costs: Costs) -> float:
    """Returns the threshold at which both predictions have the same expected cost.

    It is a probability if the costs are constant. With per-row costs it applies to the expected
    gain, and is just above 0.
    """
    if costs.columns:
        return float(np.finfo(np.float64).tiny)
    extra_fp, extra_fn = costs.fp.factor - costs.tn.factor, costs.fn.factor - costs.tp.factor
    return extra_fp / (extra_fp + extra_fn)
