"""Decision rules: from probabilities, and a row's own costs, to a class."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .array_types import Floats, Ints
from .errors import InputError
from .serialization import stored

Amounts = Mapping[str, Floats]
"""The columns that costs are read from, by name."""


@stored("cost")
@dataclass(frozen=True)
class Cost:
    """A number, or that number times a column."""

    factor: float = 0.0
    column: str | None = None

    def of(self, amounts: Amounts) -> Floats | float:
        return self.factor if self.column is None else self.factor * amounts[self.column]

    def __str__(self) -> str:
        if self.column is None:
            return f"{self.factor:g}"
        return self.column if self.factor == 1 else f"{self.factor:g}*{self.column}"


@stored("costs")
@dataclass(frozen=True)
class Costs:
    fp: Cost
    fn: Cost
    tp: Cost = Cost()
    tn: Cost = Cost()

    @property
    def columns(self) -> list[str]:
        cells = (self.fp, self.fn, self.tp, self.tn)
        return sorted({cell.column for cell in cells if cell.column is not None})

    def gain(self, probability: Floats, amounts: Amounts) -> Floats:
        """How much less a row is expected to cost when it is flagged."""
        if_positive = self.fn.of(amounts) - self.tp.of(amounts)
        if_negative = self.tn.of(amounts) - self.fp.of(amounts)
        return probability * if_positive + (1 - probability) * if_negative

    def priority(self, probability: Floats, amounts: Amounts) -> Floats:
        """The gain, except that a false alert is never taken for one.

        A negative amount, such as a refund's, would otherwise get its row flagged for being
        unlikely to be positive.
        """
        if_positive = self.fn.of(amounts) - self.tp.of(amounts)
        false_alert = np.abs(self.fp.of(amounts) - self.tn.of(amounts))
        return probability * if_positive - (1 - probability) * false_alert

    def incurred(self, y: Ints, decision: Ints, amounts: Amounts) -> Floats:
        flagged = np.where(y == 1, self.tp.of(amounts), self.fp.of(amounts))
        passed = np.where(y == 1, self.fn.of(amounts), self.tn.of(amounts))
        return np.where(decision == 1, flagged, passed)


@stored("cost_matrix")
@dataclass(frozen=True)
class CostMatrix:
    """Costs for several classes: rows are the true class, columns the predicted one."""

    cells: Floats

    @property
    def columns(self) -> list[str]:
        return []

    def incurred(self, y: Ints, decision: Ints, amounts: Amounts) -> Floats:
        return self.cells[y, decision]


@stored("threshold_rule")
@dataclass(frozen=True)
class ThresholdRule:
    """Flags rows whose probability, or expected gain under `row_costs`, reaches `threshold`."""

    threshold: float
    row_costs: Costs | None = None

    @classmethod
    def given(cls, threshold: float) -> "ThresholdRule":
        """A user's own threshold on the probability."""
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold is {threshold}, but must be from 0 to 1.")
        return cls(threshold)

    def priority(self, probability: Floats, amounts: Amounts) -> Floats:
        if self.row_costs is None:
            return probability
        return self.row_costs.priority(probability, amounts)

    def decide(self, probability: Floats, amounts: Amounts) -> Ints:
        return (self.priority(probability, amounts) >= self.threshold).astype(np.int64)


@stored("minimum_cost_rule")
@dataclass(frozen=True)
class MinimumCostRule:
    """Picks the class with the least expected cost."""

    costs: CostMatrix

    def decide(self, probability: Floats, amounts: Amounts) -> Ints:
        return np.argmin(probability @ self.costs.cells, axis=1)


Rule = ThresholdRule | MinimumCostRule


def probability_threshold(rule: Rule) -> float | None:
    """None where no single threshold on the probability describes the rule."""
    return rule.threshold if isinstance(rule, ThresholdRule) and rule.row_costs is None else None
