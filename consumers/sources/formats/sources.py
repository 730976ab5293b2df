"""Conversion of pipes, compressed files and encoded text to plain local files."""

import errno
import json
import re
import sys
import zipfile
from pathlib import Path
from typing import IO

from busyhour.stream.errors import InputError, Setting

STANDARD_STREAM = Path("-")
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30
MAX_COMPRESSION_RATIO = 300
_ALWAYS_ALLOWED_BYTES = 8 * 2**20
_MAX_SHORT_LINES = 2_000_000
"""Blank lines need memory like records. A sheet that is saved as CSV may have a million."""
_MIN_RECORD_LENGTH = 10
_BLOCK_SIZE = 2**20
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
ZIP = b"PK\x03\x04"


def read_first_bytes(path: Path) -> bytes:
    """Return the first 4 KiB of `path`."""
    with path.open("rb") as file:
        return file.read(4096)


def get_file_stem(path: Path) -> str:
    """Return the name of `path` without its format and compression extensions."""
    return Path(re.sub(r"(?i)(?<=.)\.(gz|bz2|xz|zst|zip)$", "", path.name)).stem


def unpack_file(path: Path, temp_directory: Path) -> Path:
    """Return `path`, or a plain copy in `temp_directory` if it is a pipe or compressed."""
    try:
        if path == STANDARD_STREAM:
            path = _copy_stream(sys.stdin.buffer, temp_directory / "piped")
        elif not path.is_file():
            with path.open("rb") as pipe:
                path = _copy_stream(pipe, temp_directory / "piped")
        if read_first_bytes(path).startswith(_COMPRESSED):
            from xopen import xopen

            with path.open("rb") as compressed, xopen(compressed, "rb", threads=0) as file:
                path = _copy_stream(file, temp_directory / "unpacked", path)
        if read_first_bytes(path)[257:262] == b"ustar":
            raise InputError(
                "the file is a tar archive: extract it, and specify its files or their directory"
            )
        return (
            _extract_zip(path, temp_directory) if read_first_bytes(path).startswith(ZIP) else path
        )
    except InputError:
        raise
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise InputError(error.strerror or f"the file is corrupt: {error}") from None
    except Exception as error:  # each decompressor raises different exception types
        raise InputError(f"the file is corrupt: {error}") from None


def convert_to_utf8(path: Path, encoding: str | None, temp_directory: Path) -> Path:
    """Return a copy of a text file in UTF-8 with LF line endings, as polars requires.

    Args:
        path: The file.
        encoding: Its encoding; None to detect UTF-8, UTF-16 or UTF-32.
        temp_directory: Receives the copy.
    """
    target = temp_directory / "text"
    encoding = encoding or json.detect_encoding(read_first_bytes(path))  # UTF-8, -16 or -32
    try:
        with (
            path.open(encoding=encoding) as file,
            target.open("w", encoding="utf-8") as copy,
        ):
            line_count = 0
            while block := file.read(_BLOCK_SIZE):
                copy.write(block)
                line_count += block.count("\n")
                if line_count > _MAX_SHORT_LINES + copy.tell() // _MIN_RECORD_LENGTH:
                    raise InputError(
                        f"the file exceeds the limit of {_MAX_SHORT_LINES:,} blank lines: remove "
                        "them"
                    )
    except UnicodeError, LookupError:
        raise InputError(
            t"the file is not {encoding.upper()} text: save it as UTF-8 or, if it is the main "
            t"input, specify its encoding with {Setting('encoding')}, such as cp1252 or gbk"
        ) from None
    return target


def _extract_zip(path: Path, temp_directory: Path) -> Path:
    """Extract the only file of the ZIP archive `path`. Return a workbook's path unchanged."""
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            size = sum(member.file_size for member in archive.infolist())
            _check_size(size, MAX_WORKBOOK_BYTES, path)
            return path
        if len(names) != 1:
            raise InputError(
                f"the archive contains {len(names)} files: unzip it and specify the files to read"
            )
        with archive.open(names[0]) as file:
            return _copy_stream(file, temp_directory / "unzipped", path)


def _copy_stream(file: IO[bytes], target: Path, archive: Path | None = None) -> Path:
    with target.open("wb") as copy:
        while block := file.read(_BLOCK_SIZE):
            copy.write(block)
            _check_size(copy.tell(), MAX_UNPACKED_BYTES, archive)
    return target


def _check_size(size: int, limit: int, archive: Path | None) -> None:
    if size > limit:
        raise InputError(f"the decompressed file exceeds the limit of {limit >> 30} GiB: split it")
    if archive and size > _ALWAYS_ALLOWED_BYTES + MAX_COMPRESSION_RATIO * archive.stat().st_size:
        raise InputError(
            f"the decompressed file exceeds the limit of {MAX_COMPRESSION_RATIO} times its size: "
            "if it contains traffic, decompress it or save it as CSV"
        )
