"""The largest input that is read. docs/data.md lists these limits."""

from mlflow_imbalance.errors import InputError

# A table that is held in memory. Scoring reads in chunks, and has none of these three.
MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 4_000_000_000

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_CLASSES = 100
# A workbook cannot be read in parts, and its cells become Python objects.
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000

# Of Parquet and JSON Lines, as much as is unpacked at a time.
CHUNK_CELLS = 2_000_000
CHUNK_BYTES = 64_000_000


def refuse_above(limit: int, count: int, things: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"it has more than {limit:,} {things}, which is the limit. {remedy}")


def check_table_size(rows: int = 0, columns: int = 0, size: int = 0) -> None:
    remedy = "Use a sample of the rows."
    refuse_above(MAX_ROWS, rows, "rows", remedy)
    refuse_above(MAX_CELLS, rows * columns, "cells", remedy)
    refuse_above(MAX_BYTES, size, "bytes of data", remedy)


def check_width(columns: int) -> None:
    refuse_above(MAX_COLUMNS, columns, "columns", "Save it with fewer columns.")


def check_cell(characters: int) -> None:
    refuse_above(MAX_CELL_CHARACTERS, characters, "characters in one cell", "Shorten that cell.")


def check_line(characters: int) -> None:
    refuse_above(MAX_LINE_CHARACTERS, characters, "characters in one line", "Is it a table?")
