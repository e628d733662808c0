"""A table's rows, divided into those that train, set limits and test."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.model.schema import Inputs, Schema


@dataclass(frozen=True)
class Subset:
    """`rows` are positions in `source`. `hashes` identify rows by their parsed features."""

    source: Source
    rows: Ints
    inputs: Inputs
    outcomes: Outcomes
    hashes: NDArray[np.uint64]


def make_subset(
    source: Source, schema: Schema, values: Mapping[str, Any], rows: Ints, outcomes: Outcomes
) -> Subset:
    """`values` are the parsed feature columns of the whole source."""
    chosen = {name: column[rows] for name, column in values.items()}
    if source.sparse is None:
        inputs = schema.assemble(chosen, len(rows))
    else:
        inputs = schema.read(source.sparse[rows])
        probes = np.random.default_rng(0).random(schema.sparse_width)
        chosen = {"projection": inputs.sparse @ probes}
    return Subset(source, rows, inputs, outcomes, row_hashes(chosen))


def repeated_positives(train: Subset, test: Subset) -> tuple[int, int]:
    """Held-out rows of the rarest class with the same features and label as a training row."""
    rarest = train.outcomes.counts.argmin()
    held = test.hashes[test.outcomes.y == rarest]
    return int(np.isin(held, train.hashes[train.outcomes.y == rarest]).sum()), len(held)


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
