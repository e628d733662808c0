"""Sets the limits on the size of input, and checks them. docs/data.md lists them."""

from mlflow_imbalance.errors import InputError

# These three apply to a table that is held in memory, and not to scoring, which reads in chunks.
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

# How much of a Parquet or JSON Lines file is unpacked at a time.
CHUNK_CELLS = 2_000_000
CHUNK_BYTES = 64_000_000


def check_limit(limit: int, count: int, unit: str, remedy: str) -> None:
    """Raises if `count` is over `limit`, with a message that follows "Cannot read FILE:"."""
    if count > limit:
        raise InputError(f"it has more than {limit:,} {unit}, which is the limit. {remedy}")


def check_table_size(rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuses a table that is too large to hold in memory. `size` is in bytes."""
    remedy = "Use a sample of the rows."
    check_limit(MAX_ROWS, rows, "rows", remedy)
    check_limit(MAX_CELLS, rows * columns, "cells", remedy)
    check_limit(MAX_BYTES, size, "bytes of data", remedy)


def check_width(columns: int) -> None:
    check_limit(MAX_COLUMNS, columns, "columns", "Save it with fewer columns.")


def check_cell(characters: int) -> None:
    check_limit(MAX_CELL_CHARACTERS, characters, "characters in one cell", "Shorten that cell.")


def check_line(characters: int) -> None:
    check_limit(MAX_LINE_CHARACTERS, characters, "characters in one line", "Check its format.")
