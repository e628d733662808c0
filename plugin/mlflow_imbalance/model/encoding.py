"""Turns `Inputs` into a learner's matrix, using statistics of one fold's training rows."""

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .array_types import Floats, Ints
from .feature_steps import FeatureStep
from .schema import Inputs
from .serialization import stored

View = Literal["native", "standard", "squashed", "ordered", "raw"]
"""Names the kind of matrix that a learner is given.

native : Numbers with their missing values, and category codes.
standard : Standardised numbers, missing-value indicators and one-hot categories.
squashed : The same, with long tails pulled in.
ordered : The same for trees, with numbers scaled only so that single precision keeps them apart.
    Far outliers move to a column of their own.
raw : The table's own columns, for a user's pipeline.
"""

# Keeps any standardised value inside float32, which trees cast to.
MAX_SCALED = 1e12
MAX_ORDERED = 1e30
# A value is a far outlier when it lies this many times the usual range beyond that range.
OUTLIER_RANGES = 9
# Large, so that a penalised model can afford to set such rows apart.
OUTLIER_INDICATOR = 3.0


@stored("number_statistics")
class NumberStatistics:
    """Scales and imputes numbers, with one value of each statistic for each column.

    Far outliers, such as 99999999, count only in `lowest` and `highest`.

    Attributes
    ----------
    floor, ceiling : Values are held within these before they are scaled.
    with_outliers : The columns that had far outliers, whose bounds are their usual range.
    resolution : A typical distance between distinct values.
    """

    lowest: Floats
    highest: Floats
    median: Floats
    spread: Floats
    mean: Floats
    deviation: Floats
    squashed_mean: Floats
    squashed_deviation: Floats
    with_missing: Ints
    floor: Floats
    ceiling: Floats
    with_outliers: Ints
    resolution: Floats

    def bounded(self, numbers: Floats) -> Floats:
        """Replaces infinities with the most extreme finite values seen in training."""
        infinite = np.isinf(numbers)
        if not infinite.any():
            return numbers
        return np.where(infinite, np.where(numbers > 0, self.highest, self.lowest), numbers)

    def scaled(self, numbers: Floats, squash: bool) -> Floats:
        """Imputes and standardises. With `squash`, long tails are first pulled in by arcsinh."""
        filled = np.clip(self._filled(numbers), self.floor, self.ceiling)
        if squash:
            scaled = np.arcsinh((filled - self.median) / self.spread)
            scaled -= self.squashed_mean
            scaled /= self.squashed_deviation
        else:
            scaled = filled - self.mean
            scaled /= self.deviation
        return np.clip(scaled, -MAX_SCALED, MAX_SCALED, out=scaled)

    def ordered(self, numbers: Floats) -> Floats:
        """Imputes, and scales only so that single precision keeps distinct values apart."""
        with np.errstate(over="ignore"):
            scaled = (self._filled(numbers) - self.median) / self.resolution
        return np.clip(scaled, -MAX_ORDERED, MAX_ORDERED, out=scaled)

    def outlier_indicators(self, numbers: Floats) -> Floats:
        """Returns an indicator of high (positive) and low (negative) far outliers."""
        values = self.bounded(numbers)[:, self.with_outliers]
        low, high = fences(self.floor[self.with_outliers], self.ceiling[self.with_outliers])
        return OUTLIER_INDICATOR * ((values > high).astype(np.float64) - (values < low))

    def _filled(self, numbers: Floats) -> Floats:
        bounded = self.bounded(numbers)
        missing = np.isnan(bounded)
        return np.where(missing, self.median, bounded) if missing.any() else bounded


def fences(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Returns the bounds beyond which a value is a far outlier, given the usual range."""
    with np.errstate(over="ignore"):
        margin = OUTLIER_RANGES * (high - low)
        return low - margin, high + margin


@stored("category_statistics")
class CategoryStatistics:
    """One-hot encodes categories, with the lookup tables of all columns laid end to end.

    Attributes
    ----------
    starts : Where each column's levels begin. The slot before is that of an unseen level.
    indicator : The one-hot column of each level; `width` for a level that has none.
    rarity : How rare each level is, for the columns in `many_levels`.
    """

    starts: Ints
    indicator: Ints
    width: int
    rarity: Floats
    many_levels: Ints

    def one_hot(self, codes: Any) -> Floats:
        """Returns the indicator columns, then each many-level column's rarity."""
        slots = codes + self.starts
        matrix = np.zeros((len(codes), self.width + 1))
        np.put_along_axis(matrix, self.indicator[slots], 1.0, axis=1)
        return np.hstack([matrix[:, :-1], self.rarity[slots[:, self.many_levels]]])


@stored("sparse_statistics")
class SparseStatistics:
    """Selects the sparse columns worth keeping, and applies TF-IDF weights or a scale."""

    kept: Ints
    scale: Floats
    is_text: bool

    def weighted(self, matrix: Any) -> Any:
        matrix = matrix[:, self.kept]
        if self.is_text:
            matrix.data = 1 + np.log(matrix.data)
        matrix.data *= self.scale[matrix.indices]
        if self.is_text:
            rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            matrix.data /= np.sqrt(np.bincount(rows, matrix.data**2))[rows]
        return matrix


@stored("encoder")
class Encoder:
    """Preprocesses rows for one fold. Resamplers act between `prepare` and `matrix`.

    Attributes
    ----------
    features : Its columns follow the table's own numbers, and `numbers` covers them too.
    features_key : Equal within a study for the same step, settings and fold.
    """

    numbers: NumberStatistics
    categories: CategoryStatistics
    sparse: SparseStatistics | None
    trained_on_array: bool
    features: FeatureStep | None = None
    features_key: str = ""

    @cached_property
    def digest(self) -> bytes:
        """Hashes the encoder, so that trials whose encoders are equal can share matrices."""
        parts = [self.numbers, self.categories, *filter(None, [self.sparse])]
        values = (value for part in parts for value in vars(part).values())
        arrays = (np.asarray(each).tobytes() for each in values)
        return hashlib.blake2b(b"".join([self.features_key.encode(), *arrays])).digest()

    def prepare(self, inputs: Inputs, generated: Floats | None = None) -> Inputs:
        """Adds the generated columns, and weights the sparse ones.

        Training rows bring their `generated` values, which must not reflect their own labels.
        """
        if self.features is not None:
            generated = self.features(inputs.copy()) if generated is None else generated
            inputs = replace(inputs, numbers=np.hstack([inputs.numbers, generated]))
        if self.sparse is None:
            return inputs
        return replace(inputs, sparse=self.sparse.weighted(inputs.sparse))

    def encode(self, inputs: Inputs, view: View) -> Any:
        """Returns the matrix that a learner is given for new rows."""
        return self.matrix(self.prepare(inputs), view)

    def matrix(self, prepared: Inputs, view: View) -> Any:
        """Returns the matrix for rows that have been through `prepare`."""
        if view == "raw":
            return prepared.raw.to_numpy() if self.trained_on_array else prepared.raw
        if view == "native":
            blocks: list[Any] = [self.numbers.bounded(prepared.numbers), prepared.codes]
        else:
            blocks = [
                *self._number_blocks(prepared.numbers, view),
                np.isnan(prepared.numbers[:, self.numbers.with_missing]),
                self.categories.one_hot(prepared.codes),
            ]
        dense = np.hstack(blocks)
        if prepared.sparse is None:
            return np.ascontiguousarray(dense)
        return sparse.hstack([sparse.csr_matrix(dense), prepared.sparse], format="csr")

    def _number_blocks(self, numbers: Floats, view: View) -> list[Floats]:
        if view == "ordered":
            # Left in place, a code such as 99999999 would share the leaves of the highest values.
            values, columns = self.numbers.ordered(numbers), self.numbers.with_outliers
            outliers = np.where(self.numbers.outlier_indicators(numbers), values[:, columns], 0)
            values[:, columns] -= outliers
            return [values, outliers]
        return [
            self.numbers.scaled(numbers, view == "squashed"),
            self.numbers.outlier_indicators(numbers),
        ]
