"""Hashes of parsed rows, which show repeated rows and a table that has changed."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.data.outcomes import Outcomes


def row_hashes(values: Mapping[str, Any]) -> NDArray[np.uint64]:
    """Equal for equal parsed rows, however their files spelt them."""
    frame = pd.DataFrame({n: pd.Series(v, dtype=v.dtype) for n, v in values.items()}, copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def digest(hashes: NDArray[np.uint64], outcomes: Outcomes) -> str:
    parts = [hashes, outcomes.y, outcomes.weight, outcomes.group, outcomes.time]
    content = hashlib.sha256()
    for part in [*parts, *outcomes.amounts.values()]:
        content.update(b"" if part is None else part.tobytes())
    return content.hexdigest()[:32]
