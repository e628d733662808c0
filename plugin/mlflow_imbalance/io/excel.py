"""Reads Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.layout import HEAD_ROWS, find_header
from mlflow_imbalance.io.size_limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, check_limit
from mlflow_imbalance.model.cells import cell_text
from mlflow_imbalance.settings import ReadOptions

_CHUNK_ROWS = 50_000
_LITERAL = re.compile(r'"[^"]*"|\\.')
_USED_RANGE = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields one sheet's table in chunks, without its titles and empty rows."""
    _check_size(path)
    with CalamineWorkbook.from_path(path) as book:
        rows = _load_sheet(book, _choose_sheet(book, options.sheet)).to_python()
    head = [[_as_text(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    header = find_header(head, options.header)
    stripped = ([_strip(cell) for cell in row] for row in rows[header.rows_above :])
    body = (row for row in stripped if any(cell is not None for cell in row))
    yield pd.DataFrame(list(islice(body, _CHUNK_ROWS)), columns=header.names)
    while chunk := list(islice(body, _CHUNK_ROWS)):
        yield pd.DataFrame(chunk, columns=header.names)


def find_percent_columns(path: Path, options: ReadOptions) -> set[str]:
    """Returns the columns that have a percent format. Calamine does not report formats."""
    from openpyxl import load_workbook

    with CalamineWorkbook.from_path(path) as book:
        name = _choose_sheet(book, options.sheet)
        start = _load_sheet(book, name).start or (0, 0)
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        rows = list(book[name].iter_rows(start[0] + 1, start[0] + HEAD_ROWS, start[1] + 1))
    head = [[_as_text(cell.value) for cell in row] for row in rows]
    header = find_header(head, options.header)
    return {
        column
        for row in rows[header.rows_above :]
        for column, cell in zip(header.names, row, strict=False)
        # A quoted or escaped sign is only text beside the number.
        if isinstance(cell.value, int | float) and "%" in _LITERAL.sub("", cell.number_format)
    }


def _load_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _as_text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else cell_text(cell) or ""


def _strip(cell: Any) -> Any:
    return cell.strip() or None if isinstance(cell, str) else cell


def _check_size(path: Path) -> None:
    """Refuses a workbook that is too large.

    The sizes come from the archive's own records, because opening a sheet allocates its whole
    range.
    """
    remedy = "Save the table as CSV or Parquet."
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit(MAX_WORKBOOK_BYTES, size, "bytes when unpacked", remedy)
        for name in archive.namelist():
            with archive.open(name) as member:
                used = _USED_RANGE.search(member.read(4096))
            if used:
                width = sum((letter - 64) * 26**n for n, letter in enumerate(used[1][::-1]))
                check_limit(MAX_SHEET_CELLS, width * int(used[2]), "cells in a sheet", remedy)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    """Returns the name of the `wanted` sheet, or else of the only visible one that has cells."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        for sheet in sheets:
            if sheet.name.strip().casefold() == wanted.strip().casefold():
                return sheet.name
        choices = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"it has no sheet {wanted!r}. --sheet can be {choices}.")
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(names) > 1:
        names = [name for name in names if _load_sheet(book, name).height]
    if len(names) > 1:
        choices = ", ".join(map(repr, names))
        raise InputError(f"it has several sheets: {choices}. Choose one with --sheet.")
    if not names:
        raise InputError("it is empty.")
    return names[0]
