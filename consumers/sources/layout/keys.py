"""Decoding of an extraction's distinct keys to series ids and times."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.ids import build_series_id, canonicalize_id
from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.layout.extraction import (
    KEY_SEPARATOR,
    MEASURE_SEPARATOR,
    UTC_SUFFIX,
)
from busyhour.consumers.sources.layout.parsing.times import (
    ParsedTimes,
    read_plain_times,
    read_times,
)
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.measures import append_measure
from busyhour.stream.settings import ModelSettings


def decode_series_keys(
    keys: list[str], measures: Sequence[str]
) -> tuple[list[str], NDArray[np.int32]]:
    """Return the sorted series ids, and the index into them of each of `keys` (-1 if invalid).

    An id that ends in one of a feed's `measures` takes that measure's spelling.
    """
    parts = [key.partition(MEASURE_SEPARATOR) for key in keys]
    cells = normalize_text(pl.Series([cell for cell, _, _ in parts], dtype=pl.String))
    cell_ids = (build_series_id(cell.split(KEY_SEPARATOR)) for cell in cells.to_list())
    names = [
        append_measure(name, measure) if name and measure else name
        for name, (_, _, measure) in zip(cell_ids, parts, strict=True)
    ]
    if measures:
        names = [name and canonicalize_id(name, measures) for name in names]
    ids = sorted(filter(None, dict.fromkeys(names)))
    index_by_id = {name: index for index, name in enumerate(ids)}
    return ids, np.array([index_by_id.get(name or "", -1) for name in names], np.int32)


def decode_time_keys(keys: list[str], files: FileSettings, model: ModelSettings) -> ParsedTimes:
    """Parse the time `keys` with the reader settings `files` and the time zone of `model`."""
    if plain_times := read_plain_times(keys, files, model):
        return plain_times
    key_texts = pl.Series(keys, dtype=pl.String)
    time, hour = key_texts.str.strip_suffix(UTC_SUFFIX).str.splitn(KEY_SEPARATOR, 2).struct.unnest()
    return read_times(time, hour, key_texts.str.ends_with(UTC_SUFFIX), files, model)
