"""Library-backed readers of delimited text, Parquet and JSON."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import cast
from urllib.parse import unquote

import polars as pl

from busyhour.stream.errors import InputError

MAX_COLUMNS = 250_000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_LINE_LENGTH = 32 * 2**20
# Whitespace, except inside a time such as 2025-05-13 07:00 AM.
_FIELD_GAP = re.compile(r"(?<=\S)\s+(?!\s|\d\d?:\d\d|[AP]M\b)|\s{2,}")
# In a Parquet footer's Thrift: the physical type INT96, a repetition, and the length of the name.
_INT96 = re.compile(rb"\x15\x06(?:\x15.\x15|\x25).\x18([\x01-\x7f])", re.DOTALL)
_IGNORE_TIMEZONE_ENV = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def scan_text_grid(path: Path, separator: str | None) -> tuple[pl.LazyFrame, str]:
    """Return the fields of `path` as text columns, and the `separator` (detected if None)."""
    lines = list(islice(iter_lines(path), 200))
    if separator is None and _is_aligned(lines):
        path, separator = _convert_to_tsv(path), "\t"
        lines = list(islice(iter_lines(path), 200))
    if separator is None:
        from clevercsv import Sniffer

        ends = lines[:20] + lines[20:][-20:]
        sample = "".join(line[:300].rstrip("\n") + "\n" for line in ends).replace("\0", "")
        dialect = Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|"])
        separator = (dialect and dialect.delimiter) or ","
    try:
        width = max(map(len, csv.reader(lines, delimiter=separator)), default=0)
    except csv.Error as error:
        raise InputError(f"the file cannot be split into fields: {error}") from None
    return scan_csv_grid(path, separator, width), separator


def scan_csv_grid(path: Path, separator: str, width: int) -> pl.LazyFrame:
    """Return `width` text columns of `path`, whose fields are delimited by `separator`.

    An extra last column receives the overflow of lines with too many fields.
    """
    check_width(width)
    return pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        schema={str(number): pl.String for number in range(width + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )


def find_parquet_files(directory: Path) -> list[Path]:
    """Return the sorted Parquet files under `directory`, except hidden and temporary ones."""
    if (directory / "_delta_log").is_dir():
        raise InputError(
            "the directory is a Delta table, whose files may contain deleted rows: export its rows"
        )
    return [
        path
        for path in sorted(directory.rglob("*.parquet", case_sensitive=False))
        if path.is_file()
        and not any(
            part.startswith((".", "_")) and "=" not in part
            for part in path.relative_to(directory).parts
        )
    ]


@contextmanager
def open_parquet(path: Path) -> Iterator[pl.LazyFrame]:
    """Yield the rows of `path`, a file or a directory, with zone-aware times cast to UTC."""
    # This is the only way to have polars open a file with a zone such as +05:30.
    was_unset = _IGNORE_TIMEZONE_ENV not in os.environ
    os.environ.setdefault(_IGNORE_TIMEZONE_ENV, "1")
    try:
        yield _scan_partitions(path) if path.is_dir() else _scan_parquet_file(path)
    finally:
        if was_unset:
            os.environ.pop(_IGNORE_TIMEZONE_ENV, None)


def _scan_partitions(directory: Path) -> pl.LazyFrame:
    """Return the rows of all files. A subdirectory `key=value` adds a column of text."""
    partitions = []
    for path in find_parquet_files(directory):
        rows = _scan_parquet_file(path)
        segments = (part.partition("=") for part in path.parent.relative_to(directory).parts)
        partitions.append(
            rows.with_columns(
                pl.lit(None if value == _HIVE_NULL else unquote(value), pl.String).alias(key)
                for key, equals, value in segments
                if equals and key not in rows.collect_schema()
            )
        )
    if not partitions:
        raise InputError("the directory contains no .parquet files")
    return pl.concat(partitions, how="diagonal_relaxed")


def _scan_parquet_file(path: Path) -> pl.LazyFrame:
    # Spark's INT96 times are UTC, and polars would read them as naive.
    with path.open("rb") as file:
        size = file.seek(-8, os.SEEK_END) if path.stat().st_size > 8 else 0
        file.seek(max(0, size - int.from_bytes(file.read(4), "little")))
        footer = file.read(_MAX_LINE_LENGTH)
    int96 = {
        footer[match.end() :][: match[1][0]] for match in islice(_INT96.finditer(footer), 1000)
    }
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    return rows.cast(
        {
            name: pl.Datetime("us", "UTC")
            for name, dtype in rows.collect_schema().items()
            if isinstance(dtype, pl.Datetime) and (dtype.time_zone or name.encode() in int96)
        }
    )


def scan_json(path: Path, is_array: bool) -> pl.LazyFrame:
    """Return the flattened records in `path`: a JSON array if `is_array`, otherwise JSON Lines."""
    try:
        if is_array:
            return flatten_structs(pl.read_json(path, infer_schema_length=None).lazy())
        return flatten_structs(pl.scan_ndjson(path, infer_schema_length=None))
    except pl.exceptions.ComputeError as error:
        raise build_json_error(str(error)) from None


def build_json_error(cause: str) -> InputError:
    """Return the error for malformed JSON, with the first line of the parser's `cause`."""
    return InputError(
        f"the JSON is malformed: {cause.splitlines()[0][:200]}. Expected a record on each line or "
        "an array of records, and null in place of NaN"
    )


def flatten_structs[Frame: pl.DataFrame | pl.LazyFrame](rows: Frame) -> Frame:
    """Return `rows` with struct fields as columns like `cell.id`, and no list or binary columns."""
    schema = rows.collect_schema()
    while structs := [name for name, dtype in schema.items() if dtype == pl.Struct]:
        rows = cast(Frame, rows.unnest(structs, separator="."))
        schema = rows.collect_schema()
    check_width(len(schema))
    unsupported = (pl.Binary, pl.Object, pl.Duration)
    if any(dtype.is_nested() or dtype in unsupported for dtype in schema.values()):
        return cast(Frame, rows.drop(pl.selectors.nested() | pl.selectors.by_dtype(*unsupported)))
    return rows


def iter_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`. A line over the limit raises InputError."""
    with path.open(encoding="utf-8") as file:
        while line := file.readline(_MAX_LINE_LENGTH):
            if len(line) == _MAX_LINE_LENGTH:
                raise InputError(f"a line is longer than the limit of {_MAX_LINE_LENGTH >> 20} MiB")
            yield line


def _is_aligned(lines: list[str]) -> bool:
    """Return whether `lines` have whitespace-separated fields, as command-line tools print."""
    body = [line.strip() for line in lines[len(lines) // 2 :] if line.strip()]
    if len(body) < 2 or any(re.search(r'[;\t|"]|\D,|,\D|,\S*[,.]', line[:300]) for line in body):
        return False
    rows = [_FIELD_GAP.split(line) for line in body]
    # A remaining comma is a decimal mark, unless it follows a time or a name.
    if len(rows[0]) < 2 or any(re.search(r"[-:/].*,|[^\d\W].*,", cell[:100]) for cell in rows[0]):
        return False
    return sum(len(row) == len(rows[0]) for row in rows) > 0.9 * len(rows)


def _convert_to_tsv(path: Path) -> Path:
    """Write a tab-separated copy of `path`, and return its path.

    An indented line with one field too few is a header whose first column is unnamed.
    """
    field_counts = [
        len(_FIELD_GAP.split(line.strip()))
        for line in islice(iter_lines(path), 200)
        if line.strip()
    ]
    width, target = max(set(field_counts), key=field_counts.count), path.with_name("tabs")
    with target.open("w", encoding="utf-8") as copy:
        for line in iter_lines(path):
            cells = _FIELD_GAP.split(line.strip())
            lacks_first_header = (
                line[0] == " " and len(cells) == width - 1 and not line.strip()[:1].isdigit()
            )
            copy.write("\t" * lacks_first_header + "\t".join(cells) + "\n")
    return target


def check_width(width: int) -> None:
    """Raise InputError if the column count `width` exceeds MAX_COLUMNS."""
    if width > MAX_COLUMNS:
        raise InputError(f"the table has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
