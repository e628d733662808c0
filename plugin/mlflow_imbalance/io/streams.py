"""From a file, compressed or not, to lines of text."""

import bz2
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import IO, Any, TextIO

import chardet
import numpy as np
import pyarrow as pa
from zlib_ng import gzip_ng

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import size_limits

BLOCK_CHARACTERS = 8_000_000

_BLOCK = 1 << 20
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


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
    ".gz": gzip_ng.open,  # Two to eight times as fast as the standard library.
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


def _blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes, up to any line that is past the limit."""
    unbroken = 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            size_limits.check_line(unbroken // 4)  # No character takes more than four bytes.
            yield block


def check_text_size(path: Path) -> None:
    """Counts without parsing or keeping anything, so that a huge file is refused quickly."""
    size_limits.check_table_size(size=_recorded_size(path))
    size = lines = 0
    for block in _blocks(path):
        codes = np.frombuffer(block, np.uint8)  # Several times faster than `bytes.count`.
        lines += int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))
        size += len(block)
        size_limits.check_table_size(rows=lines - 1, size=size)


def _recorded_size(path: Path) -> int:
    """Of the compressed formats, only zip always says how much it holds."""
    if path.suffix.lower() != ".zip":
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return archive.getinfo(_only_member(archive)).file_size


def open_text(path: Path, encoding: str | None) -> TextIO:
    """The file's text, with every kind of line end turned into a line feed."""
    return io.TextIOWrapper(open_bytes(path), encoding=encoding or _encoding_of(path))


def _encoding_of(path: Path) -> str:
    # The file may not fit in memory, and its leading ASCII, however long, shows nothing.
    telling = dropwhile(bytes.isascii, _blocks(path))
    sample = b"".join(islice(telling, 2))
    found = chardet.detect(sample, max_bytes=2 * _BLOCK, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError(
            "it is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with "
            "--encoding or, if it is Parquet or a workbook, give it that extension."
        )
    return found["encoding"].lower()


def _read_line(stream: IO[str]) -> str:
    line = stream.readline(size_limits.MAX_LINE_CHARACTERS + 1)
    size_limits.check_line(len(line))
    return line


def read_lines(stream: IO[str]) -> Iterator[str]:
    while line := _read_line(stream):
        yield line


def first_lines(stream: IO[str], most: int) -> Iterator[str]:
    """Fewer, if they fill a block."""
    size = 0
    for line in islice(read_lines(stream), most):
        yield line
        if (size := size + len(line)) > BLOCK_CHARACTERS:
            return


def read_block(stream: IO[str]) -> str:
    """Whole lines."""
    return stream.read(BLOCK_CHARACTERS) + _read_line(stream)
