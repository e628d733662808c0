"""A table's rows, divided into those that train, set limits and test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.data.digests import row_hashes
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.inputs import Inputs
from mlflow_imbalance.model.schema import Schema


@dataclass(frozen=True)
class Part:
    """`rows` are positions in `source`. `hashes` identify rows by their parsed features."""

    source: Source
    rows: Ints
    inputs: Inputs
    outcomes: Outcomes
    hashes: NDArray[np.uint64]


def make_part(
    source: Source, schema: Schema, values: Mapping[str, Any], rows: Ints, outcomes: Outcomes
) -> Part:
    """`values` are the parsed feature columns of the whole source."""
    chosen = {name: column[rows] for name, column in values.items()}
    if source.sparse is None:
        inputs = schema.assemble(chosen, len(rows))
    else:
        inputs = schema.read(source.sparse[rows])
        probes = np.random.default_rng(0).random(schema.sparse_width)
        chosen = {"projection": inputs.sparse @ probes}
    return Part(source, rows, inputs, outcomes, row_hashes(chosen))


def repeated_positives(train: Part, test: Part) -> tuple[int, int]:
    """Held-out rows of the rarest class with the same features and label as a training row."""
    rarest = train.outcomes.counts.argmin()
    held = test.hashes[test.outcomes.y == rarest]
    return int(np.isin(held, train.hashes[train.outcomes.y == rarest]).sum()), len(held)
