"""Holds the training, threshold and test sets of a table, and hashes their rows."""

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
    """Holds some rows of a table, with their model inputs and outcomes.

    `rows` are positions in `source`. `hashes` identify rows by their parsed features.
    """

    source: Source
    rows: Ints
    inputs: Inputs
    outcomes: Outcomes
    hashes: NDArray[np.uint64]


def make_subset(
    source: Source, schema: Schema, values: Mapping[str, Any], rows: Ints, outcomes: Outcomes
) -> Subset:
    """Returns these `rows` as a subset. `values` are the parsed features of the whole source."""
    chosen = {name: column[rows] for name, column in values.items()}
    if source.sparse is None:
        inputs = schema.assemble(chosen, len(rows))
    else:
        inputs = schema.read(source.sparse[rows])
        probes = np.random.default_rng(0).random(schema.sparse_width)
        chosen = {"projection": inputs.sparse @ probes}
    return Subset(source, rows, inputs, outcomes, row_hashes(chosen))


def row_hashes(values: Mapping[str, Any]) -> NDArray[np.uint64]:
    """Returns a hash of each parsed row, which does not depend on how its file wrote the values."""
    frame = pd.DataFrame({n: pd.Series(v, dtype=v.dtype) for n, v in values.items()}, copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def rows_digest(hashes: NDArray[np.uint64], outcomes: Outcomes) -> str:
    """Returns a fingerprint of the rows' features and outcomes. Runs store it."""
    parts = [hashes, outcomes.y, outcomes.weight, outcomes.group, outcomes.time]
    content = hashlib.sha256()
    for part in [*parts, *outcomes.amounts.values()]:
        content.update(b"" if part is None else part.tobytes())
    return content.hexdigest()[:32]
