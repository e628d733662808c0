"""Spreadsheet workbooks."""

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
from mlflow_imbalance.io import size_limits
from mlflow_imbalance.io.layout import HEAD_ROWS, find_layout
from mlflow_imbalance.model.cells import cell_text
from mlflow_imbalance.settings import ReadOptions

_CHUNK_ROWS = 50_000
_LITERAL = re.compile(r'"[^"]*"|\\.')
_USED_RANGE = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    _check_size(path)
    with CalamineWorkbook.from_path(path) as book:
        rows = _load(book, _sheet_name(book, options.sheet)).to_python()
    head = [[_as_text(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    layout = find_layout(head, options.header)
    tidied = ([_tidy(cell) for cell in row] for row in rows[layout.rows_above :])
    body = (row for row in tidied if any(cell is not None for cell in row))
    yield pd.DataFrame(list(islice(body, _CHUNK_ROWS)), columns=layout.names)
    while chunk := list(islice(body, _CHUNK_ROWS)):
        yield pd.DataFrame(chunk, columns=layout.names)


def shown_as_percent(path: Path, options: ReadOptions) -> set[str]:
    """The columns that have a percent format, which calamine does not report."""
    from openpyxl import load_workbook

    with CalamineWorkbook.from_path(path) as book:
        name = _sheet_name(book, options.sheet)
        start = _load(book, name).start or (0, 0)
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        rows = list(book[name].iter_rows(start[0] + 1, start[0] + HEAD_ROWS, start[1] + 1))
    head = [[_as_text(cell.value) for cell in row] for row in rows]
    layout = find_layout(head, options.header)
    return {
        column
        for row in rows[layout.rows_above :]
        for column, cell in zip(layout.names, row, strict=False)
        # A quoted or escaped sign is only text beside the number.
        if isinstance(cell.value, int | float) and "%" in _LITERAL.sub("", cell.number_format)
    }


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _as_text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else cell_text(cell) or ""


def _tidy(cell: Any) -> Any:
    return cell.strip() or None if isinstance(cell, str) else cell


def _check_size(path: Path) -> None:
    """From the archive's own records, because opening a sheet allocates its whole range."""
    remedy = "Save the table as CSV or Parquet."
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        size_limits.refuse_above(
            size_limits.MAX_WORKBOOK_BYTES, size, "bytes when unpacked", remedy
        )
        for name in archive.namelist():
            with archive.open(name) as member:
                used = _USED_RANGE.search(member.read(4096))
            if used:
                width = sum((letter - 64) * 26**n for n, letter in enumerate(used[1][::-1]))
                cells = width * int(used[2])
                size_limits.refuse_above(
                    size_limits.MAX_SHEET_CELLS, cells, "cells in a sheet", remedy
                )


def _sheet_name(book: CalamineWorkbook, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        for name in names:
            if name.strip().casefold() == wanted.strip().casefold():
                return name
        raise InputError(f"it has no sheet {wanted!r}. --sheet can be {_listed(names)}.")
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(names) > 1:
        names = [name for name in names if _load(book, name).height]
    if len(names) > 1:
        raise InputError(f"it has several sheets: {_listed(names)}. Choose one with --sheet.")
    if not names:
        raise InputError("it is empty.")
    return names[0]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
