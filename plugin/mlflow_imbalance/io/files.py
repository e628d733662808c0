"""Reads a local file as a table, whole or in chunks, with the reader for its extension."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError
from zlib_ng import zlib_ng

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.delimited import read_delimited, read_delimited_fast
from mlflow_imbalance.io.excel import find_percent_columns, read_workbook
from mlflow_imbalance.io.json_lines import read_json_lines
from mlflow_imbalance.io.layout import UNNAMED, drop_last_rows
from mlflow_imbalance.io.number_formats import (
    AMBIGUOUS,
    DECIMAL_HINT,
    find_decimal,
    to_numeric_if_safe,
)
from mlflow_imbalance.io.parquet import check_parquet_size, read_parquet
from mlflow_imbalance.io.streams import check_text_size, format_suffix, is_compressed
from mlflow_imbalance.settings import ReadOptions

Reader = Callable[[Path, ReadOptions], Iterator[pd.DataFrame]]

# Any other extension is taken for delimited text. A binary format also needs `_BINARY_READERS`.
_READERS: dict[str, Reader] = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_json_lines),
}
# These cannot be read inside an archive. Each has its own check of the size before reading, if any.
_BINARY_READERS: dict[Reader, Any] = {read_parquet: check_parquet_size, read_workbook: None}
_UNSUPPORTED = {".xls", ".xlsb", ".ods", ".tar", ".tgz", ".feather", ".pkl", ".pickle"}
# Other programs' own formats, and a call that reads each.
_OTHER_PROGRAMS = {
    ".dta": ("a Stata file", "pandas.read_stata"),
    **dict.fromkeys([".sav", ".zsav", ".por"], ("an SPSS file", "pandas.read_spss")),
    **dict.fromkeys([".sas7bdat", ".xpt"], ("a SAS file", "pandas.read_sas")),
    ".arff": ("an ARFF file", "scipy.io.arff.loadarff"),
    **dict.fromkeys([".rds", ".rda", ".rdata"], ("an R data file", "R")),
    ".mat": ("a MATLAB file", "scipy.io.loadmat"),
    **dict.fromkeys([".npy", ".npz"], ("a NumPy file", "numpy.load")),
    **dict.fromkeys([".h5", ".hdf5"], ("an HDF5 file", "pandas.read_hdf")),
    **dict.fromkeys([".db", ".sqlite", ".sqlite3"], ("a database", "pandas.read_sql")),
    ".orc": ("an ORC file", "pandas.read_orc"),
    ".arrow": ("an Arrow file", "pandas.read_feather"),
}
_CORRUPT_FILE_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    zlib.error,
    zlib_ng.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    CalamineError,
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
)

DEMO = "demo:digits"
DEMO_TARGET = "digit"


def read_table(path: Path, options: ReadOptions, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Reads the whole table for training, with unique trimmed column names.

    Cells of delimited text stay strings, except in columns of plain numbers that `as_text` does not
    name. The decimal mark that the file shows is stored in the frame's `attrs`, for type inference.
    """
    with _explain_failures(path):
        reader = _checked_reader(path)
        whole = read_delimited_fast(path, options, as_text) if reader is read_delimited else None
        table = _join(reader(path, options) if whole is None else [whole], reader, options)
    decimal = _decimal_mark(table, reader, options, has_points=whole is not None)
    if reader is read_delimited:
        columns = dict(table.items())
        for name, values in columns.items():
            if name not in as_text and values.dtype != float:
                columns[name] = to_numeric_if_safe(values, decimal)
        table = pd.DataFrame(columns, copy=False)
    table.attrs[DECIMAL_HINT] = decimal
    # Arrow would hold on to its scratch space, several times the table, for the whole study.
    pa.default_memory_pool().release_unused()
    return table


def read_raw_table(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Reads the whole table, with its cells unconverted, as `read_chunks` gives them."""
    with _explain_failures(path):
        reader = _checked_reader(path)
        table = _join(reader(path, options), reader, options)
    table.attrs[DECIMAL_HINT] = _decimal_mark(table, reader, options, has_points=False)
    return table


def percent_columns(path: Path, options: ReadOptions) -> set[str]:
    """Returns the columns of a workbook that hold fractions and display them as percentages."""
    with _explain_failures(path):
        is_workbook = _choose_reader(path) is read_workbook
        return find_percent_columns(path, options) if is_workbook else set()


def _checked_reader(path: Path) -> Reader:
    """Returns the file's reader, after checking that the file fits in memory."""
    reader = _choose_reader(path)
    if check_size := _BINARY_READERS.get(reader, check_text_size):
        check_size(path)
    return reader


def _join(chunks: Iterable[pd.DataFrame], reader: Reader, options: ReadOptions) -> pd.DataFrame:
    """Joins the chunks into one table, and stops as soon as it passes a size limit."""
    parts, rows, size = [], 0, 0
    for chunk in _check_chunks(chunks, reader, options):
        parts.append(chunk)
        rows, size = rows + len(chunk), size + chunk.memory_usage().sum()
        # Each cell takes eight bytes beside its text, and the limit on cells covers those.
        size_limits.check_table_size(rows, chunk.shape[1], size - 8 * rows * chunk.shape[1])
    table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    if table.empty:
        raise InputError("it has a header but no rows.")
    # A separator at the end of every line leaves an empty, unnamed column.
    unused = [name for name in table if UNNAMED.fullmatch(name) and table[name].isna().all()]
    return table.drop(columns=unused)


def _decimal_mark(
    table: pd.DataFrame, reader: Reader, options: ReadOptions, has_points: bool
) -> str | None:
    # Text in a workbook was typed by hand, in any number format.
    default = AMBIGUOUS if reader is read_workbook else table.attrs.pop(DECIMAL_HINT, None)
    return options.decimal or find_decimal(table, has_points) or default


def read_chunks(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields the table in bounded memory, in at least one chunk, each indexed from zero.

    Every cell of delimited text stays a string: a few rows say too little about a column, so the
    trained `Column` parses them.
    """
    with _explain_failures(path):
        reader = _choose_reader(path)
        for chunk in _check_chunks(reader(path, options), reader, options):
            chunk.attrs.clear()
            yield chunk


def _choose_reader(path: Path) -> Reader:
    if not path.is_file():
        raise InputError("it is not a regular file." if path.exists() else "there is no such file.")
    suffix = format_suffix(path)
    if suffix in _OTHER_PROGRAMS:
        kind, reader_name = _OTHER_PROGRAMS[suffix]
        raise InputError(
            f"it is {kind}, which is not supported. Open it with {reader_name}, and save it as CSV "
            "or Parquet."
        )
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} is not supported. Save it as CSV, Parquet, xlsx or JSON Lines.")
    reader = _READERS.get(suffix, read_delimited)
    if is_compressed(path) and reader in _BINARY_READERS:
        raise InputError(f"a {suffix} file cannot be read inside an archive. Unpack it first.")
    return reader


def _check_chunks(
    chunks: Iterable[pd.DataFrame], reader: Reader, options: ReadOptions
) -> Iterator[pd.DataFrame]:
    """Yields the chunks without the rows to skip at the end, and refuses oversized cells."""
    # Only files that people edit as spreadsheets are checked for a row of totals.
    skipped = options.skip_last_rows
    if skipped is None and reader not in (read_delimited, read_workbook):
        skipped = 0
    for chunk in drop_last_rows(chunks, skipped):
        for _, values in chunk.items():
            size_limits.check_cell(_longest_cell(values))
        yield chunk


def _longest_cell(values: pd.Series) -> int:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.categories
    if isinstance(values.dtype, pd.StringDtype):
        text = pa.array(values.array)
        size = pc.max(pc.binary_length(text)).as_py() or 0  # Bytes are faster to count.
        is_short = size <= size_limits.MAX_CELL_CHARACTERS
        return size if is_short else pc.max(pc.utf8_length(text)).as_py()
    if values.dtype == object:
        return max((len(cell) for cell in values if isinstance(cell, str | bytes)), default=0)
    return 0


@contextmanager
def _explain_failures(path: Path) -> Iterator[None]:
    """Turns any failure to read the file into an `InputError` that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"Cannot read {path}: it is in another encoding than was expected, or in a mix of "
            "encodings. Name its encoding with --encoding."
        ) from None
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except _CORRUPT_FILE_ERRORS as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or not what its extension says ({error})."
        ) from None


def load_demo_table() -> pd.DataFrame:
    """Returns the demo data, in which the task is to find the eights.

    These are Alpaydin and Kaynak's handwritten digits, as scikit-learn bundles them.
    """
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    return pixels.assign(**{DEMO_TARGET: digit.eq(8).map({True: "eight", False: "other"})})
