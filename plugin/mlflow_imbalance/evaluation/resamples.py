"""Bootstrap resamples as counts, so that a metric is computed for all of them at once."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.cuts import ratio
from mlflow_imbalance.model.arrays import Floats, Ints

# Random bundles of independent units are independent too, and far quicker to resample.
MAX_UNITS = 1000
TIME_BLOCKS = 25


@dataclass(frozen=True)
class Resamples:
    """`counts[b, u]` is how often resample b holds unit u; `unit_of_row` maps rows to units."""

    unit_of_row: Ints
    counts: Floats

    @classmethod
    def whole(cls, rows: int) -> "Resamples":
        return cls(np.zeros(rows, dtype=np.int64), np.ones((1, 1)))

    def with_left_out(self) -> "Resamples":
        """These resamples, followed by the units that each of them left out."""
        return Resamples(self.unit_of_row, np.vstack([self.counts, self.counts == 0]))


def dependence_units(outcomes: Outcomes) -> Ints:
    """Rows that must be drawn together: a block of time, a group, or a single row."""
    if outcomes.time is not None:
        edges = np.quantile(outcomes.time, np.linspace(0, 1, TIME_BLOCKS + 1)[1:-1])
        blocks = np.unique(np.searchsorted(edges, outcomes.time, "right"), return_inverse=True)[1]
        # A few dates, such as years, are too few to resample.
        if blocks.max() >= 9:
            return blocks
    if outcomes.group is not None:
        return np.unique(outcomes.group, return_inverse=True)[1]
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


class Tally:
    """Weighted sums over rows, one for each resample, at the stated prevalence if any."""

    def __init__(self, outcomes: Outcomes, resamples: Resamples, prevalence: float | None) -> None:
        self.weight = outcomes.weight
        self.slot = resamples.unit_of_row
        self.counts = resamples.counts
        if prevalence is not None:
            positive, everything = self.total(outcomes.y), self.total(1.0)
            scales = [
                ratio(everything * (1 - prevalence), everything - positive),
                ratio(everything * prevalence, positive),
            ]
            self.slot = self.slot + outcomes.y * self.counts.shape[1]
            self.counts = np.hstack([self.counts * scale[:, None] for scale in scales])

    def total(self, values: np.ndarray | float) -> Floats:
        return self.counts @ np.bincount(self.slot, self.weight * values, self.counts.shape[1])

    def mean(self, values: np.ndarray) -> Floats:
        return ratio(self.total(values), self.total(1.0))

    def by_cell(self, cell: Ints, cells: int) -> Floats:
        """The weight in each cell: shape (resamples, cells)."""
        if len(self.counts) == 1:
            return np.bincount(cell, self.weight * self.counts[0, self.slot], cells)[None]
        spread = sparse.csr_array((self.weight, (cell, self.slot)), (cells, self.counts.shape[1]))
        return (spread @ self.counts.T).T

    def row_weights(self, resample: int) -> Floats:
        return self.weight * self.counts[resample, self.slot]
