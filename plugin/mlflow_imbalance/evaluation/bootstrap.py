"""Represents bootstrap resamples as counts, so that a metric is computed for all at once."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import safe_divide
from mlflow_imbalance.model.array_types import Floats, Ints

# Units beyond this are merged at random. They stay independent, and are far quicker to resample.
MAX_UNITS = 1000
TIME_BLOCKS, MIN_TIME_BLOCKS = 25, 10


@dataclass(frozen=True)
class Resamples:
    """Holds bootstrap resamples of units, which are rows, groups or blocks of time.

    `counts[b, u]` is how often resample b holds unit u, and `unit_of_row` maps rows to units.
    `prevalence`, if set, is the share of positives that each resample is weighted to.
    """

    unit_of_row: Ints
    counts: Floats
    prevalence: Floats | None = None

    @classmethod
    def whole(cls, rows: int) -> "Resamples":
        """Returns a single resample that holds every row once."""
        return cls(np.zeros(rows, dtype=np.int64), np.ones((1, 1)))

    def with_out_of_bag(self) -> "Resamples":
        """Returns these resamples, followed by the out-of-bag units of each."""
        return Resamples(self.unit_of_row, np.vstack([self.counts, self.counts == 0]))

    def with_rows(self, counts: Floats) -> "Resamples":
        """Appends one row, as a unit of its own, for each column of `counts`."""
        units = self.counts.shape[1] + np.arange(counts.shape[1])
        unit_of_row = np.append(self.unit_of_row, units)
        return Resamples(unit_of_row, np.hstack([self.counts, counts]), self.prevalence)


def time_blocks(time: Floats) -> Ints | None:
    """Returns each row's block of time; None if there are too few distinct times, as with years."""
    edges = np.quantile(time, np.linspace(0, 1, TIME_BLOCKS + 1)[1:-1])
    blocks = np.unique(np.searchsorted(edges, time, "right"), return_inverse=True)[1]
    return blocks if blocks.max() + 1 >= MIN_TIME_BLOCKS else None


def resampling_units(outcomes: Outcomes) -> Ints:
    """Returns the unit that each row is drawn with: its block of time, its group, or itself."""
    if outcomes.time is not None and (blocks := time_blocks(outcomes.time)) is not None:
        return blocks
    if outcomes.group is not None:
        # By first appearance, so that it does not matter which table the groups were numbered in.
        return pd.factorize(outcomes.group)[0]
    return np.arange(len(outcomes))


def bootstrap(outcomes: Outcomes, repeats: int, seed: int) -> Resamples:
    """Draws `repeats` resamples, keeping each group or block of time together."""
    rng = np.random.default_rng(seed)
    units = resampling_units(outcomes)
    # Merging units at random, not evenly, preserves the variance of the class counts.
    units = (rng.permutation(units.max() + 1) % MAX_UNITS)[units]
    count = int(units.max()) + 1
    draws = rng.integers(count, size=(repeats, count)) + count * np.arange(repeats)[:, None]
    counts = np.bincount(draws.ravel(), minlength=repeats * count).reshape(repeats, count)
    return Resamples(units, counts.astype(np.float64))


def as_stratified(table_rows: int, outcomes: Outcomes, resamples: Resamples) -> Resamples:
    """Narrows the resamples' prevalence, for rows from a stratified split of a larger table.

    Their share of positives is the table's, so it varies only as much as the table's does.
    """
    if outcomes.classes > 2 or not outcomes.independent or outcomes.is_weighted:
        return resamples
    share, drawn = outcomes.shares[1], WeightedSums(outcomes, resamples, None).mean(outcomes.y)
    shrinkage = np.sqrt(min(len(outcomes) / table_rows, 1))
    return replace(resamples, prevalence=share + shrinkage * (drawn - share))


class WeightedSums:
    """Computes weighted sums over rows, one for each resample, at the stated prevalence if any."""

    def __init__(self, outcomes: Outcomes, resamples: Resamples, prevalence: float | None) -> None:
        self.resamples, self.weight = resamples, outcomes.weight
        self.slot, self.counts = resamples.unit_of_row, resamples.counts
        stated = resamples.prevalence if prevalence is None else prevalence
        if stated is not None:
            positive, total = self.total(outcomes.y), self.total(1.0)
            scales = [
                safe_divide(total * (1 - stated), total - positive),
                safe_divide(total * stated, positive),
            ]
            self.slot = self.slot + outcomes.y * self.counts.shape[1]
            by_class = np.column_stack(scales)[:, :, None] * self.counts[:, None, :]
            self.counts = by_class.reshape(len(self.counts), -1)

    def total(self, values: np.ndarray | float) -> Floats:
        return self.counts @ np.bincount(self.slot, self.weight * values, self.counts.shape[1])

    def mean(self, values: np.ndarray) -> Floats:
        return safe_divide(self.total(values), self.total(1.0))

    def by_cell(self, cell: Ints, cells: int) -> Floats:
        """Returns the total weight of the rows in each cell, with shape (resamples, cells)."""
        if len(self.counts) == 1:
            return np.bincount(cell, self.weight * self.counts[0, self.slot], cells)[None]
        matrix = sparse.csr_array((self.weight, (cell, self.slot)), (cells, self.counts.shape[1]))
        return (matrix @ self.counts.T).T

    def row_weights(self, resample: int) -> Floats:
        return self.weight * self.counts[resample, self.slot]

    def drawn_rows(self, resample: int) -> Ints:
        """Returns the row indices of one resample, each as often as it was drawn."""
        times = self.resamples.counts[resample, self.resamples.unit_of_row]
        return np.repeat(np.arange(len(times)), times.astype(np.int64))
