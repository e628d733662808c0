"""Named arrays as the bytes of one file, which opens without unpickling anything."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    """Leaves out those that are None."""
    buffer = io.BytesIO()
    present: dict[str, Any] = {name: each for name, each in arrays.items() if each is not None}
    np.savez_compressed(buffer, **present)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> dict[str, Any]:
    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)
