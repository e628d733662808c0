"""Writes CSV in which no cell of text can become a spreadsheet's formula."""

from collections.abc import Iterable
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA = r"^[\s\p{Z}\p{Cf}]*[=+\-@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER = r"^ *[-+]?[\d.,]+(?:[eE][-+]?\d+)?$"
NEEDS_QUOTES = r'[",;\t\r\n]'


def cells(values: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show the cell as text."""
    if values.dtype.kind in "iuf":
        return pc.cast(pa.array(values, from_pandas=True), pa.string()).fill_null("")
    text = pc.cast(pa.array(values.astype("str")), pa.string()).fill_null("")
    risky = pc.and_not(
        pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, PLAIN_NUMBER)
    )
    text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, NEEDS_QUOTES), quoted, text)


def write_csv(chunks: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    for position, chunk in enumerate(chunks):
        lines = [",".join(cells(pd.Series(chunk.columns)).to_pylist())] * (position == 0)
        columns = (cells(values) for _, values in chunk.items())
        lines += pc.binary_join_element_wise(*columns, ",").to_pylist()
        file.write("\n".join([*lines, ""]).encode())
