"""Each series' capacity: the latest value from a message, or else from the capacity file."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.measures import unescape_id
from busyhour.stream.records import Forecasts, Records


class Capacities:
    """The capacities of one shard's series.

    Args:
        from_file: Capacities by prefixed series id.
        prefix: The id prefix of the shard's input topic.
        max_series: The shard's series limit. At most twice as many capacities are retained.
        from_messages: Capacities from earlier messages, by series id without the prefix.
    """

    def __init__(
        self,
        from_file: Mapping[str, float],
        prefix: str,
        max_series: int,
        from_messages: dict[str, float],
    ) -> None:
        self._from_file, self._prefix, self._max_series = from_file, prefix, max_series
        self.from_messages = from_messages

    def split_on_changes(
        self, records: Records, capacity: NDArray[np.float64]
    ) -> Iterator[Records]:
        """Store each record's `capacity` (NaN for none), and yield `records` in consecutive slices.

        A slice ends before a capacity change for a series that it contains, so the capacity of a
        forecast does not depend on batch boundaries.
        """
        start = 0
        if (capacity >= 0).any():
            last_index: dict[int, int] = {}
            rows = zip(records.series.tolist(), capacity.tolist(), strict=True)
            for index, (series, limit) in enumerate(rows):
                name = records.names[series]
                if limit >= 0 and limit != self.from_messages.get(name):
                    if last_index.get(series, -1) >= start:
                        yield _slice_records(records, start, index)
                        start = index
                    self._store_capacity(name, limit)
                last_index[series] = index
        yield _slice_records(records, start, len(records))

    def get_capacities(self, forecasts: Forecasts) -> NDArray[np.float64] | None:
        """Return a capacity for each of `forecasts` (NaN if unknown), or None if none is stored."""
        if not self.from_messages and not self._from_file:
            return None
        series, indices = np.unique(forecasts.series, return_inverse=True)
        names = (forecasts.names[number] for number in series.tolist())
        capacities = [
            self.from_messages.get(name, self._get_file_capacity(self._prefix + name))
            for name in names
        ]
        return np.array(capacities, np.float64)[indices]

    def rename_series(self, new_ids: Mapping[str, str]) -> None:
        """Move the capacities from messages to `new_ids`, which are keyed by old id."""
        self.from_messages = {new_ids.get(name, name): c for name, c in self.from_messages.items()}

    def _get_file_capacity(self, name: str) -> float:
        return self._from_file.get(name, self._from_file.get(unescape_id(name), math.nan))

    def _store_capacity(self, name: str, limit: float) -> None:
        self.from_messages[name] = limit
        # Evict the oldest half, or retired series would accumulate. Active series resend theirs.
        if len(self.from_messages) > 2 * self._max_series:
            self.from_messages = dict(list(self.from_messages.items())[self._max_series :])


def _slice_records(records: Records, start: int, end: int) -> Records:
    sliced_columns = {
        name: column[start:end]
        for name, column in vars(records).items()
        if name not in ("names", "hourly") and column is not None
    }
    return replace(records, **sliced_columns)
