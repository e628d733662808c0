"""Reads costs from the options, and refuses those that leave nothing to decide."""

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


def parse_cost(option: str, text: str | None) -> Cost:
    """A number, a column, minus a column, or a number times a column in either order."""
    if text is None:
        return Cost()
    left, _, right = (part.strip() for part in text.partition("*"))
    _, _, last = (part.strip() for part in text.rpartition("*"))
    if (factor := as_number(left)) is not None:
        cost = Cost(factor, right or None)
    elif (factor := as_number(last)) is not None:
        cost = Cost(factor, text.rpartition("*")[0].strip())
    elif left.startswith("-"):
        cost = Cost(-1.0, text.strip()[1:].strip())
    else:
        cost = Cost(1.0, text.strip())
    if not math.isfinite(cost.factor):
        raise InputError(f"{option} is {text!r}, but a cost must be finite.")
    return cost


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def parse_cells(options: DecisionOptions) -> Costs | None:
    cells = {name: getattr(options, f"cost_{name}") for name in ("fp", "fn", "tp", "tn")}
    if all(text is None for text in cells.values()):
        return None
    if options.cost_matrix is not None:
        raise InputError("Give either --cost-matrix or --cost-fp and its fellows, not both.")
    for error, right, meaning in (("fp", "tn", "false alert"), ("fn", "tp", "miss")):
        if cells[error] is None and cells[right] is None:
            raise InputError(f"Costs need --cost-{error} too: what does a {meaning} cost?")
    return Costs(**{name: parse_cost(f"--cost-{name}", text) for name, text in cells.items()})


def cost_names(options: DecisionOptions) -> list[str]:
    """The columns that per-row costs are read from."""
    costs = parse_cells(options)
    return costs.columns if costs else []


def read_costs(options: DecisionOptions, labels: Sequence[Any]) -> Costs | CostMatrix | None:
    costs = parse_cells(options)
    if costs is not None and len(labels) > 2:
        raise InputError(
            f"The target has {len(labels)} classes, and --cost-fp and --cost-fn need two. Give "
            "a --cost-matrix, or name one class with --positive."
        )
    if options.cost_matrix is not None:
        cells = read_matrix(options.cost_matrix, labels)
        matrix = checked_matrix(cells, labels)
        if len(labels) > 2:
            return matrix
        (tn, fp), (fn, tp) = ([Cost(float(cell)) for cell in row] for row in cells)
        costs = Costs(fp, fn, tp, tn)
    return costs and checked_cells(costs)


def checked_cells(costs: Costs) -> Costs:
    for error, right in (("fp", "tn"), ("fn", "tp")):
        wrong, correct = getattr(costs, error), getattr(costs, right)
        if wrong.column is correct.column is None and wrong.factor <= correct.factor:
            raise InputError(
                f"--cost-{error} ({wrong}) must be more than --cost-{right} ({correct}): when an "
                "error costs no more than the right answer, one decision wins for every row. "
                "Give a gain as a negative cost."
            )
    return costs


def require_usable_amounts(costs: Costs | CostMatrix | None, outcomes: Outcomes) -> None:
    """Refuses cost columns under which errors mostly pay, as when debits are negative."""
    if not isinstance(costs, Costs) or not len(outcomes):
        return
    for error, right, meaning in (("fp", "tn", "a false alert"), ("fn", "tp", "a miss")):
        wrong, correct = getattr(costs, error), getattr(costs, right)
        if wrong.column is correct.column is None:
            continue
        extra = wrong.of(outcomes.amounts) - correct.of(outcomes.amounts)
        cost = wrong if wrong.column else correct
        negative = np.mean(np.asarray(wrong.of(outcomes.amounts)) < 0) > 0.5
        if np.all(extra <= 0) or (negative and np.mean(extra < 0) > 0.5):
            flipped = shlex.quote(f"--cost-{error}={replace(wrong, factor=-wrong.factor)}")
            way_out = f"If its sign marks a debit, pass {flipped}." if negative else "Check it."
            raise InputError(
                f"By the cost column {cost.column!r}, {meaning} costs no more than the right "
                f"answer in {np.mean(extra <= 0):.0%} of the rows. {way_out}"
            )


def checked_matrix(cells: np.ndarray, labels: Sequence[Any]) -> CostMatrix:
    for k, label in enumerate(labels):
        if cells[k].min() < cells[k, k]:
            raise InputError(
                f"In --cost-matrix, an error on a true {label!r} is cheaper than the right "
                "answer. Rows are the true class, and columns the predicted one."
            )
        if (cells[:, k] == cells.min(axis=1)).all():
            raise InputError(
                f"In --cost-matrix, always answering {label!r} is never worse than the right "
                "answer, which leaves nothing to decide. Give that error a cost."
            )
    return CostMatrix(cells)


def read_matrix(source: Any, labels: Sequence[Any]) -> np.ndarray:
    """From a file or frame with the labels on both axes, or an array in the labels' order."""
    if isinstance(source, str | Path):
        reading = ReadOptions(header=True, skip_last_rows=0)
        table = read_table(Path(source), reading)
        columns = [infer_column(name, table[name], reading, "number") for name in table.columns[1:]]
        source = pd.DataFrame(AS_TRAINED.parse(columns, table), index=table.iloc[:, 0])
    if isinstance(source, pd.DataFrame | dict):
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source).T
        frame = frame.rename(index=label_key, columns=label_key)
        wanted = list(map(label_key, labels))
        if not sorted(frame.index) == sorted(frame.columns) == sorted(wanted):
            raise InputError(
                "--cost-matrix must name each class once in its first column (true) and once "
                f"in its header (predicted): {', '.join(map(str, labels))}."
            )
        source = frame.loc[wanted, wanted]
    try:
        cells = np.asarray(source, dtype=np.float64)
    except (TypeError, ValueError):
        cells = np.empty(0)
    if cells.shape != (len(labels), len(labels)) or not np.isfinite(cells).all():
        raise InputError(f"--cost-matrix must hold {len(labels)} by {len(labels)} finite numbers.")
    return cells


def unit_costs(classes: int) -> Costs | CostMatrix:
    """Every error counts one."""
    return Costs(Cost(1.0), Cost(1.0)) if classes == 2 else CostMatrix(1 - np.eye(classes))


def bayes_threshold(costs: Costs) -> float:
    """Where flagging and passing are expected to cost the same: a probability, or no gain."""
    if costs.columns:
        return float(np.finfo(np.float64).tiny)
    false_alert, miss = costs.fp.factor - costs.tn.factor, costs.fn.factor - costs.tp.factor
    return false_alert / (false_alert + miss)
