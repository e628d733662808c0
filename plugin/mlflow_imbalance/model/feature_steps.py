"""Computes a trial's generated features for new rows, from what was fitted on training rows."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .array_types import Floats, Ints, Mask
from .schema import Inputs
from .serialization import stored

OPERATIONS: dict[str, Any] = {
    "/": np.divide,
    "-": np.subtract,
    "*": np.multiply,
    "": lambda left, right: left,
}
# Odd, with well-mixed bits. Stored keys depend on it.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class FeatureStep(Protocol):
    """Generates number columns, one for each of its `names`, once it has been fitted."""

    @property
    def names(self) -> Sequence[str]: ...

    def __call__(self, inputs: Inputs) -> Floats: ...


def apply_operation(operation: str, left: Floats, right: Floats) -> Floats:
    """Combines two arrays. A result that is not finite, as from dividing by 0, is missing."""
    with np.errstate(all="ignore"):
        values = OPERATIONS[operation](left, right)
    return np.where(np.isfinite(values), values, np.nan)


@stored("pair_features")
class PairFeatures:
    """Combines pairs of number columns. The empty operation gives the left column alone."""

    names: Sequence[str]
    left: Ints
    right: Ints
    operations: Sequence[str]

    def __call__(self, inputs: Inputs) -> Floats:
        columns, operations = inputs.numbers.T, np.array(self.operations, dtype=str)
        values = np.empty((len(self.names), len(inputs)))
        for operation in set(self.operations):
            own = operations == operation
            left, right = columns[self.left[own]], columns[self.right[own]]
            values[own] = apply_operation(operation, left, right)
        return values.T


def level_keys(inputs: Inputs, columns: Sequence[int]) -> Any:
    """Hashes each row's values in some columns, counted through the numbers and then the codes."""
    keys, width = np.zeros(len(inputs), np.uint64), inputs.numbers.shape[1]
    for column in columns:
        values = inputs.numbers[:, column] if column < width else inputs.codes[:, column - width]
        # NaN and 0 each have more than one bit pattern.
        keys ^= (np.where(np.isnan(values), np.inf, values) + 0.0).view(np.uint64)
        for _ in range(2):
            keys = (keys ^ keys >> 32) * HASH_MULTIPLIER
    return (keys >> 32).astype(np.uint32)


@stored("level_statistics")
class LevelStatistics:
    """Looks up statistics for each level of a column, or of a cross of several.

    Attributes
    ----------
    keys : The `level_keys` of the known levels, in order.
    values : A row for each key, and a last row for all other levels.
    """

    columns: Sequence[int]
    keys: Any
    values: Any

    def __call__(self, inputs: Inputs) -> Floats:
        keys = level_keys(inputs, self.columns)
        found = np.searchsorted(self.keys, keys)
        is_known = np.append(self.keys, 0)[found] == keys
        return self.values[np.where(is_known, found, -1)].astype(np.float64)


@stored("rate_features")
class RateFeatures:
    """Gives the frequency and target rate of each row's levels."""

    names: Sequence[str]
    statistics: Sequence[LevelStatistics]

    def __call__(self, inputs: Inputs) -> Floats:
        return np.hstack([np.empty((len(inputs), 0)), *(each(inputs) for each in self.statistics)])


@stored("relative_features")
class RelativeFeatures:
    """Compares each of some `quantities` with its median in the row's category."""

    names: Sequence[str]
    quantities: PairFeatures
    medians: Sequence[LevelStatistics]
    as_ratio: Mask

    def __call__(self, inputs: Inputs) -> Floats:
        medians = np.hstack([np.empty((len(inputs), 0)), *(each(inputs) for each in self.medians)])
        return relative_to(self.quantities(inputs), medians, self.as_ratio)


def relative_to(values: Floats, medians: Floats, as_ratio: Mask) -> Floats:
    """Divides the `as_ratio` columns by their medians, and subtracts those of the others."""
    ratios, differences = (apply_operation(each, values, medians) for each in "/-")
    return np.where(as_ratio, ratios, differences)
