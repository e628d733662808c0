"""Lines of delimited text as rows of cells, each with the lines that it came from."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlflow_imbalance.errors import InputError


@dataclass(frozen=True)
class Record:
    cells: list[str]
    first_line: int
    last_line: int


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
