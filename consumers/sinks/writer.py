"""Streams a table to a file on a second thread, while the model continues."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from busyhour.consumers.sinks.tables import format_csv_columns, is_csv, replace_atomically
from busyhour.consumers.sources.formats.sources import STANDARD_STREAM

Rows = pl.DataFrame | Iterable[pl.DataFrame]
"""A frame, or a generator of them, which then runs on the writer's thread."""


@contextmanager
def open_table_writer(path: Path) -> Iterator[Callable[[Rows], None]]:
    """Yield `write(rows)` for the file `path`. It blocks on a slow disk, which bounds memory.

    The first frame sets the columns, and may be empty.
    """
    queue: Queue[Rows | None] = Queue(maxsize=2)

    def iter_frames() -> Iterator[pl.DataFrame]:
        while (rows := queue.get()) is not None:
            yield from [rows] if isinstance(rows, pl.DataFrame) else rows

    with _open_output(path) as file, ThreadPoolExecutor(1) as executor:
        write_future = executor.submit(_write_frames, iter_frames(), file, path)

        def enqueue_rows(rows: Rows | None) -> None:
            while not write_future.done():
                with suppress(Full):
                    return queue.put(rows, timeout=0.1)
            write_future.result()

        try:
            yield enqueue_rows
        finally:
            enqueue_rows(None)
        write_future.result()


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` to `path`, as CSV or Parquet by its suffix."""
    with open_table_writer(path) as write:
        write(table)


def _write_frames(frames: Iterator[pl.DataFrame], file: BinaryIO, path: Path) -> None:
    frames = map(format_csv_columns, frames) if is_csv(path) else frames
    if (first := next(frames, None)) is None:
        return
    rows = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    try:
        if is_csv(path):
            rows.sink_csv(file)
        else:
            rows.sink_parquet(file, compression="snappy")
    except pl.exceptions.ComputeError as error:
        raise OSError(f"cannot write {path}: {error}") from None


@contextmanager
def _open_output(path: Path) -> Iterator[BinaryIO]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
    else:
        with replace_atomically(path) as temporary, temporary.open("wb") as file:
            yield file
