"""What is known about rows besides their features."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mlflow_imbalance.model.array_types import Flags, Floats, Ints


@dataclass(frozen=True)
class Outcomes:
    """Labels as indices (1 is the positive of two), with weights, groups, times and amounts."""

    y: Ints
    classes: int
    weight: Floats
    group: Ints | None = None
    time: Floats | None = None
    amounts: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints | Flags) -> "Outcomes":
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
        return np.bincount(self.y, minlength=self.classes)

    @property
    def shares(self) -> Floats:
        return np.bincount(self.y, self.weight, self.classes) / self.weight.sum()

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weight) > 0)

    @property
    def independent(self) -> bool:
        return self.group is None and self.time is None
