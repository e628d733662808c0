"""Reads CSV, TSV and other delimited text, block by block and with every cell as a string."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.layout import HEAD_ROWS, UNNAMED, find_header
from mlflow_imbalance.io.number_formats import AMBIGUOUS, CODE, DECIMAL_HINT, decimal_marks
from mlflow_imbalance.io.streams import is_compressed, open_text, read_block, read_head, read_lines
from mlflow_imbalance.model.cells import quote
from mlflow_imbalance.settings import ReadOptions

# In order of preference: where both fit every line, the comma is a decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_CHARACTERS = 1_000_000
_ARFF = re.compile(r"(?im)^@relation\s.*\n(?:[ \t]*(?:%.*)?\n)*@attribute\s")
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\n')

_MISSING_MARKERS = ["", "NA", "N/A", "NULL", "null", "?"]
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?")
# Arrow keeps the quotes of a padded cell, and may split a cell of several lines in two.
_IRREGULAR = r'^ +"|[\r\n]'


@dataclass(frozen=True)
class Record:
    """Holds one row's cells, and the numbers of the lines that it spans."""

    cells: list[str]
    first_line: int
    last_line: int


@dataclass(frozen=True)
class FileStart:
    """Holds the format that was detected at the start of a file.

    `rows` are the first rows of data. `text` is what has already been read below the header.
    """

    separator: str
    names: list[str]
    lines_above: int
    rows: list[list[str]]
    text: str


def read_delimited(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields the table in chunks of strings, with nulls for blank cells."""
    with open_text(path, options.encoding) as stream:
        start = read_file_start(stream, options)
        parser = _BlockParser(stream, start, options.skip_last_rows or 0)
        yield _to_frame(parser.parse(start.text + read_block(stream)), start)
        while block := read_block(stream):
            yield _to_frame(parser.parse(block), start)


class _BlockParser:
    """Parses a block with Arrow if each of its lines is one full row, and otherwise with `csv`."""

    def __init__(self, stream: IO[str], start: FileStart, footer_rows: int) -> None:
        self.stream, self.footer_rows = stream, footer_rows
        self.separator, self.names = start.separator, start.names
        self.lines_read = start.lines_above
        named = (n for n, name in enumerate(self.names, 1) if not UNNAMED.fullmatch(name))
        self.min_cells = max(named, default=0)
        self.padded_quote = re.compile(f'[\n{re.escape(self.separator)}] +"')

    def parse(self, block: str) -> list[pa.ChunkedArray]:
        lines = block.count("\n") + (not block.endswith("\n"))
        columns = self._parse_regular(block)
        if columns is not None and len(columns[0]) == lines:
            self.lines_read += lines
            return columns
        rows = list(self._parse_rows(block, self.lines_read + lines))
        cells = zip(*rows, strict=True) if rows else [[]] * len(self.names)
        return [_trim(pa.chunked_array([column], pa.large_string())) for column in cells]

    def _parse_regular(self, block: str) -> list[pa.ChunkedArray] | None:
        """Returns the block's columns as Arrow parses them, or None if it may get them wrong."""
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        padded_quote = ' "' in block and self.padded_quote.search("\n" + block)
        if padded_quote or self.separator == " " or last_line.count('"') % 2:
            return None
        data, types = block.encode(), dict.fromkeys(self.names, pa.large_string())
        reading = arrow_csv.ReadOptions(
            column_names=self.names, block_size=len(data) + 1, use_threads=False
        )
        converting = arrow_csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
        )
        table = _read_with_arrow(pa.BufferReader(data), self.separator, reading, converting)
        if table is None:
            return None
        if " " in block or not block.isascii() or "\t" in block:
            return [_trim(column) for column in table.columns]
        return table.columns

    def _parse_rows(self, block: str, last_line: int) -> Iterator[list[str]]:
        # A quoted cell may run past the end of the block.
        lines = chain(io.StringIO(block), read_lines(self.stream))
        records = _read_records(lines, self.separator, self.lines_read)
        width = len(self.names)
        for record in records:
            cells, self.lines_read = record.cells, record.last_line
            if any(cells):
                if len(cells) < self.min_cells or any(cells[width:]):
                    yield from self._skip_footer(record, records)
                    return
                yield cells[:width] + [""] * (width - len(cells))
            if record.last_line >= last_line:
                return

    def _skip_footer(self, ragged: Record, rest: Iterator[Record]) -> list[list[str]]:
        """Returns placeholders for the rows from `ragged` on, if all of them are to be skipped.

        Otherwise it refuses `ragged`, a row with the wrong number of cells.
        """
        following = (record for record in rest if any(record.cells))
        count = 1 + sum(1 for _ in islice(following, self.footer_rows + 10))
        if count <= self.footer_rows:
            return [["skipped"] * len(self.names)] * count
        remedy = f"skip it with --skip-last-rows {count}" if count <= 10 else "pass --separator"
        cells = "1 cell" if len(ragged.cells) == 1 else f"{len(ragged.cells)} cells"
        raise InputError(
            f"line {ragged.first_line}, {quote(self.separator.join(ragged.cells))}, has {cells} "
            f"where the table has {len(self.names)}. Correct that line (a cell that holds "
            f"{self.separator!r} needs quotes), or {remedy}."
        )


def _trim(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns the column without padding, and with nulls for blank cells."""
    column = pc.utf8_trim_whitespace(column)
    blank = pc.equal(column, "")
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column


def _to_frame(columns: list[pa.ChunkedArray], start: FileStart) -> pd.DataFrame:
    """Returns the columns as a frame, without its empty rows."""
    table = pa.table(columns, names=start.names)
    if all(column.null_count for column in columns):
        table = table.filter(reduce(pc.or_, (column.is_valid() for column in columns)))
    frame = table.to_pandas()
    # Only where commas separate the cells is 1.234 sure to have a decimal point.
    frame.attrs[DECIMAL_HINT] = None if start.separator == "," else AMBIGUOUS
    return frame


def read_file_start(stream: IO[str], options: ReadOptions) -> FileStart:
    """Reads the first lines to find the separator and the header."""
    # The standard library's limit is global, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), size_limits.MAX_LINE_CHARACTERS))
    # A row may take several lines.
    text = "".join(read_head(stream, 10 * HEAD_ROWS)).removeprefix("\ufeff")
    if _ARFF.search(text):
        raise InputError(
            "it is an ARFF file, which is not supported. Open it with scipy.io.arff.loadarff, and "
            "save it as CSV or Parquet."
        )
    separator = options.separator
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or _detect_separator(text[:_SAMPLE_CHARACTERS])
    head = _first_records(text, separator)
    rows = [record.cells for record in head]
    header = find_header(rows, options.header)
    lines_above = head[header.rows_above - 1].last_line if header.rows_above else 0
    body = "".join(text.split("\n", lines_above)[lines_above:])
    return FileStart(separator, header.names, lines_above, rows[header.rows_above :], body)


def _detect_separator(text: str) -> str:
    """Returns the separator under which the rows agree best in width.

    `csv.Sniffer` is not used because it fails on titles and empty rows.
    """

    def width_agreement(separator: str) -> float:
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in islice(rows, HEAD_ROWS) if row] or [1]
        usual = mode(widths[len(widths) // 2 :])  # Titles are at the top.
        return widths.count(usual) / len(widths) if usual > 1 else 0

    best = max(_SEPARATORS, key=width_agreement)
    return best if width_agreement(best) else ","


def _first_records(text: str, separator: str) -> list[Record]:
    """Returns the first records, up to any that cannot be parsed. That one is reported later."""
    head: list[Record] = []
    try:
        head.extend(islice(_read_records(io.StringIO(text), separator, 0), HEAD_ROWS))
    except InputError:
        if not any(any(record.cells) for record in head):
            raise
    return head


def _read_records(lines: Iterable[str], separator: str, lines_above: int) -> Iterator[Record]:
    """Yields the records in `lines`, with trimmed cells, and refuses an unclosed quote."""
    line = ""
    reader = csv.reader(
        ((line := each) for each in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        first = lines_above + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if lines_above + reader.line_num > first or line.count('"') % 2:
                raise InputError(
                    f"line {first} opens a quote that is not closed at the end of a cell. "
                    "Close it, and double any quote inside the cell."
                ) from None
            # Text after a closing quote, such as padding, swallows no other row.
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        yield Record([cell.strip() for cell in cells], first, lines_above + reader.line_num)


def read_delimited_fast(
    path: Path, options: ReadOptions, as_text: Collection[str]
) -> pd.DataFrame | None:
    """Reads a whole file in one fast pass, parsing its columns of fractions straight to floats.

    The rows are those of `read_delimited`. Returns None for any file that needs that more careful
    reader.
    """
    if is_compressed(path) or options.decimal == "," or options.skip_last_rows:
        return None
    with open_text(path, options.encoding) as stream:
        if stream.encoding not in ("utf-8", "utf-8-sig"):
            return None
        start = read_file_start(stream, options)
    floats = {
        name
        for position, name in enumerate(start.names)
        if name not in as_text and _is_float_column(start.rows, position)
    }
    if not floats or start.separator == " ":
        return None
    types = {name: pa.float64() if name in floats else pa.large_string() for name in start.names}
    reading = arrow_csv.ReadOptions(column_names=start.names, skip_rows=start.lines_above)
    converting = arrow_csv.ConvertOptions(column_types=types, null_values=_MISSING_MARKERS)
    table = _read_with_arrow(pa.OSFile(str(path)), start.separator, reading, converting)
    if table is None:
        return None
    columns = dict(zip(start.names, table.columns, strict=True))
    for name in columns.keys() - floats:
        if pc.any(pc.match_substring_regex(columns[name], _IRREGULAR)).as_py():
            return None
        columns[name] = _trim(columns[name])
    frame = _to_frame(list(columns.values()), start)
    # A row of markers such as NA is not an empty row, but Arrow has made both all null.
    return frame if len(frame) == len(table) else None


def _is_float_column(rows: list[list[str]], position: int) -> bool:
    """Tells whether a column is mostly fractions with an unambiguous decimal point.

    Whole numbers are not enough, because they may turn out to be codes.
    """
    cells = {row[position] for row in rows if position < len(row)}.difference(_MISSING_MARKERS)
    others = [cell for cell in cells if not _FRACTION.fullmatch(cell)]
    return (
        2 * len(others) < len(cells)
        and all(cell.removeprefix("-").isdigit() and not re.match(CODE, cell) for cell in others)
        and not all("," in decimal_marks([cell], "") for cell in cells)
    )


def _read_with_arrow(source: Any, separator: str, reading: Any, converting: Any) -> pa.Table | None:
    """Parses text with Arrow's CSV reader. Returns None if it does not fit the options."""
    parsing = arrow_csv.ParseOptions(delimiter=separator)
    try:
        return arrow_csv.read_csv(source, reading, parsing, converting)
    except pa.ArrowInvalid:
        return None
