"""Formats that name and type their own columns: Parquet and JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlflow_imbalance.data import limits
from mlflow_imbalance.data.layout import column_names
from mlflow_imbalance.data.streams import open_text, read_lines
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.cells import shown
from mlflow_imbalance.settings import ReadOptions

_CHUNK_CELLS = 2_000_000
_CHUNK_BYTES = 64_000_000


def check_parquet_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    limits.check_table_size(metadata.num_rows, metadata.num_columns, _unpacked_size(metadata))


def _unpacked_size(metadata: pq.FileMetaData) -> int:
    return sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))


def read_parquet(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    schema = pq.read_schema(path)
    names = column_names(schema.names)
    # A repeated string is stored once, so text stays packed until its full size is known.
    text = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    with pq.ParquetFile(path, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False) as file:
        rows = file.metadata.num_rows
        if not rows or not names:
            yield pd.DataFrame(columns=names)
            return
        fitting = rows * _CHUNK_BYTES // max(_unpacked_size(file.metadata), 1)
        for batch in file.iter_batches(max(min(_CHUNK_CELLS // len(names), fitting), 1)):
            step = max(_CHUNK_BYTES * len(batch) // (_text_size(batch, text) + 1), 1)
            for start in range(0, len(batch), step):
                columns = batch.slice(start, step).cast(schema).columns
                yield pd.DataFrame(dict(zip(names, map(_series, columns), strict=True)))


def _text_size(batch: pa.RecordBatch, names: list[str]) -> int:
    lengths = (pc.binary_length(batch[name].dictionary).take(batch[name].indices) for name in names)
    return sum(pc.sum(column).as_py() or 0 for column in lengths)


def _series(column: pa.Array) -> pd.Series:
    # As floats, long identifiers with a gap among them would lose their last digits.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return column.to_pandas(types_mapper=exact.get if column.null_count else None)


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    # A record may leave keys out, so only a first pass can give every chunk the same columns.
    keys: dict[str, Any] = {}
    for record, _ in _json_records(path, options.encoding):
        keys.update(record)
        limits.check_width(len(keys))
    if not keys:
        raise InputError("it is empty.")
    names = column_names(keys)
    rows: list[list[Any]] = []
    size = 0
    for record, length in _json_records(path, options.encoding):
        if len(rows) * len(keys) >= _CHUNK_CELLS or size >= _CHUNK_BYTES:
            yield pd.DataFrame(rows, columns=names, dtype=object).infer_objects()
            rows, size = [], 0
        rows.append([record.get(key) for key in keys])
        size += length
    yield pd.DataFrame(rows, columns=names, dtype=object).infer_objects()


def _json_records(path: Path, encoding: str | None) -> Iterator[tuple[dict[str, Any], int]]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(read_lines(stream), 1):
            if line := line.removeprefix("\ufeff").strip():
                yield _json_record(line, number), len(line)


def _json_record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if isinstance(record, dict):
            return _flattened(record) if line.count("{") > 1 else record
    except (ValueError, RecursionError):
        pass
    raise InputError(
        f"line {number}, {shown(line)}, is not a JSON object. JSON Lines has one whole object "
        "on each line."
    )


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat
