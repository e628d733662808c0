"""Defines decision rules, which turn probabilities and a row's own costs into a class."""

from collections.abc import Mapping

import numpy as np

from .array_types import Floats, Ints
from .errors import InputError
from .serialization import stored

Amounts = Mapping[str, Floats]
"""Holds the columns that costs are read from, by name."""


@stored("cost")
class Cost:
    """Holds one cost: a number, or that number times a column."""

    factor: float = 0.0
    column: str | None = None

    def of(self, amounts: Amounts) -> Floats | float:
        return self.factor if self.column is None else self.factor * amounts[self.column]

    def __str__(self) -> str:
        if self.column is None:
            return f"{self.factor:g}"
        return self.column if self.factor == 1 else f"{self.factor:g}*{self.column}"


@stored("costs")
class Costs:
    """Holds the costs of a false positive, false negative, true positive and true negative."""

    fp: Cost
    fn: Cost
    tp: Cost = Cost()
    tn: Cost = Cost()

    @property
    def columns(self) -> list[str]:
        cells = (self.fp, self.fn, self.tp, self.tn)
        return sorted({cell.column for cell in cells if cell.column is not None})

    def gain(self, probability: Floats, amounts: Amounts) -> Floats:
        """Returns how much less each row is expected to cost if it is predicted positive."""
        if_positive = self.fn.of(amounts) - self.tp.of(amounts)
        if_negative = self.tn.of(amounts) - self.fp.of(amounts)
        return probability * if_positive + (1 - probability) * if_negative

    def priority(self, probability: Floats, amounts: Amounts) -> Floats:
        """Returns the expected gain, never counting a false positive as a gain.

        Otherwise a row with a negative amount, such as a refund, would be predicted positive for
        being unlikely to be positive.
        """
        if_positive = self.fn.of(amounts) - self.tp.of(amounts)
        false_positive = np.abs(self.fp.of(amounts) - self.tn.of(amounts))
        return probability * if_positive - (1 - probability) * false_positive

    def incurred(self, y: Ints, decision: Ints, amounts: Amounts) -> Floats:
        """Returns the cost of each row's decision, given its true label."""
        as_positive = np.where(y == 1, self.tp.of(amounts), self.fp.of(amounts))
        as_negative = np.where(y == 1, self.fn.of(amounts), self.tn.of(amounts))
        return np.where(decision == 1, as_positive, as_negative)


@stored("cost_matrix")
class CostMatrix:
    """Holds multiclass costs: a row for each true class, and a column for each predicted one."""

    cells: Floats

    @property
    def columns(self) -> list[str]:
        return []

    def incurred(self, y: Ints, decision: Ints, amounts: Amounts) -> Floats:
        return self.cells[y, decision]


@stored("threshold_rule")
class ThresholdRule:
    """Predicts positive when the probability, or the gain by `row_costs`, reaches `threshold`."""

    threshold: float
    row_costs: Costs | None = None

    @classmethod
    def given(cls, threshold: float) -> "ThresholdRule":
        """Makes the rule for a user's own threshold on the probability."""
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold is {threshold}, but must be from 0 to 1.")
        return cls(threshold)

    def priority(self, probability: Floats, amounts: Amounts) -> Floats:
        """Returns the values that the threshold is applied to."""
        if self.row_costs is None:
            return probability
        return self.row_costs.priority(probability, amounts)

    def decide(self, probability: Floats, amounts: Amounts) -> Ints:
        return (self.priority(probability, amounts) >= self.threshold).astype(np.int64)


@stored("minimum_cost_rule")
class MinimumCostRule:
    """Picks the class with the least expected cost."""

    costs: CostMatrix

    def decide(self, probability: Floats, amounts: Amounts) -> Ints:
        return np.argmin(probability @ self.costs.cells, axis=1)


Rule = ThresholdRule | MinimumCostRule


def probability_threshold(rule: Rule) -> float | None:
    """Returns a rule's threshold on the probability, or None if it does not have just one."""
    return rule.threshold if isinstance(rule, ThresholdRule) and rule.row_costs is None else None
