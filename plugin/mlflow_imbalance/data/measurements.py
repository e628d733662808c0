"""A shortcut for large, regular CSV files of measurements: all cores, straight to floats."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mlflow_imbalance.data.delimited import as_frame, trimmed
from mlflow_imbalance.data.opening import Opening, read_opening
from mlflow_imbalance.data.spelling import CODE, possible_marks
from mlflow_imbalance.data.streams import is_compressed, open_text
from mlflow_imbalance.settings import ReadOptions

_GAPS = ["", "NA", "N/A", "NULL", "null", "?"]
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?")
# Arrow keeps the quotes of a padded cell, and may cut a cell of several lines in two.
_IRREGULAR = r'^ +"|[\r\n]'


def read_measurements(
    path: Path, options: ReadOptions, as_text: Collection[str]
) -> pd.DataFrame | None:
    """The rows that `read_delimited` gives, or None for any file that needs its care."""
    if is_compressed(path) or options.decimal == "," or options.skip_last_rows:
        return None
    with open_text(path, options.encoding) as stream:
        if stream.encoding not in ("utf-8", "utf-8-sig"):
            return None
        opening = read_opening(stream, options)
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


def _parse(path: Path, opening: Opening, floats: set[str]) -> pa.Table | None:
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
