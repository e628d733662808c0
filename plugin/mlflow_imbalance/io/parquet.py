"""Reads Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.layout import clean_names
from mlflow_imbalance.settings import ReadOptions


def check_parquet_size(path: Path) -> None:
    """Refuses a file whose metadata shows that it is too large to hold in memory."""
    metadata = pq.read_metadata(path)
    size_limits.check_table_size(metadata.num_rows, metadata.num_columns, _unpacked_size(metadata))


def _unpacked_size(metadata: pq.FileMetaData) -> int:
    return sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))


def read_parquet(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields the table in chunks of bounded size. Parquet needs none of the `options`."""
    schema = pq.read_schema(path)
    names = clean_names(schema.names)
    # A repeated string is stored once, so text stays packed until its full size is known.
    text = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    with pq.ParquetFile(path, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False) as file:
        rows = file.metadata.num_rows
        if not rows or not names:
            yield pd.DataFrame(columns=names)
            return
        fitting = rows * size_limits.CHUNK_BYTES // max(_unpacked_size(file.metadata), 1)
        for batch in file.iter_batches(max(min(size_limits.CHUNK_CELLS // len(names), fitting), 1)):
            step = max(size_limits.CHUNK_BYTES * len(batch) // (_text_size(batch, text) + 1), 1)
            for start in range(0, len(batch), step):
                columns = batch.slice(start, step).cast(schema).columns
                yield pd.DataFrame(dict(zip(names, map(_to_series, columns), strict=True)))


def _text_size(batch: pa.RecordBatch, names: list[str]) -> int:
    """Returns the bytes that these dictionary-encoded columns take once they are decoded."""
    lengths = (pc.binary_length(batch[name].dictionary).take(batch[name].indices) for name in names)
    return sum(pc.sum(column).as_py() or 0 for column in lengths)


def _to_series(column: pa.Array) -> pd.Series:
    # As floats, long identifiers with a null among them would lose their last digits.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return column.to_pandas(types_mapper=exact.get if column.null_count else None)
