"""From a file, compressed or not, to lines of text."""

import bz2
import gzip
import io
import lzma
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa

from mlflow_imbalance.data import limits
from mlflow_imbalance.errors import InputError

_BLOCK = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_only_member(archive))


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith(("/", ".DS_Store")) and not name.startswith("__MACOSX/")
    ]
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files. Unpack it and name the table.")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise InputError("the archive is encrypted. Unpack it and name the table.")
    return names[0]


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zipped,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _DECOMPRESSORS


def format_suffix(path: Path) -> str:
    """The extension of what the file holds: `.csv` for claims.CSV.gz."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive)).suffix.lower()
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    return _DECOMPRESSORS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb")


def check_text_size(path: Path) -> None:
    """Counts without parsing or keeping anything, so that a huge file is refused quickly."""
    limits.check_table_size(size=path.stat().st_size)
    size = lines = unbroken = 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            codes = np.frombuffer(block, np.uint8)  # Several times faster than `bytes.count`.
            ends = int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))
            size, lines = size + len(block), lines + ends
            unbroken = 0 if ends else unbroken + len(block)
            limits.check_table_size(rows=lines - 1, size=size)
            limits.check_line(unbroken // 4)  # No character takes more than four bytes.


def _telling_bytes(path: Path) -> bytes:
    """The first block that is not plain ASCII, as only that shows the encoding."""
    with open_bytes(path) as stream:
        unbroken = 0
        while (block := stream.read(_BLOCK)) and block.isascii() and b"\0" not in block:
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            limits.check_line(unbroken)
        # Two ASCII bytes at an even offset are never the middle of a character.
        sample = bytearray(block)
        while not sample[-2:].isascii() and len(sample) < 2 * _BLOCK and (more := stream.read(2)):
            sample += more
        return bytes(sample)


def open_text(path: Path, encoding: str | None) -> TextIO:
    """The file's text, with every kind of line end turned into a line feed."""
    if encoding is None:
        # The library's scores suit prose: on tables they garble UTF-8 and reject Windows-1252.
        matches = charset_normalizer.from_bytes(
            _telling_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf
        )
        if not matches:
            raise InputError(
                "it is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with "
                "--encoding or, if it is Parquet or a workbook, give it that extension."
            )
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    return io.TextIOWrapper(open_bytes(path), encoding=encoding)


def read_line(stream: IO[str]) -> str:
    line = stream.readline(limits.MAX_LINE_CHARACTERS + 1)
    limits.check_line(len(line))
    return line


def read_lines(stream: IO[str]) -> Iterator[str]:
    while line := read_line(stream):
        yield line
