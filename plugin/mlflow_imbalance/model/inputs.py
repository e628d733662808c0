"""Rows in the form that encoders and resamplers work on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Ints


@dataclass(frozen=True)
class Inputs:
    """The feature columns of some rows, parsed but not yet fitted to anything.

    Attributes
    ----------
    numbers : Number columns, then the parts of dates. NaN is a gap.
    codes : Index of each category among its column's levels; -1 is an unseen level.
    sparse : CSR matrix of token counts, or the user's own sparse features.
    raw : The rows as a user's own pipeline expects them, when the study has one.
    """

    numbers: Floats
    codes: NDArray[np.int32]
    sparse: Any = None
    raw: Any = None

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Ints | slice) -> "Inputs":
        return Inputs(
            self.numbers[rows],
            self.codes[rows],
            None if self.sparse is None else self.sparse[rows],
            None if self.raw is None else getattr(self.raw, "iloc", self.raw)[rows],
        )
