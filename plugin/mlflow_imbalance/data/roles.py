"""Reads the columns that have a role other than feature: label, weight, group, time and costs."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.target import encode_labels, read_target
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import AS_TRAINED, Parser
from mlflow_imbalance.settings import ReadOptions, TableOptions

MAX_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Roles:
    """Says which columns hold the outcomes, and how to read them in training and in new data."""

    target: str
    labels: tuple[Any, ...]
    one_against_rest: bool = False
    weight: Column | None = None
    group: Column | None = None
    time: Column | None = None
    costs: tuple[Column, ...] = ()

    @property
    def names(self) -> list[str]:
        columns = (self.weight, self.group, self.time, *self.costs)
        return [self.target, *(column.name for column in columns if column)]

    def read(
        self, table: pd.DataFrame, parser: Parser = AS_TRAINED, features: Sequence[Column] = ()
    ) -> tuple[Ints, Outcomes]:
        """Returns the positions of the rows with a label and a positive weight, and their outcomes.

        The `features` help to detect the number and date formats of new data.
        """

        def parse(option: str, column: Column) -> Floats:
            require_columns(table, option, [column.name])
            return parser.parse([column], table, features)[column.name]

        require_columns(table, "--target", [self.target])
        y = encode_labels(self.target, table[self.target], self.labels, self.one_against_rest)
        used = y >= 0
        weight, time = np.ones(len(y)), None
        if self.weight is not None:
            weight = _require_finite(parse("--weight", self.weight), self.weight, "--weight", used)
            if (weight[used] < 0).any():
                raise InputError(f"--weight {self.weight.name!r} has negative values. Fix them.")
            used &= weight > 0
        if self.time is not None:
            time = _require_finite(parse("--time", self.time), self.time, "--time", used)
        group = None if self.group is None else _encode_groups(table, self.group)
        amounts = {c.name: _check_costs(parse("A cost", c), c, y, used) for c in self.costs}
        rows = np.flatnonzero(used)
        return rows, Outcomes(y, len(self.labels), weight, group, time, amounts).take(rows)


def find_roles(
    table: pd.DataFrame, options: TableOptions, reading: ReadOptions, cost_names: Sequence[str]
) -> Roles:
    """Finds the columns that the options name, and infers the labels and each column's format."""
    if options.target is None:
        raise InputError(f"Say which column holds the label with --target. {_list_columns(table)}")

    def column(option: str, name: str | None, *kinds: Any) -> Column | None:
        if name is None:
            return None
        require_columns(table, option, [name])
        if name == options.target:
            raise InputError(f"{option} names the target, {name!r}. Choose another column.")
        found = infer_column(name, table[name], reading, options.kinds.get(name))
        return found if found.kind in kinds else infer_column(name, table[name], reading, kinds[0])

    require_columns(table, "--target", [options.target])
    all_words = options.kinds.get(options.target) == "category"
    target = read_target(options.target, table[options.target], options.positive, all_words)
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
    """Refuses any of `names` that the table lacks, citing `option` and the closest match."""
    for name in names:
        if name not in table.columns:
            folded = {other.casefold(): other for other in table.columns}
            closest = difflib.get_close_matches(name.casefold(), folded, n=1)
            hint = f"Did you mean {folded[closest[0]]!r}?" if closest else _list_columns(table)
            raise InputError(f"{option} names {name!r}, but the data has no such column. {hint}")


def _list_columns(table: pd.DataFrame) -> str:
    shown = ", ".join(map(repr, table.columns[:MAX_NAMES_SHOWN]))
    return f"The columns are {shown}{', ...' if table.shape[1] > MAX_NAMES_SHOWN else '.'}"


def _require_finite(values: Floats, column: Column, option: str, used: Mask) -> Floats:
    """Returns `values`, after checking that every `used` row has a finite one."""
    missing = np.flatnonzero(used & ~np.isfinite(values))
    if len(missing):
        raise InputError(
            f"{option} column {column.name!r} has no usable value in {len(missing):,} rows, first "
            f"in row {missing[0] + 1}. Fill them in or remove those rows."
        )
    return values


def _encode_groups(table: pd.DataFrame, column: Column) -> Ints:
    """Returns a code for each row's group. A row without a group is a group of its own."""
    require_columns(table, "--group", [column.name])
    codes, seen = pd.factorize(column.read(table[column.name]))
    return np.where(codes < 0, len(seen) + np.arange(len(codes)), codes)


def _check_costs(values: Floats, column: Column, y: Ints, used: Mask) -> Floats:
    """Returns a cost column's values, and refuses one that is incomplete or leaks the label."""
    amounts = np.nan_to_num(values)
    for blank, filled in ((0, 1), (1, 0)):
        blanks, others = amounts[used & (y == blank)], amounts[used & (y == filled)]
        if min(len(blanks), len(others)) >= 5 and _leaks_label(blanks, others):
            raise InputError(
                f"The cost column {column.name!r} is filled in only for "
                f"{'positives' if filled else 'negatives'}, so it gives away the label and "
                "is not known at prediction time. Use a column that every row has, or a number."
            )
    return _require_finite(values, column, "The cost", used)


def _leaks_label(blanks: Floats, others: Floats) -> bool:
    """Tells whether one class, `blanks`, has a placeholder where the `others` have amounts."""
    placeholder = np.median(blanks)
    exceptions, filled = (blanks != placeholder).mean(), (others != placeholder).mean()
    if placeholder > 0:  # May be a real price that one class happens to share.
        return bool(exceptions <= 0.01 and filled >= 0.95)
    by_chance = (1 - filled) ** len(blanks)
    return bool(exceptions <= 0.02 * filled and filled * len(others) >= 5 and by_chance < 1e-4)
