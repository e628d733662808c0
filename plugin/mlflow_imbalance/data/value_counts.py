"""Counts a column's distinct values, at most once and only if they are needed."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mlflow_imbalance.model.cells import cell_text, distinct_cells

_SAMPLE_ROWS = 500


@dataclass
class ValueCounts:
    """Holds a column, and caches the counts of its values as text."""

    name: str
    values: pd.Series

    @cached_property
    def counts(self) -> Counter[str]:
        """Returns the number of rows for each value's canonical text, without missing values."""
        return _count(self.values)

    @cached_property
    def sample(self) -> list[str]:
        """Returns some distinct values from all over the column; none only if it is empty."""
        some = _count(self.values.iloc[:: len(self.values) // _SAMPLE_ROWS + 1])
        if len(some) >= 50:
            return list(some)
        return list(self.counts)[:: len(self.counts) // _SAMPLE_ROWS + 1]


def _count(values: pd.Series) -> Counter[str]:
    positions, cells = distinct_cells(values)
    rows = np.bincount(positions + 1, minlength=len(cells) + 1)[1:].tolist()
    counts: Counter[str] = Counter()
    for text, count in zip(map(cell_text, cells), rows, strict=True):
        if text is not None:
            counts[text] = counts.get(text, 0) + count
    return counts
