"""Summarises a column's training values, so that new data can be read and checked against them."""

from dataclasses import dataclass

import numpy as np

from .array_types import Floats
from .serialization import stored

MAGNITUDE_SHARES = (0.01, 0.1, 0.5, 0.9, 0.99)
DIGITS = 4
# Two readings of a cell lie a factor of 100 or more apart, so this much slack tells them apart.
SLACK = 3.0
# The median of this many values lies well inside the training range.
MANY_VALUES = 20


@stored("profile")
@dataclass(frozen=True)
class Profile:
    """Describes a column in the training rows. It holds rounded summaries, and no row.

    Attributes
    ----------
    missing : The share of missing values.
    quantiles : Of numbers and dates: evenly spaced, from least to greatest, without far outliers.
    magnitudes : Of numbers: the `MAGNITUDE_SHARES` quantiles of the absolute values other than 0.
    decimals : Of numbers: the most decimal places, counted up to 3.
    level_counts : Of a category: the rows of each level, in the order of their codes.
    patterns : Of a category of entities: the forms of its values, such as `a-9` for `C-1042`.
    moves_on : Whether later rows are bound to have new values, as with a month or a counter.
    starts_again : Of numbers that move on: whether they also return to the start, as months do.
    """

    missing: float
    quantiles: tuple[float, ...] = ()
    magnitudes: tuple[float, ...] = ()
    decimals: int = 3
    level_counts: tuple[int, ...] = ()
    patterns: tuple[str, ...] = ()
    moves_on: bool = False
    starts_again: bool = False

    def rounding(self, numbers: Floats) -> Floats:
        """Returns by how much the quantiles near these numbers may have been rounded."""
        span = (self.quantiles[-1] - self.quantiles[0]) or 1.0
        return 10.0 ** (1 - DIGITS) * np.minimum(np.abs(numbers), span)

    def are_within(self, sizes: Floats) -> Floats:
        """Tells for each absolute value whether it is about as large as some training values."""
        return (sizes >= self.magnitudes[0] / SLACK) & (sizes <= self.magnitudes[-1] * SLACK)

    def is_usual(self, numbers: Floats) -> bool:
        """Tells whether some numbers are, on the whole, about as large as the training values."""
        sizes = magnitudes_of(numbers)
        if not len(sizes) or not self.magnitudes:
            return False
        end = int(len(sizes) >= MANY_VALUES)
        low, high = self.magnitudes[end], self.magnitudes[-1 - end]
        return bool(low / SLACK <= np.median(sizes) <= high * SLACK)


def magnitudes_of(numbers: Floats) -> Floats:
    """Returns the absolute values of the finite numbers other than 0."""
    return np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])


def has_more_decimals(numbers: Floats, places: int) -> Floats:
    return np.abs(numbers - np.round(numbers, places)) > 1e-9
