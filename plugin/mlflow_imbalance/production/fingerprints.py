"""Hashes of rows and groups. Stored models rely on these exact values: never change them."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlflow_imbalance.model.cells import cell_text, map_cells
from mlflow_imbalance.model.inputs import Inputs

Hashes = NDArray[np.uint64]
NO_GROUP = 0


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_fingerprints(inputs: Inputs) -> Hashes:
    """Of what the model sees of each row.

    Numbers count in single precision, since a table that is loaded and saved again often
    changes in its last digit.
    """
    columns = [*inputs.numbers.T, *inputs.codes.T]
    if inputs.sparse is not None:
        slots = np.arange(inputs.sparse.shape[1], dtype=np.uint64)
        columns += [inputs.sparse @ (mixed(slots + np.uint64(k << 40)) / 2.0**64) for k in (0, 1)]
    hashes = np.zeros(len(inputs), dtype=np.uint64)
    with np.errstate(over="ignore"):
        for column in columns:
            single = column.astype(np.float32) + np.float32(0)  # Which makes -0.0 into 0.0.
            single[np.isnan(single)] = np.nan
            hashes = mixed(hashes ^ single.view(np.uint32))
    return hashes


def group_fingerprints(groups: pd.Series) -> Hashes:
    """Blind to letter case and leading zeros, which spreadsheets and parsers change."""

    def fingerprint(cell: object) -> int:
        text = cell_text(cell)
        if text is None:
            return NO_GROUP
        hashed = hashlib.blake2b(text.casefold().lstrip("0").encode(), digest_size=6)
        return int.from_bytes(hashed.digest()) + 1

    return map_cells(groups, fingerprint, np.int64).astype(np.uint64)


def squeezed(hashes: Hashes) -> NDArray[np.uint8]:
    """The gaps between sorted hashes, byte by byte, so that their zero bytes compress away."""
    gaps = np.diff(np.sort(hashes), prepend=np.uint64(0)).astype("<u8")
    return np.ascontiguousarray(gaps.view(np.uint8).reshape(-1, 8).T)


def restored(planes: NDArray[np.uint8]) -> Hashes:
    return np.ascontiguousarray(planes.T).view("<u8").ravel().cumsum(dtype=np.uint64)
