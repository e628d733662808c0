"""Bootstrap resamples as counts, so that a metric is computed for all of them at once."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.threshold_curve import safe_divide
from mlflow_imbalance.model.array_types import Floats, Ints

# Random bundles of independent units are independent too, and far quicker to resample.
MAX_UNITS = 1000
TIME_BLOCKS = 25


@dataclass(frozen=True)
class Resamples:
    """`counts[b, u]` is how often resample b holds unit u; `unit_of_row` maps rows to units.

    `prevalence`, if set, is the share of positives that each resample is weighted to.
    """

    unit_of_row: Ints
    counts: Floats
    prevalence: Floats | None = None

    @classmethod
    def whole(cls, rows: int) -> "Resamples":
        return cls(np.zeros(rows, dtype=np.int64), np.ones((1, 1)))

    def with_left_out(self) -> "Resamples":
        """These resamples, followed by the units that each of them left out."""
        return Resamples(self.unit_of_row, np.vstack([self.counts, self.counts == 0]))

    def with_rows(self, counts: Floats) -> "Resamples":
        """For one more row, a unit by itself, for each column of `counts`."""
        units = self.counts.shape[1] + np.arange(counts.shape[1])
        return replace(
            self,
            unit_of_row=np.append(self.unit_of_row, units),
            counts=np.hstack([self.counts, counts]),
        )


def time_blocks(time: Floats) -> Ints | None:
    """Each row's block of time. None where the dates are too few to resample, as years are."""
    edges = np.quantile(time, np.linspace(0, 1, TIME_BLOCKS + 1)[1:-1])
    blocks = np.unique(np.searchsorted(edges, time, "right"), return_inverse=True)[1]
    return blocks if blocks.max() >= 9 else None


def dependence_units(outcomes: Outcomes) -> Ints:
    """Rows that must be drawn together: a block of time, a group, or a single row."""
    if outcomes.time is not None and (blocks := time_blocks(outcomes.time)) is not None:
        return blocks
    if outcomes.group is not None:
        # By first appearance, so that it does not matter which table the groups were numbered in.
        return pd.factorize(outcomes.group)[0]
    return np.arange(len(outcomes))


def bootstrap(outcomes: Outcomes, repeats: int, seed: int) -> Resamples:
    random = np.random.default_rng(seed)
    units = dependence_units(outcomes)
    # Dealing units out at random, not evenly, keeps the class counts as variable as they are.
    units = (random.permutation(units.max() + 1) % MAX_UNITS)[units]
    count = int(units.max()) + 1
    draws = random.integers(count, size=(repeats, count)) + count * np.arange(repeats)[:, None]
    counts = np.bincount(draws.ravel(), minlength=repeats * count).reshape(repeats, count)
    return Resamples(units, counts.astype(np.float64))


def stratified_from(table_rows: int, outcomes: Outcomes, resamples: Resamples) -> Resamples:
    """For rows that were split off a larger table by class.

    Their share of positives is the table's, so it varies only as much as the table's does.
    """
    if outcomes.classes > 2 or not outcomes.independent or outcomes.is_weighted:
        return resamples
    share, drawn = outcomes.shares[1], WeightedSums(outcomes, resamples, None).mean(outcomes.y)
    spread = np.sqrt(min(len(outcomes) / table_rows, 1))
    return replace(resamples, prevalence=share + spread * (drawn - share))


class WeightedSums:
    """Weighted sums over rows, one for each resample, at the stated prevalence if any."""

    def __init__(self, outcomes: Outcomes, resamples: Resamples, prevalence: float | None) -> None:
        self.resamples, self.weight = resamples, outcomes.weight
        self.slot = resamples.unit_of_row
        self.counts = resamples.counts
        wanted = resamples.prevalence if prevalence is None else prevalence
        if wanted is not None:
            positive, everything = self.total(outcomes.y), self.total(1.0)
            scales = [
                safe_divide(everything * (1 - wanted), everything - positive),
                safe_divide(everything * wanted, positive),
            ]
            self.slot = self.slot + outcomes.y * self.counts.shape[1]
            by_class = np.column_stack(scales)[:, :, None] * self.counts[:, None, :]
            self.counts = by_class.reshape(len(self.counts), -1)

    def total(self, values: np.ndarray | float) -> Floats:
        return self.counts @ np.bincount(self.slot, self.weight * values, self.counts.shape[1])

    def mean(self, values: np.ndarray) -> Floats:
        return safe_divide(self.total(values), self.total(1.0))

    def by_cell(self, cell: Ints, cells: int) -> Floats:
        """The weight in each cell: shape (resamples, cells)."""
        if len(self.counts) == 1:
            return np.bincount(cell, self.weight * self.counts[0, self.slot], cells)[None]
        spread = sparse.csr_array((self.weight, (cell, self.slot)), (cells, self.counts.shape[1]))
        return (spread @ self.counts.T).T

    def row_weights(self, resample: int) -> Floats:
        return self.weight * self.counts[resample, self.slot]

    def drawn_rows(self, resample: int) -> Ints:
        """Each row's position, as often as it was drawn."""
        times = self.resamples.counts[resample, self.resamples.unit_of_row]
        return np.repeat(np.arange(len(times)), times.astype(np.int64))
