"""What the first lines of delimited text show: the separator, and where the table starts."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from statistics import mode
from typing import IO

from mlflow_imbalance.data import limits
from mlflow_imbalance.data.layout import HEAD_ROWS, find_layout
from mlflow_imbalance.data.records import Record, read_records
from mlflow_imbalance.data.streams import first_lines
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import ReadOptions

# In order of preference: where both fit every line, the comma is a decimal mark.
_SEPARATORS = "\t;|,"
_TELLING_CHARACTERS = 1_000_000
_ARFF = re.compile(
    r"^@relation\s.*\n(?:[ \t]*(?:%.*)?\n)*@attribute\s", re.IGNORECASE | re.MULTILINE
)
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\n')


@dataclass(frozen=True)
class Opening:
    """What the start of a file shows, and the text that was read to see it."""

    separator: str
    names: list[str]
    lines_above: int
    rows: list[list[str]]
    text: str


def read_opening(stream: IO[str], options: ReadOptions) -> Opening:
    # The standard library's limit is global, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS))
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
    return Opening(separator, layout.names, lines_above, rows[layout.rows_above :], text)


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
