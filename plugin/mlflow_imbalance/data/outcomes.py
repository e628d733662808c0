"""Holds what is known about rows besides their features."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mlflow_imbalance.model.array_types import Floats, Ints, Mask


@dataclass(frozen=True)
class Outcomes:
    """Holds each row's label, weight, group, time and cost amounts.

    `y` has class indices, of which 1 is the positive of two. `classes` is the number of classes.
    `amounts` has the values of each cost column, by name.
    """

    y: Ints
    classes: int
    weight: Floats
    group: Ints | None = None
    time: Floats | None = None
    amounts: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints | Mask) -> "Outcomes":
        return Outcomes(
            self.y[rows],
            self.classes,
            self.weight[rows],
            None if self.group is None else self.group[rows],
            None if self.time is None else self.time[rows],
            {name: values[rows] for name, values in self.amounts.items()},
        )

    @property
    def counts(self) -> Ints:
        """Returns the number of rows in each class."""
        return np.bincount(self.y, minlength=self.classes)

    @property
    def shares(self) -> Floats:
        """Returns each class's share of the total weight."""
        return np.bincount(self.y, self.weight, self.classes) / self.weight.sum()

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weight) > 0)

    @property
    def independent(self) -> bool:
        """Tells whether the rows can be treated as independent: they have no groups or times."""
        return self.group is None and self.time is None
