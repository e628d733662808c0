"""Turns `Inputs` into a learner's matrix, with statistics from one fold's training rows."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .arrays import Floats, Ints
from .inputs import Inputs

View = Literal["native", "standard", "squashed", "raw"]
"""What a learner is given.

native: numbers with their gaps, and category codes. standard: standardised numbers, gap
indicators and one-hot categories. squashed: the same, with long tails pulled in. raw: the
columns themselves.
"""

# Keeps any standardised value inside float32, which trees cast to.
FARTHEST = 1e12


@dataclass(frozen=True)
class NumberStatistics:
    lowest: Floats
    highest: Floats
    median: Floats
    spread: Floats
    mean: Floats
    deviation: Floats
    squashed_mean: Floats
    squashed_deviation: Floats
    with_gaps: Ints

    def bounded(self, numbers: Floats) -> Floats:
        """Infinities become the most extreme finite values seen in training."""
        infinite = np.isinf(numbers)
        if not infinite.any():
            return numbers
        return np.where(infinite, np.where(numbers > 0, self.highest, self.lowest), numbers)

    def scaled(self, numbers: Floats, squash: bool) -> Floats:
        filled = self.bounded(numbers)
        gaps = np.isnan(filled)
        if gaps.any():
            filled = np.where(gaps, self.median, filled)
        if squash:
            scaled = np.arcsinh((filled - self.median) / self.spread)
            scaled -= self.squashed_mean
            scaled /= self.squashed_deviation
        else:
            scaled = filled - self.mean
            scaled /= self.deviation
        return np.clip(scaled, -FARTHEST, FARTHEST, out=scaled)


@dataclass(frozen=True)
class CategoryStatistics:
    """Lookup tables over all category columns, laid end to end.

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
        slots = codes + self.starts
        matrix = np.zeros((len(codes), self.width + 1))
        np.put_along_axis(matrix, self.indicator[slots], 1.0, axis=1)
        return np.hstack([matrix[:, :-1], self.rarity[slots[:, self.many_levels]]])


@dataclass(frozen=True)
class SparseStatistics:
    """The sparse columns worth keeping, and their inverse document frequency or scale."""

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


@dataclass(frozen=True)
class Encoder:
    """One fold's preparation. Resamplers act between `weigh` and `matrix`."""

    numbers: NumberStatistics
    categories: CategoryStatistics
    sparse: SparseStatistics | None
    trained_on_array: bool

    def weigh(self, inputs: Inputs) -> Inputs:
        if self.sparse is None:
            return inputs
        return replace(inputs, sparse=self.sparse.weighted(inputs.sparse))

    def encode(self, inputs: Inputs, view: View) -> Any:
        return self.matrix(self.weigh(inputs), view)

    def matrix(self, weighed: Inputs, view: View) -> Any:
        if view == "raw":
            return weighed.raw.to_numpy() if self.trained_on_array else weighed.raw
        if view == "native":
            blocks: list[Any] = [self.numbers.bounded(weighed.numbers), weighed.codes]
        else:
            blocks = [
                self.numbers.scaled(weighed.numbers, squash=view == "squashed"),
                np.isnan(weighed.numbers[:, self.numbers.with_gaps]),
                self.categories.one_hot(weighed.codes),
            ]
        dense = np.hstack(blocks)
        if weighed.sparse is None:
            return np.ascontiguousarray(dense)
        return sparse.hstack([sparse.csr_matrix(dense), weighed.sparse], format="csr")
