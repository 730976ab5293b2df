"""Supports relearning a part of a shard from its four weeks of stored history."""

from collections.abc import Iterator

import numpy as np

from busyhour.stream.records import MAX_VALUE, Records
from busyhour.stream.tables import StoredState, unpack_bytes
from busyhour.stream.time.hours import EPOCH, HISTORY_HOURS, SECONDS_PER_HOUR

RELEARNABLE_PARTS = ("series", "regimes", "forecast")
"""Each depends on the preceding ones. All other parts are always preserved."""


def drop_state_part(stored: StoredState, part: str) -> None:
    """Remove `part` and its dependents from `stored`, so that restoring relearns them."""
    for name in RELEARNABLE_PARTS[RELEARNABLE_PARTS.index(part) :]:
        stored.pop(name, None)


def convert_history_to_records(stored: StoredState) -> tuple[list[str], Iterator[Records]]:
    """Return the series names in `stored`, and their history as one batch per UTC hour."""
    names = [name.decode() for name in unpack_bytes("names", stored["ingest"])]
    newest_hours, history = (
        stored["history"][f"histories.{field}"] for field in ("hour", "cube_roots")
    )

    def iter_batches() -> Iterator[Records]:
        hours = np.unique(newest_hours[newest_hours > 0])[:, None] - np.arange(HISTORY_HOURS)
        for hour in np.unique(hours).tolist():
            cube_roots = history[:, hour % HISTORY_HOURS].astype(np.float64)
            (series,) = np.nonzero(
                (hour <= newest_hours) & (hour > newest_hours - HISTORY_HOURS) & (cube_roots >= 0)
            )
            times = np.full(len(series), EPOCH + hour * SECONDS_PER_HOUR)
            values = cube_roots[series] ** 3
            yield Records(
                names, series.astype(np.int32), times, values.clip(0, MAX_VALUE), hourly=True
            )

    return names, iter_batches()
