"""A sink that retains each series' last forecast of a file, exactly as a worker would send it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.records import NEVER, Forecasts, ProcessResult
from busyhour.stream.time.hours import SECONDS_PER_HOUR


class LastForecastSink:
    """Collects the forecasts from each series' last hour in `traffic`."""

    def __init__(self, traffic: Traffic) -> None:
        self._names = traffic.names
        self._chunks: list[Forecasts] = []
        self._cutoffs_by_list: dict[int, tuple[Sequence[str], Int64Array]] = {}
        # The extra entry is for series that `traffic` does not name.
        self._cutoffs = np.full(len(traffic.names) + 1, -NEVER, np.int64)
        for records in traffic.iter_batches():
            np.maximum.at(self._cutoffs, records.series, records.time - SECONDS_PER_HOUR + 1)

    def get_emit_since(self, hours: ClosedHours) -> Int64Array:
        """Return, for each of `hours`, a time that only the last hour of its series reaches."""
        names, series = hours.names, hours.rows["series"]
        if names is self._names:
            return self._cutoffs.take(series)
        # Each shard has a list of its own, which it passes again and again.
        if (entry := self._cutoffs_by_list.get(id(names))) is None:
            cutoffs = self._cutoffs[[self._codes.get(name, -1) for name in names]]
            entry = self._cutoffs_by_list[id(names)] = names, cutoffs
        return entry[1].take(series)

    def add_result(self, result: ProcessResult) -> None:
        """Retain the forecasts of `result`."""
        if len(result.forecasts):
            self._chunks.append(result.forecasts)

    def drain_forecasts(self, pending_names: set[str]) -> Iterator[Forecasts]:
        """Yield the last forecast of each series in `pending_names`, and remove it from the set."""
        selected = []
        while self._chunks:
            chunk = self._chunks.pop()
            last_rows = {chunk.names[code]: row for row, code in enumerate(chunk.series.tolist())}
            rows = sorted(row for name, row in last_rows.items() if name in pending_names)
            pending_names.difference_update(last_rows)
            selected.append(chunk.select_rows(np.array(rows, np.int64)))
        while selected:
            yield selected.pop()

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self._names)}
