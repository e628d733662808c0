"""The scores that a model keeps, from which another decision rule can be chosen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.calibration import shift_prior
from mlflow_imbalance.production.arrays import pack_arrays, unpack_arrays


@dataclass(frozen=True)
class Scores:
    outcomes: Outcomes
    probability: Floats

    def take(self, rows: Ints) -> "Scores":
        return Scores(self.outcomes.take(rows), self.probability[rows])

    def shifted(self, shift: float) -> "Scores":
        return replace(self, probability=shift_prior(self.probability, shift))

    def as_bytes(self, keep_time: bool) -> bytes:
        """Sorted by score, so that nothing can be joined back to the table by position."""
        kept = self.take(np.argsort(np.atleast_2d(self.probability.T)[0]))
        outcomes = kept.outcomes
        group = None if outcomes.group is None else pd.factorize(outcomes.group)[0]
        arrays: dict[str, Any] = {
            "probability": kept.probability,
            "y": outcomes.y.astype(np.int16),
            "weight": outcomes.weight,
            "group": group,
            "time": outcomes.time if keep_time else None,
            "amount_names": np.array(list(outcomes.amounts), dtype=str),
            "amounts": np.array(list(outcomes.amounts.values())),
        }
        return pack_arrays(arrays)

    @classmethod
    def from_bytes(cls, content: bytes, classes: int) -> "Scores":
        stored = unpack_arrays(content)
        amounts = dict(zip(stored["amount_names"].tolist(), stored["amounts"], strict=True))
        y = stored["y"].astype(np.int64)
        group, time = stored.get("group"), stored.get("time")
        return cls(
            Outcomes(y, classes, stored["weight"], group, time, amounts), stored["probability"]
        )
