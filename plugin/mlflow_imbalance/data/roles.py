"""The columns that are not features: label, weight, group, time and costs."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.kinds import infer_column
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.target import encode_labels, read_target
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Flags, Floats, Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.settings import ReadOptions, TableOptions

NAMES_SHOWN = 12


@dataclass(frozen=True)
class Roles:
    """How outcomes are read, from the training table and from any later one."""

    target: str
    labels: tuple[Any, ...]
    one_against_rest: bool = False
    weight: Column | None = None
    group: Column | None = None
    time: Column | None = None
    costs: tuple[Column, ...] = ()

    def read(self, table: pd.DataFrame) -> tuple[Ints, Outcomes]:
        """The positions of the rows that have a label and some weight, and their outcomes."""
        require_columns(table, "--target", [self.target])
        y = encode_labels(self.target, table[self.target], self.labels, self.one_against_rest)
        used = y >= 0
        weight = np.ones(len(y))
        if self.weight is not None:
            weight = complete_numbers(table, self.weight, "--weight", used)
            if (weight[used] < 0).any():
                raise InputError(f"--weight {self.weight.name!r} has negative values. Fix them.")
            used &= weight > 0
        time = None if self.time is None else complete_numbers(table, self.time, "--time", used)
        group = None if self.group is None else group_codes(table, self.group)
        amounts = {column.name: cost_amounts(table, column, y, used) for column in self.costs}
        rows = np.flatnonzero(used)
        return rows, Outcomes(y, len(self.labels), weight, group, time, amounts).take(rows)


def find_roles(
    table: pd.DataFrame, options: TableOptions, reading: ReadOptions, cost_names: Sequence[str]
) -> Roles:
    if options.target is None:
        raise InputError(f"Say which column holds the label with --target. {columns_hint(table)}")

    def column(option: str, name: str | None, *kinds: Any) -> Column | None:
        if name is None:
            return None
        require_columns(table, option, [name])
        if name == options.target:
            raise InputError(f"{option} names the target, {name!r}. Choose another column.")
        found = infer_column(name, table[name], reading, options.kinds.get(name))
        return found if found.kind in kinds else infer_column(name, table[name], reading, kinds[0])

    require_columns(table, "--target", [options.target])
    target = read_target(options.target, table[options.target], options.positive)
    return Roles(
        options.target,
        target.labels,
        target.one_against_rest,
        column("--weight", options.weight, "number"),
        column("--group", options.group, "category"),
        column("--time", options.time, "date", "number"),
        tuple(filter(None, (column("A cost", name, "number") for name in cost_names))),
    )


def require_columns(table: pd.DataFrame, option: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in table.columns:
            folded = {other.casefold(): other for other in table.columns}
            closest = difflib.get_close_matches(name.casefold(), folded, n=1)
            hint = f"Did you mean {folded[closest[0]]!r}?" if closest else columns_hint(table)
            raise InputError(f"{option} names {name!r}, but the data has no such column. {hint}")


def columns_hint(table: pd.DataFrame) -> str:
    shown = ", ".join(map(repr, table.columns[:NAMES_SHOWN]))
    return f"The columns are {shown}{', ...' if table.shape[1] > NAMES_SHOWN else '.'}"


def complete_numbers(table: pd.DataFrame, column: Column, option: str, used: Flags) -> Floats:
    require_columns(table, option, [column.name])
    values = column.read(table[column.name])
    gaps = np.flatnonzero(used & ~np.isfinite(values))
    if len(gaps):
        raise InputError(
            f"{option} column {column.name!r} has no usable value in {len(gaps):,} rows, first "
            f"in row {gaps[0] + 1}. Fill them in or remove those rows."
        )
    return values


def group_codes(table: pd.DataFrame, column: Column) -> Ints:
    """A row without a group is a group of its own."""
    require_columns(table, "--group", [column.name])
    codes, seen = pd.factorize(column.read(table[column.name]))
    return np.where(codes < 0, len(seen) + np.arange(len(codes)), codes)


def cost_amounts(table: pd.DataFrame, column: Column, y: Ints, used: Flags) -> Floats:
    require_columns(table, "A cost", [column.name])
    amounts = np.nan_to_num(column.read(table[column.name]))
    for blank, filled in ((0, 1), (1, 0)):
        blanks, others = amounts[used & (y == blank)], amounts[used & (y == filled)]
        if min(len(blanks), len(others)) >= 5 and gives_away(blanks, others):
            raise InputError(
                f"The cost column {column.name!r} is filled in only for "
                f"{'positives' if filled else 'negatives'}, so it gives away the label and "
                "cannot be known when deciding. Use a column that every row has, or a number."
            )
    return complete_numbers(table, column, "The cost", used)


def gives_away(blanks: Floats, others: Floats) -> bool:
    placeholder = np.median(blanks)
    stray, filled = (blanks != placeholder).mean(), (others != placeholder).mean()
    if placeholder > 0:  # May be a real price that one class happens to share.
        return bool(stray <= 0.01 and filled >= 0.95)
    by_luck = (1 - filled) ** len(blanks)
    return bool(stray <= 0.02 * filled and filled * len(others) >= 5 and by_luck < 1e-4)
