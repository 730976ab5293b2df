"""Output files: atomic replacement, and CSV text that a spreadsheet never runs as a formula."""

import glob
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
from filelock import FileLock

from busyhour.consumers.sources.formats.sources import STANDARD_STREAM
from busyhour.stream.errors import InputError

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%:z"
# A spreadsheet may also split a CSV line at semicolons and tabs, and so start a cell there.
_FORMULA_START = r"(^|[;\t\r\n])([\s\"]*[=+\-@＝＋－＠])"  # noqa: RUF001
_PLAIN_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def check_output(
    path: Path, suffixes: tuple[str, ...] = (".csv", ".parquet"), inputs: Sequence[Path] = ()
) -> None:
    """Raise InputError if `path` is unwritable, ends in none of `suffixes`, or is in `inputs`."""
    if path == STANDARD_STREAM and ".csv" in suffixes:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: the path is a directory")
    if path.exists() and any(
        input_path.exists() and input_path.samefile(path) for input_path in inputs
    ):
        raise InputError(f"cannot write {path}: the file is also an input")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: its directory is missing or read-only")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` if the block succeeds.

    The temporary files that killed runs left for `path` are removed.
    """
    path = path.resolve()
    prefix = f".{path.name[:100]}."
    _remove_abandoned_files(path.parent, prefix)
    with _lock_temporary_file(
        path.with_name(f"{prefix}{secrets.token_hex(4)}.partial")
    ) as temporary:
        temporary.touch()
        if path.exists():
            temporary.chmod(path.stat().st_mode | 0o600)
        yield temporary
        _fsync_path(temporary, os.O_RDWR)
        temporary.replace(path)
        with suppress(OSError):  # not every system can sync a directory
            _fsync_path(path.parent, os.O_RDONLY)


@contextmanager
def _lock_temporary_file(temporary: Path, blocking: bool = True) -> Iterator[Path]:
    """Hold the lock of `temporary`, which ends with the process, and then delete both files."""
    lock_path = temporary.with_suffix(".lock")
    with FileLock(lock_path, blocking=blocking):
        try:
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
            with suppress(OSError):  # not every system can delete an open file
                lock_path.unlink()


def _remove_abandoned_files(directory: Path, prefix: str) -> None:
    pattern = f"{glob.escape(prefix)}{'[0-9a-f]' * 8}"
    for path in [*directory.glob(f"{pattern}.partial"), *directory.glob(f"{pattern}.lock")]:
        # The lock's timeout is an OSError: that run is alive.
        with suppress(OSError), _lock_temporary_file(path.with_suffix(".partial"), blocking=False):
            pass


def _fsync_path(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def escape_formulas(text: pl.Series) -> pl.Series:
    """Return `text` with an apostrophe before whatever a spreadsheet would run as a formula."""
    text = text.cast(pl.String)
    escaped = text.str.replace_all(_FORMULA_START, "$1'$2")
    return text.zip_with(text.str.contains(_PLAIN_NUMBER).fill_null(True), escaped)


def is_csv(path: Path) -> bool:
    """Return whether the output `path` is written as CSV."""
    return path.suffix.lower() == ".csv" or path == STANDARD_STREAM


def format_csv_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with its formulas escaped and its times as ISO 8601 text."""
    texts = table.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
    times = table.select(pl.selectors.datetime(time_zone="*"))
    table = table.with_columns(
        *(_format_distinct_values(column.cast(pl.String), escape_formulas) for column in texts),
        *(
            _format_distinct_values(column, lambda values: values.dt.strftime(TIME_FORMAT))
            for column in times
        ),
    )
    table.columns = escape_formulas(pl.Series(table.columns)).to_list()
    return table


def _format_distinct_values(
    column: pl.Series, formatter: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Apply `formatter` once to each distinct value: ids and times repeat, and it is slow."""
    distinct = column.unique().drop_nulls()
    formatted = formatter(distinct)
    if formatted.equals(distinct, check_dtypes=True):
        return column
    return column.replace_strict(distinct, formatted, default=None, return_dtype=pl.String)
