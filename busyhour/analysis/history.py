"""Hourly traffic, grouped by series."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.consumers.sources.rejections import reject_undeclared_counters
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.calendar import get_calendar
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

_SAMPLED_SERIES = 200
Hours = NDArray[np.int32]
"""Hours since 1970, UTC, rounded down."""


class History(NamedTuple):
    """Series i holds the records from `starts[i]` up to `starts[i + 1]`, in order of time."""

    starts: Int64Array
    hour: Hours
    value: Float32Array

    def get_slice(self, series: int) -> slice:
        """Return the range of record indices of the series with index `series`."""
        return slice(*self.starts[series : series + 2])


def has_counters(model: ModelSettings) -> bool:
    """Return whether `model` declares any measure as a cumulative counter."""
    return any(model.resolve_measure(name).counter for name in (UNNAMED_MEASURE, *model.measures))


def check_for_counters(traffic: Traffic) -> None:
    """Raise InputError if `traffic` appears to contain undeclared cumulative counters.

    Only the first two days of a sample of the series are examined.
    """
    model, series_count = traffic.model, len(traffic.names)
    ingest = IngestStage(model, get_calendar(model))
    sampled = np.random.default_rng(0).random(series_count) < _SAMPLED_SERIES / series_count
    end_time = traffic.time[0] + 2 * HOURS_PER_DAY * SECONDS_PER_HOUR
    (rows,) = sampled[traffic.series[: traffic.time.searchsorted(end_time)]].nonzero()
    records = Records(traffic.names, traffic.series[rows], traffic.time[rows], traffic.value[rows])
    for _ in ingest.close_hours(records):
        pass
    reject_undeclared_counters(ingest.find_undeclared_counters(), ingest.series_index.names, model)


def roll_up_hourly(traffic: Traffic, model: ModelSettings) -> Traffic:
    """Aggregate `traffic` to hourly records, as a shard with `model` would.

    Series without a closed hour are omitted.
    """
    is_hourly = (
        model.interval_minutes == 60 and not (get_distinct_times(traffic) % SECONDS_PER_HOUR).any()
    )
    if is_hourly and not has_counters(model):
        return traffic
    ingest, name_enum = IngestStage(model, get_calendar(model)), pl.Enum(traffic.names)
    batches = chain(
        chain.from_iterable(map(ingest.close_hours, traffic.iter_batches())), ingest.finish_input()
    )
    closed = [
        (batch.rows["slot"], batch.times, batch.rows["value"])
        for batch in batches
        if batch.has_slots
    ]
    slot, time, value = map(np.concatenate, zip(*closed, strict=True))
    series = pl.Series(ingest.series_index.names, dtype=name_enum).to_physical().to_numpy()[slot]
    present, series = np.unique(series, return_inverse=True)
    names = (
        traffic.names if len(present) == len(traffic.names) else [traffic.names[n] for n in present]
    )
    order = np.lexsort((series, time))
    columns = series[order].astype(np.int32), time[order], value[order]
    return Traffic(names, *columns, None, traffic.report, traffic.model)


def get_distinct_times(traffic: Traffic) -> Int64Array:
    """Return the distinct timestamps of `traffic`, in ascending order."""
    return traffic.time[np.r_[True, traffic.time[1:] != traffic.time[:-1]]]


def iter_histories(hourly: Traffic, chunk_size: int) -> Iterator[History]:
    """Yield the series of `hourly` in index order, in chunks of about `chunk_size` records."""
    starts = np.zeros(len(hourly.names) + 1, np.int64)
    _count_records(hourly.series, starts[1:])
    starts, first = starts.cumsum(), 0
    while first < len(hourly.names):
        stop = max(first + 1, int(starts.searchsorted(starts[first] + chunk_size, "right")) - 1)
        offsets = starts[first : stop + 1] - starts[first]
        history = History(
            offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
        )
        _scatter_records(
            hourly.series, hourly.time, hourly.value, first, offsets[:-1].copy(), history
        )
        yield history
        first = stop


@kernel
def _count_records(series: NDArray[np.int32], counts: Int64Array) -> None:
    for series_index in series:
        counts[series_index] += 1


@kernel
def _scatter_records(
    series: NDArray[np.int32],
    time: Int64Array,
    value: Float64Array,
    first: int,
    cursors: Int64Array,
    history: History,
) -> None:
    for record in range(len(series)):
        series_index = series[record] - first
        if 0 <= series_index < len(cursors):
            history.hour[cursors[series_index]] = time[record] // SECONDS_PER_HOUR
            history.value[cursors[series_index]] = value[record]
            cursors[series_index] += 1


@jit_helper
def find_hour_index(hours: Hours, first: int, stop: int, hour: int) -> int:
    """Return the index of `hour` in the sorted range `hours[first:stop]`, or -1."""
    low, high = first, min(stop, first + hour - hours[first] + 1)
    if low < high and hours[high - 1] == hour:  # fast path for a series without gaps
        return high - 1
    while low < high:
        middle = (low + high) // 2
        if hours[middle] == hour:
            return middle
        low, high = (middle + 1, high) if hours[middle] < hour else (low, middle)
    return -1
