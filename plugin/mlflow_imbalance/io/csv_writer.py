"""Writes CSV in which no text cell can be run as a formula by a spreadsheet."""

from collections.abc import Iterable
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlflow_imbalance.model.cells import cell_text

FORMULA = r"^[\s\p{Z}\p{Cf}]*[=+\-@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER = r"^ *[-+]?[\d.,]+(?:[eE][-+]?\d+)?$"
NEEDS_QUOTES = r'[",;\t\r\n]'


def _format_column(values: Any) -> Any:
    """Returns a column's cells as CSV text, quoted where needed.

    Text that looks like a formula gets a leading apostrophe, so a spreadsheet shows it as text.
    """
    if values.dtype.kind in "iuf":
        return _format_numbers(pa.array(values, from_pandas=True)).fill_null("")
    if values.dtype == object:
        values = pd.Series([_format_object(cell) for cell in values], dtype=object)
    text = pc.cast(pa.array(values.astype("str")), pa.string()).fill_null("")
    risky = pc.and_not(
        pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, PLAIN_NUMBER)
    )
    text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, NEEDS_QUOTES), quoted, text)


def _format_object(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.hex()
    return cell_text(cell) if isinstance(cell, float) else cell


def _format_numbers(numbers: Any) -> Any:
    """Returns numbers as text, whole ones in full: a workbook holds even its ids as floats."""
    text = pc.cast(numbers, pa.string())
    if not pa.types.is_floating(numbers.type):
        return text
    whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
    in_full = pc.cast(pc.cast(pc.if_else(whole, numbers, 0), pa.int64(), safe=False), pa.string())
    return pc.if_else(whole, in_full, text)


def write_csv(chunks: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    """Writes the chunks as one UTF-8 table, under the header of the first."""
    for position, chunk in enumerate(chunks):
        columns = (_format_column(values) for _, values in chunk.items())
        lines = pc.binary_join_element_wise(*columns, ",").to_pylist()
        if position == 0:
            lines.insert(0, ",".join(_format_column(pd.Series(chunk.columns)).to_pylist()))
        file.write("\n".join([*lines, ""]).encode())
