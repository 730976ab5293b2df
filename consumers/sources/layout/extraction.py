"""Batched extraction of records from tables, at 16 bytes per record."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.sources.formats.cells import BLANK, normalize_text, stack_columns
from busyhour.consumers.sources.formats.table import Table
from busyhour.consumers.sources.layout.columns import FILE_NAME, SHEET_NAME, Layout
from busyhour.consumers.sources.layout.measures import MeasureResolver
from busyhour.consumers.sources.layout.parsing.numbers import NumberReader
from busyhour.consumers.sources.layout.rows import Rows
from busyhour.consumers.sources.read_report import ReadReport, SkipReason
from busyhour.stream.errors import InputError
from busyhour.stream.records import MAX_VALUE

Codes = NDArray[np.uint32]
KEY_SEPARATOR = "\x1f"
"""Separates the cells of a compound key."""
MEASURE_SEPARATOR = "\x1e"
"""Precedes the measure name in a series key, if there are several value columns."""
UTC_SUFFIX = "\x1d"
"""Ends a time key whose header declares UTC."""
REJECTED_VALUE = -1.0
"""The sentinel for a value that is already counted as rejected. An empty value is NaN."""


class Codebook:
    """A dictionary encoding of keys, so that each distinct key is parsed once."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def get_keys(self) -> list[str]:
        """Return the keys in order of their codes."""
        return list(self._codes)

    def encode(self, cells: pl.Series, suffixes: Sequence[str]) -> Codes:
        """Return the code of each of `cells` with each of `suffixes`, shape (suffixes, cells)."""
        distinct = cells.unique(maintain_order=True)
        if len(distinct) == len(cells):
            indices = np.arange(len(cells), dtype=np.int64)
        elif len(distinct) == 1:
            indices = np.zeros(len(cells), np.int64)
        else:
            indices = cells.replace_strict(distinct, pl.Series(np.arange(len(distinct)))).to_numpy()
        texts, codes = _to_text(distinct).to_list(), self._codes
        key_codes = [
            codes.setdefault(text + suffix, len(codes)) for suffix in suffixes for text in texts
        ]
        return np.array(key_codes, np.uint32).reshape(len(suffixes), -1).take(indices, axis=1)


class Extraction:
    """Accumulates the records of several tables, whose ids and times are decoded together.

    Args:
        report: Receives the rejected values.
        measures: Converts the values' units.
    """

    def __init__(self, report: ReadReport, measures: MeasureResolver) -> None:
        self._report, self.measures = report, measures
        self.ids, self.times = Codebook(), Codebook()
        # These grow in place, where a list of arrays would have to be copied into one.
        self._series, self._slots, self._values = bytearray(), bytearray(), bytearray()

    def add_table(self, table: Table, layout: Layout, stem: str, decimal: str | None) -> None:
        """Append a table's records.

        Args:
            table: The rows.
            layout: The roles of its columns.
            stem: The value of the id column `@file`.
            decimal: `point` or `comma`; None to infer it.
        """

        def iter_value_cells() -> Iterator[pl.Series]:
            return (stack_columns(batch[layout.values]) for _, batch in table.iter_batches())

        number_reader = NumberReader(decimal, iter_value_cells, table.decimal_points)
        id_suffixes, time_suffixes = _build_key_suffixes(layout)
        if layout.in_utc:
            time_suffixes = [suffix + UTC_SUFFIX for suffix in time_suffixes]
        for row, batch in table.iter_batches():
            if not len(batch):
                continue
            value = self._parse_values(batch, number_reader, layout, row)
            for column, name in (FILE_NAME, stem), (SHEET_NAME, table.sheet):
                if column in layout.ids:
                    batch = batch.with_columns(pl.lit(name).alias(column))
            time = _join_columns(batch, layout.time, "-")
            if layout.hour:
                time = _to_text(time) + KEY_SEPARATOR + _to_text(batch[layout.hour])
            series, times = (
                np.broadcast_to(codes, (len(layout.values), len(batch))).ravel()
                for codes in (
                    self.ids.encode(_join_columns(batch, layout.ids, KEY_SEPARATOR), id_suffixes),
                    self.times.encode(time, time_suffixes),
                )
            )
            self._series += series.data
            self._slots += times.data
            self._values += value.data
        self._report.decimal = number_reader.decimal or self._report.decimal

    def pop_rows(self) -> Rows:
        """Return the records, with series and times as codes, and release the buffers."""
        series, slots = np.frombuffer(self._series, np.int32), np.frombuffer(self._slots, np.uint32)
        rows = Rows(series, slots, np.frombuffer(self._values))
        del self._series, self._slots, self._values
        return rows

    def _parse_values(
        self, batch: pl.DataFrame, number_reader: NumberReader, layout: Layout, first_row: int
    ) -> NDArray[np.float64]:
        columns = layout.values
        cells = stack_columns(batch[columns])
        parsed, units = number_reader.read(cells)
        value = parsed.to_numpy(writable=True)
        self.measures.convert_units(value, units, batch, layout)
        if ((value >= 0) & (value <= MAX_VALUE)).all():
            return value
        unparsed = np.flatnonzero(np.isnan(value))
        texts = normalize_text(cells.gather(unparsed)).fill_null("")
        blank = texts.str.contains(BLANK).to_numpy()
        for index in texts.is_in(batch.columns).arg_true():
            column, row = divmod(int(unparsed[index]), len(cells) // len(columns))
            if texts[index] != columns[column] and not blank[index]:
                raise InputError(
                    f"row {first_row + row:,} is a second header, with {texts[index]!r} under "
                    f"{columns[column]!r}: save each table as a file of its own"
                )
        out_of_range = np.flatnonzero((value < 0) | (value > MAX_VALUE))
        # A word is probably a null marker. Unparseable digits suggest wrong reader settings.
        digits = texts.str.contains(r"\d").to_numpy()
        for reason, indices in (
            (SkipReason.A_WORD, unparsed[~blank & ~digits]),
            (SkipReason.NOT_A_NUMBER, unparsed[~blank & digits]),
            (SkipReason.BAD_VALUE, out_of_range),
        ):
            if len(indices):
                column, row = divmod(int(indices[0]), len(cells) // len(columns))
                cell = str(cells[int(indices[0])])[:40]
                location = f"{cell!r} in row {first_row + row:,} of {columns[column]!r}"
                self._report.add_skipped(reason, len(indices), location)
                value[indices] = REJECTED_VALUE
        return value


def _build_key_suffixes(layout: Layout) -> tuple[list[str], list[str]]:
    """Return the suffixes that the value columns add to series keys, and to time keys."""
    if layout.headers == "series":
        names = layout.value_names
        with_ids = [MEASURE_SEPARATOR + name for name in names] if len(names) > 1 else [""]
        return with_ids if layout.ids else names, [""]
    times = (
        [KEY_SEPARATOR + name for name in layout.values]
        if layout.headers == "hours"
        else layout.values
    )
    return [""] if layout.ids else ["value"], times


def _to_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        text = text.str.strip_suffix(".0")
    return text.fill_null("") if text.has_nulls() else text


def _join_columns(batch: pl.DataFrame, columns: list[str], separator: str) -> pl.Series:
    if len(columns) == 1:
        return batch[columns[0]]
    if not columns:
        return pl.Series([""])
    texts = [pl.lit(_to_text(batch[column])) for column in columns]
    return pl.select(pl.concat_str(texts, separator=separator)).to_series()
