"""CSV, TSV and their kin, read block by block with every cell as text."""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mlflow_imbalance.data.layout import UNNAMED
from mlflow_imbalance.data.opening import Opening, read_opening
from mlflow_imbalance.data.records import Record, read_records
from mlflow_imbalance.data.spelling import DECIMAL_HINT, UNSETTLED
from mlflow_imbalance.data.streams import open_text, read_block, read_lines
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.cells import shown
from mlflow_imbalance.settings import ReadOptions


def read_delimited(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    with open_text(path, options.encoding) as stream:
        opening = read_opening(stream, options)
        parser = _BlockParser(stream, opening, options.skip_last_rows or 0)
        yield as_frame(parser.parse(opening.text + read_block(stream)), opening)
        while block := read_block(stream):
            yield as_frame(parser.parse(block), opening)


class _BlockParser:
    """Gives a block to Arrow if each of its lines is one full row, and otherwise to `csv`."""

    def __init__(self, stream: IO[str], opening: Opening, footer_rows: int) -> None:
        self.stream, self.footer_rows = stream, footer_rows
        self.separator, self.names = opening.separator, opening.names
        self.lines_read = opening.lines_above
        self.needed = max(
            (n + 1 for n, x in enumerate(self.names) if not UNNAMED.fullmatch(x)), default=0
        )

    def parse(self, block: str) -> list[pa.ChunkedArray]:
        lines = block.count("\n") + (not block.endswith("\n"))
        columns = self._parse_regular(block)
        if columns is not None and len(columns[0]) == lines:
            self.lines_read += lines
            return columns
        rows = list(self._rows(block, self.lines_read + lines))
        cells = zip(*rows, strict=True) if rows else [[]] * len(self.names)
        return [trimmed(pa.chunked_array([column], pa.large_string())) for column in cells]

    def _parse_regular(self, block: str) -> list[pa.ChunkedArray] | None:
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        padded_quote = ' "' in block and re.search(
            f'[\n{re.escape(self.separator)}] +"', "\n" + block
        )
        if padded_quote or self.separator == " " or last_line.count('"') % 2:
            return None
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=self.names, block_size=len(data) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.large_string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if " " in block or not block.isascii() or "\t" in block:
            return [trimmed(column) for column in table.columns]
        return table.columns

    def _rows(self, block: str, last_line: int) -> Iterator[list[str]]:
        # A quoted cell may run past the end of the block.
        lines = chain(io.StringIO(block), read_lines(self.stream))
        records = read_records(lines, self.separator, self.lines_read)
        width = len(self.names)
        for record in records:
            cells, self.lines_read = record.cells, record.last_line
            if any(cells):
                if len(cells) < self.needed or any(cells[width:]):
                    yield from self._footer(record, records)
                    return
                yield cells[:width] + [""] * (width - len(cells))
            if record.last_line >= last_line:
                return

    def _footer(self, misfit: Record, rest: Iterator[Record]) -> list[list[str]]:
        """Stand-ins for the rows from `misfit` on, if they are all going to be skipped."""
        following = (record for record in rest if any(record.cells))
        count = 1 + sum(1 for _ in islice(following, self.footer_rows + 10))
        if count <= self.footer_rows:
            return [["skipped"] * len(self.names)] * count
        remedy = (
            f"leave it out with --skip-last-rows {count}" if count <= 10 else "pass --separator"
        )
        cells = len(misfit.cells)
        raise InputError(
            f"line {misfit.first_line}, {shown(self.separator.join(misfit.cells))}, has "
            f"{cells} cell{'s' * (cells > 1)} where the table has {len(self.names)}. Correct "
            f"that line (a cell that holds {self.separator!r} needs quotes), or {remedy}."
        )


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without padding, and null where blank."""
    column = pc.utf8_trim_whitespace(column)
    blank = pc.equal(column, "")
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column


def as_frame(columns: list[pa.ChunkedArray], opening: Opening) -> pd.DataFrame:
    """Without the empty rows."""
    table = pa.table(columns, names=opening.names)
    if all(column.null_count for column in columns):
        filled = columns[0].is_valid()
        for column in columns[1:]:
            filled = pc.or_(filled, column.is_valid())
        table = table.filter(filled)
    frame = table.to_pandas()
    # Only where commas separate the cells is 1.234 sure to have a decimal point.
    frame.attrs[DECIMAL_HINT] = None if opening.separator == "," else UNSETTLED
    return frame
