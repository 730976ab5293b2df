"""Arrays of JSON records, and their concatenation into a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from busyhour.consumers.sources.formats.parsers import check_width
from busyhour.stream.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_CELLS = 100_000_000

Fields = dict[str, Any]


class Block(NamedTuple):
    """The records of one array."""

    path: str
    envelope: Fields
    """The scalar fields of the enclosing objects."""
    columns: dict[str, list[Any]]

    @property
    def length(self) -> int:
        """The number of records."""
        return len(next(iter(self.columns.values())))


@dataclass
class Unnested:
    """The records of a JSON document as a table of text columns."""

    rows: pl.DataFrame
    metadata_columns: set[str]
    """Columns that describe the response, and not its records."""
    notes: list[str] = field(default_factory=list)


def concat_blocks(blocks: list[Block]) -> Unnested:
    """Return `blocks` as one table, repeating each block's envelope fields on its rows."""
    record_columns = dict.fromkeys(name for block in blocks for name in block.columns)
    check_cells(len(blocks), max(len(block.envelope) for block in blocks))
    envelope_columns = dict.fromkeys(
        name for block in blocks for name in block.envelope if name not in record_columns
    )
    lengths = [block.length for block in blocks]
    check_cells(sum(lengths), len(record_columns) + len(envelope_columns))
    check_width(len(record_columns) + len(envelope_columns))
    envelopes = [
        _to_text_series(block.envelope.get(name) for block in blocks) for name in envelope_columns
    ]
    block_indices = pl.int_range(len(blocks), eager=True).repeat_by(pl.Series(lengths)).explode()
    columns = {
        name: values.gather(block_indices)
        for name, values in zip(envelope_columns, envelopes, strict=True)
    }
    for name in record_columns:
        cells = (b.columns.get(name) or [b.envelope.get(name)] * b.length for b in blocks)
        columns[name] = _to_text_series(cell for part in cells for cell in part)
    constant = {
        name
        for name, values in zip(envelope_columns, envelopes, strict=True)
        if values.n_unique() == 1
    }
    return Unnested(pl.DataFrame(columns), constant)


def check_cells(rows: int, columns: int) -> None:
    """Raise InputError if `rows` times `columns` exceeds MAX_CELLS."""
    if rows * columns > MAX_CELLS:
        raise InputError(f"the file exceeds the limit of {MAX_CELLS:,} table cells: split it")


def _to_text_series(cells: Iterable[Any]) -> pl.Series:
    texts = [cell if cell is None or isinstance(cell, str) else str(cell) for cell in cells]
    return pl.Series(texts, dtype=pl.String)
