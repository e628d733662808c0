"""Opens a file, compressed or not, and reads it as text within the size limits."""

import bz2
import io
import lzma
import re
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

_BLOCK_BYTES = 1 << 20
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_NOT_DATA = re.compile(r"^__MACOSX/|(?:/|\.DS_Store)\Z")


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_only_member(path).filename)


def _only_member(path: Path) -> zipfile.ZipInfo:
    """Returns the one file in a zip archive, ignoring folders and the files that macOS adds."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _NOT_DATA.search(name)]
    remedy = "Unpack it and pass the file that holds the table."
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files. {remedy}")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise InputError(f"the archive is encrypted. {remedy}")
    return archive.getinfo(names[0])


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
    """Returns the extension of what the file holds: `.csv` for claims.CSV.gz."""
    if path.suffix.lower() == ".zip":
        return Path(_only_member(path).filename).suffix.lower()
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    return _DECOMPRESSORS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb")


def _read_byte_blocks(path: Path) -> Iterator[bytes]:
    """Yields the file's unpacked bytes, and refuses a line that is longer than the limit."""
    line_bytes = 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            size_limits.check_line(line_bytes // 4)  # No character takes more than four bytes.
            yield block


def check_text_size(path: Path) -> None:
    """Refuses a text file with too many rows or bytes to hold in memory.

    It counts without parsing or keeping anything, so that a huge file is refused quickly.
    """
    # Of the compressed formats, only zip always records its unpacked size.
    is_zip = path.suffix.lower() == ".zip"
    recorded = _only_member(path).file_size if is_zip else path.stat().st_size
    size_limits.check_table_size(size=recorded)
    size = lines = 0
    for block in _read_byte_blocks(path):
        codes = np.frombuffer(block, np.uint8)  # Several times faster than `bytes.count`.
        lines += int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))
        size += len(block)
        size_limits.check_table_size(rows=lines - 1, size=size)


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Opens the file as text, with every kind of line end turned into a line feed.

    The encoding is detected unless it is given.
    """
    return io.TextIOWrapper(open_bytes(path), encoding=encoding or _detect_encoding(path))


def _detect_encoding(path: Path) -> str:
    # The file may not fit in memory, and its leading ASCII, however long, shows nothing.
    non_ascii = dropwhile(bytes.isascii, _read_byte_blocks(path))
    sample = b"".join(islice(non_ascii, 2))
    found = chardet.detect(sample, max_bytes=2 * _BLOCK_BYTES, include_encodings=_ENCODINGS)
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
    """Yields the remaining lines, and refuses one that is longer than the limit."""
    while line := _read_line(stream):
        yield line


def read_head(stream: IO[str], count: int) -> Iterator[str]:
    """Yields the first `count` lines, or fewer if they fill a block."""
    size = 0
    for line in islice(read_lines(stream), count):
        yield line
        if (size := size + len(line)) > BLOCK_CHARACTERS:
            return


def read_block(stream: IO[str]) -> str:
    """Returns the next block of whole lines, or an empty string at the end of the file."""
    return stream.read(BLOCK_CHARACTERS) + _read_line(stream)
