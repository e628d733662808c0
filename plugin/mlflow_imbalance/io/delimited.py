"""CSV, TSV and their kin, read block by block with every cell as text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from statistics import mode
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.layout import HEAD_ROWS, UNNAMED, find_layout
from mlflow_imbalance.io.number_formats import CODE, DECIMAL_HINT, UNSETTLED, possible_marks
from mlflow_imbalance.io.streams import (
    first_lines,
    is_compressed,
    open_text,
    read_block,
    read_lines,
)
from mlflow_imbalance.model.cells import shown
from mlflow_imbalance.settings import ReadOptions

# In order of preference: where both fit every line, the comma is a decimal mark.
_SEPARATORS = "\t;|,"
_TELLING_CHARACTERS = 1_000_000
_ARFF = re.compile(
    r"^@relation\s.*\n(?:[ \t]*(?:%.*)?\n)*@attribute\s", re.IGNORECASE | re.MULTILINE
)
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\n')

_GAPS = ["", "NA", "N/A", "NULL", "null", "?"]
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?")
# Arrow keeps the quotes of a padded cell, and may cut a cell of several lines in two.
_IRREGULAR = r'^ +"|[\r\n]'


@dataclass(frozen=True)
class Record:
    cells: list[str]
    first_line: int
    last_line: int


@dataclass(frozen=True)
class FileStart:
    """What the start of a file shows, and the text that was read to see it."""

    separator: str
    names: list[str]
    lines_above: int
    rows: list[list[str]]
    text: str


def read_delimited(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    with open_text(path, options.encoding) as stream:
        opening = read_file_start(stream, options)
        parser = _BlockParser(stream, opening, options.skip_last_rows or 0)
        yield as_frame(parser.parse(opening.text + read_block(stream)), opening)
        while block := read_block(stream):
            yield as_frame(parser.parse(block), opening)


class _BlockParser:
    """Gives a block to Arrow if each of its lines is one full row, and otherwise to `csv`."""

    def __init__(self, stream: IO[str], opening: FileStart, footer_rows: int) -> None:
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


def as_frame(columns: list[pa.ChunkedArray], opening: FileStart) -> pd.DataFrame:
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


def read_file_start(stream: IO[str], options: ReadOptions) -> FileStart:
    # The standard library's limit is global, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), size_limits.MAX_LINE_CHARACTERS))
    # A row may take several lines.
    start = "".join(first_lines(stream, 10 * HEAD_ROWS)).removeprefix("\ufeff")
    if _ARFF.search(start):
        raise InputError(
            "it is an ARFF file, which is not supported. Open it with scipy.io.arff.loadarff, and "
            "save it as CSV or Parquet."
        )
    declared = _DECLARED_SEPARATOR.match(start)
    if declared:
        start = start[declared.end() - 1 :]
    separator = options.separator or (
        declared[1] if declared else _separator_of(start[:_TELLING_CHARACTERS])
    )
    head = _head(start, separator)
    rows = [record.cells for record in head]
    layout = find_layout(rows, options.header)
    lines_above = head[layout.rows_above - 1].last_line if layout.rows_above else 0
    text = "".join(start.split("\n", lines_above)[lines_above:])
    return FileStart(separator, layout.names, lines_above, rows[layout.rows_above :], text)


def _separator_of(start: str) -> str:
    """The one whose rows agree best in width. `csv.Sniffer` fails on titles and empty rows."""

    def share_alike(separator: str) -> float:
        rows = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in islice(rows, HEAD_ROWS) if row] or [1]
        usual = mode(widths[len(widths) // 2 :])  # Titles are at the top.
        return widths.count(usual) / len(widths) if usual > 1 else 0

    best, share = max(((each, share_alike(each)) for each in _SEPARATORS), key=itemgetter(1))
    return best if share else ","


def _head(start: str, separator: str) -> list[Record]:
    """The first records. One that cannot be parsed ends them, and is reported in its turn."""
    head: list[Record] = []
    try:
        head.extend(islice(read_records(io.StringIO(start), separator, 0), HEAD_ROWS))
    except InputError:
        if not any(any(record.cells) for record in head):
            raise
    return head


def read_records(lines: Iterable[str], separator: str, lines_above: int) -> Iterator[Record]:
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


def read_measurements(
    path: Path, options: ReadOptions, as_text: Collection[str]
) -> pd.DataFrame | None:
    """The rows that `read_delimited` gives, or None for any file that needs its care."""
    if is_compressed(path) or options.decimal == "," or options.skip_last_rows:
        return None
    with open_text(path, options.encoding) as stream:
        if stream.encoding not in ("utf-8", "utf-8-sig"):
            return None
        opening = read_file_start(stream, options)
    floats = {
        name
        for position, name in enumerate(opening.names)
        if name not in as_text and _are_measurements(opening.rows, position)
    }
    table = _parse(path, opening, floats) if floats and opening.separator != " " else None
    if table is None:
        return None
    columns = dict(zip(opening.names, table.columns, strict=True))
    for name in columns.keys() - floats:
        if pc.any(pc.match_substring_regex(columns[name], _IRREGULAR)).as_py():
            return None
        columns[name] = trimmed(columns[name])
    frame = as_frame(list(columns.values()), opening)
    # A row of nothing but gap words is not an empty row, and here the two look alike.
    return frame if len(frame) == len(table) else None


def _are_measurements(rows: list[list[str]], position: int) -> bool:
    """Mostly fractions with a sure decimal point. Whole numbers may turn out to be codes."""
    cells = {row[position] for row in rows if position < len(row)}.difference(_GAPS)
    others = [cell for cell in cells if not _FRACTION.fullmatch(cell)]
    return (
        2 * len(others) < len(cells)
        and all(cell.removeprefix("-").isdigit() and not re.match(CODE, cell) for cell in others)
        and not all("," in possible_marks([cell], "") for cell in cells)
    )


def _parse(path: Path, opening: FileStart, floats: set[str]) -> pa.Table | None:
    types = {name: pa.float64() if name in floats else pa.large_string() for name in opening.names}
    try:
        return pyarrow.csv.read_csv(
            pa.OSFile(str(path)),
            pyarrow.csv.ReadOptions(column_names=opening.names, skip_rows=opening.lines_above),
            pyarrow.csv.ParseOptions(delimiter=opening.separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=_GAPS),
        )
    except pa.ArrowInvalid:
        return None
