"""Converts a stored `ingest` part to a shorter step."""

import numpy as np

from busyhour.stream.ingest.rollup import build_part_dtypes
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays


def shorten_step(ingest: NamedArrays, stored: ModelSettings, seconds: int) -> None:
    """Split the parts of each open hour in place. Closed hours can no longer be corrected.

    Args:
        ingest: The snapshot's `ingest` part.
        stored: The snapshot's settings.
        seconds: The new step, which divides the stored one.
    """
    factor, open_hours = stored.interval_seconds // seconds, ingest["cursors.open_hour"]
    old_dtype, (exact_dtype, coded_dtype) = (
        build_part_dtypes(stored.interval_seconds)[0],
        build_part_dtypes(seconds),
    )
    old_rows, old_part_count = old_dtype["parts"].shape
    row_count, part_count = exact_dtype["parts"].shape
    is_summed = np.array(
        [stored.resolve_measure(n).rollup == "sum" for n in (UNNAMED_MEASURE, *stored.measures)]
    )
    (slots,) = open_hours.nonzero()
    parts = ingest["parts.exact"][slots, open_hours[slots] % (old_rows - 1), :old_part_count]
    parts[is_summed[ingest["cursors.measure"][slots]]] /= factor
    exact = np.full((len(open_hours), row_count, part_count), np.nan, np.float32)
    exact[slots, open_hours[slots] % (row_count - 1)] = parts.repeat(factor, 1)[:, :part_count]
    ingest["parts.exact"] = exact
    ingest["parts.coded"] = np.zeros((len(open_hours), *coded_dtype["parts"].shape), np.uint16)
    ingest["cursors.first_hour"][:] = ingest["cursors.hour"] + 1
    ingest["cursors.late_hour"][:] = 0
    if stored.interval_minutes == 60 and not ingest["cursors.counter"].any():
        ingest["quarantine.hourly"][:] = True
