"""Reads JSON Lines files, which have one object on each line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.layout import clean_names
from mlflow_imbalance.io.streams import open_text, read_lines
from mlflow_imbalance.model.cells import LARGEST_EXACT_FLOAT, quote
from mlflow_imbalance.settings import ReadOptions


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields the table in chunks. Nested keys become columns such as `user.age`."""
    # A record may leave keys out, so only a first pass can give every chunk the same columns.
    keys: dict[str, Any] = {}
    for record, _ in _read_records(path, options.encoding):
        keys.update(record)
        size_limits.check_width(len(keys))
    if not keys:
        raise InputError("it is empty.")
    names = clean_names(keys)
    rows: list[list[Any]] = []
    size = 0
    for record, length in _read_records(path, options.encoding):
        if len(rows) * len(keys) >= size_limits.CHUNK_CELLS or size >= size_limits.CHUNK_BYTES:
            yield _to_frame(rows, names)
            rows, size = [], 0
        rows.append([record.get(key) for key in keys])
        size += length
    yield _to_frame(rows, names)


def _to_frame(rows: list[list[Any]], names: list[str]) -> pd.DataFrame:
    cells = pd.DataFrame(rows, columns=names, dtype=object)
    typed = cells.infer_objects()
    for name, values in typed.select_dtypes(float).items():
        # As floats, long identifiers with a null among them would lose their last digits.
        if (values.abs() >= LARGEST_EXACT_FLOAT).any():
            typed[name] = cells[name]
    return typed


def _read_records(path: Path, encoding: str | None) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each flattened record with the length of its line."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(read_lines(stream), 1):
            if line := line.removeprefix("\ufeff").strip():
                yield _parse_record(line, number), len(line)


def _parse_record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if isinstance(record, dict):
            return _flatten(record) if line.count("{") > 1 else record
    except (ValueError, RecursionError):
        pass
    raise InputError(
        f"line {number}, {quote(line)}, is not a JSON object. JSON Lines has one whole object "
        "on each line."
    )


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat
