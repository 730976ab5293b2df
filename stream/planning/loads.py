"""A plan's input: each series' weekly busy-hour loads. Days and weeks count from the EPOCH."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.lineage import get_lineage
from busyhour.stream.planning.measures import find_busy_hour_sources
from busyhour.stream.planning.projection import MAX_HISTORY_YEARS
from busyhour.stream.planning.robust import WEEKS_PER_YEAR, FloatArray, compute_mean, count_valid
from busyhour.stream.planning.splits import inherit_daily_loads
from busyhour.stream.series.state.weekly_loads import MIN_DAYS_PER_WEEK, RETAINED_WEEKS
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import (
    EPOCH,
    EPOCH_DATE,
    HISTORY_HOURS,
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
)
from busyhour.stream.zones import load_zone

# One year more than a projection uses, for its backtest.
MAX_HISTORY_WEEKS = (MAX_HISTORY_YEARS + 1) * WEEKS_PER_YEAR
# Days more than this many weeks after the last full week do not extend the history.
MAX_TRAILING_GAP_WEEKS = 8


class DayRecords(NamedTuple):
    """Hourly or daily records, with one entry per record in each array."""

    series: NDArray[np.integer]
    day: Int64Array
    """The local day number."""
    time: Int64Array
    value: FloatArray


@dataclass(frozen=True)
class WeeklyLoads:
    """The mean busy-hour value of each series in each week before `next_week`.

    A day's busy-hour value is its peak. For a `quality` measure it is the value in the peak hour
    of the cell's traffic or, if the cell has no traffic measure, the day's minimum.
    """

    names: Sequence[str]
    loads: FloatArray
    """(series, weeks); NaN where a week is missing."""
    next_week: int
    last_days: Int64Array
    """The last day on which each series has a record."""

    @classmethod
    def from_days(
        cls,
        names: Sequence[str],
        days: Int64Array,
        iter_batches: Callable[[], Iterable[DayRecords]],
        model: ModelSettings,
    ) -> Self:
        """Compute weekly loads from records.

        Args:
            names: Series names.
            days: Every local day number that occurs in the records.
            iter_batches: Returns the records. It may be called several times.
            model: Supplies each measure's type.
        """
        weeks, day_counts = np.unique(days // 7, return_counts=True)
        end = _find_end_week(weeks[day_counts >= MIN_DAYS_PER_WEEK], weeks)
        start = int(weeks[weeks >= end - MAX_HISTORY_WEEKS][0])
        daily, last_days = _compute_daily_loads(names, range(start, end), iter_batches, model)
        inherit_daily_loads(daily, 7 * start, names, model)
        loads = np.empty((end - start, len(names)), np.float32)
        for week, week_days in enumerate(daily.reshape(end - start, 7, -1)):
            loads[week] = _average_days(week_days)
        # A new series' first days count as a week, even if a Monday divides them.
        (new,) = np.nonzero((count_valid(loads, 0) == 0) & (last_days >= 7 * (end - 2)))
        new_weeks = (last_days[new] - MIN_DAYS_PER_WEEK + 1) // 7
        loads[(new_weeks - start).clip(0), new] = _average_days(daily[-14:, new])
        next_week = max(int(last_days.max()) // 7, start) + 1
        return cls._from_unsorted_rows(names, loads.T[:, : next_week - start], next_week, last_days)

    @classmethod
    def from_ring_buffers(
        cls, names: Sequence[str], newest_weeks: Int64Array, ring_buffers: FloatArray
    ) -> Self:
        """Build weekly loads from a shard's stored means of daily peaks.

        Args:
            names: Series names.
            newest_weeks: Latest week number of each series.
            ring_buffers: Loads, (series, RETAINED_WEEKS), at index `week % RETAINED_WEEKS`.
        """
        has_loads = count_valid(ring_buffers) > 0
        end = _find_end_week(newest_weeks[has_loads], newest_weeks) if len(names) else 0
        weeks = np.arange(end - RETAINED_WEEKS, end)
        newest = newest_weeks[:, None]
        is_stored = (weeks <= newest) & (weeks > newest - RETAINED_WEEKS)
        loads = np.where(is_stored, ring_buffers[:, weeks % RETAINED_WEEKS], np.nan)
        return cls._from_unsorted_rows(names, loads, end, 7 * newest_weeks + 6)

    @classmethod
    def _from_unsorted_rows(
        cls, names: Sequence[str], loads: FloatArray, next_week: int, last_days: Int64Array
    ) -> Self:
        """Sort by name and trim leading empty weeks, so the result is source-independent."""
        order = sorted(range(len(names)), key=names.__getitem__)
        first = int((count_valid(loads, 0) > 0).argmax())
        return cls([names[row] for row in order], loads[order, first:], next_week, last_days[order])

    def merge_recent_hours(
        self,
        names: Sequence[str],
        get_traffic: Callable[[Int64Array], FloatArray],
        model: ModelSettings,
    ) -> Self:
        """Return stored loads with what only a shard's hourly history gives.

        That is each series' last day, and the loads of new series and of `quality` measures.

        Args:
            names: The same series, in the order of `get_traffic`'s columns.
            get_traffic: Returns the hours that start at the given times, as (times, series).
            model: Supplies the time zone and each measure's type.
        """
        if not count_valid(self.loads).any():
            return self
        first_week = self.next_week - HISTORY_HOURS // HOURS_PER_WEEK
        hours = np.arange(-HOURS_PER_DAY, HISTORY_HOURS + HOURS_PER_DAY)
        hours += first_week * HOURS_PER_WEEK
        times, zone = EPOCH + hours * SECONDS_PER_HOUR, load_zone(model.timezone)
        offsets = (datetime.fromtimestamp(time, zone).utcoffset() for time in times.tolist())
        whole_hours = [
            math.ceil((offset or timedelta()) / timedelta(hours=1)) for offset in offsets
        ]
        days = (hours + whole_hours) // HOURS_PER_DAY
        recent_days = np.arange(7 * first_week, 7 * self.next_week)

        def iter_batches() -> Iterator[DayRecords]:
            for day in recent_days:
                traffic = get_traffic(day_times := times[days == day])
                indices, series = np.nonzero(traffic >= 0)
                values = traffic[indices, series]
                yield DayRecords(series, np.full(len(series), day), day_times[indices], values)

        recent = self.from_days(names, recent_days, iter_batches, model)
        is_replaced = count_valid(self.loads) == 0
        is_replaced[[*find_busy_hour_sources(self.names, model)]] = True
        loads = np.where(is_replaced[:, None], np.float32(np.nan), self.loads)
        stop = loads.shape[1] - (self.next_week - recent.next_week)
        if (week_count := min(recent.loads.shape[1], stop)) > 0:
            loads[is_replaced, stop - week_count : stop] = recent.loads[is_replaced, -week_count:]
        older_days = np.minimum(self.last_days, recent_days[0] - 1)
        return replace(self, loads=loads, last_days=np.maximum(recent.last_days, older_days))

    def drop_ended_series(self, model: ModelSettings) -> Self:
        """Return the loads without the series that the changes in `model` end by the last day."""
        last_date = EPOCH_DATE.date() + timedelta(int(self.last_days.max(initial=0)))
        last_day_start = datetime.combine(last_date, datetime.min.time(), load_zone(model.timezone))
        is_live = get_lineage(model).get_end_times(self.names) > last_day_start.timestamp()
        if is_live.all():
            return self
        names = list(compress(self.names, is_live))
        return replace(
            self, names=names, loads=self.loads[is_live], last_days=self.last_days[is_live]
        )

    def get_week_starts(self, horizons: Int64Array) -> NDArray[np.datetime64]:
        """Return the Monday of each week that is `horizons` weeks after the history's last."""
        return np.datetime64(EPOCH_DATE.date()) + 7 * (self.next_week - 1 + horizons)


def _average_days(daily: FloatArray) -> FloatArray:
    return np.where(count_valid(daily, 0) >= MIN_DAYS_PER_WEEK, compute_mean(daily, 0), np.nan)


def _compute_daily_loads(
    names: Sequence[str],
    weeks: range,
    iter_batches: Callable[[], Iterable[DayRecords]],
    model: ModelSettings,
) -> tuple[FloatArray, Int64Array]:
    """Return the busy-hour values in `weeks` as (days, series), and each series' last day or 0."""
    first_day, end_day = 7 * weeks.start, 7 * weeks.stop

    def iter_records() -> Iterator[tuple[NDArray[np.integer], Int64Array, Int64Array, FloatArray]]:
        for series, day, time, value in iter_batches():
            mask = (day >= first_day) & (day < end_day)
            indices = (day - first_day) * len(names) + series
            yield series[mask], indices[mask], time[mask], value[mask].astype(np.float32)

    daily = np.full((end_day - first_day, len(names)), -1, np.float32)
    peaks = daily.reshape(-1)
    for _, indices, _, value in iter_records():
        np.maximum.at(peaks, indices, value)
    last_days = np.zeros(len(names), np.int64)
    for day, day_peaks in enumerate(daily, first_day):
        last_days[day_peaks >= 0] = day
        day_peaks[day_peaks < 0] = np.nan

    if sources := find_busy_hour_sources(names, model):
        is_quality, source_rows = np.zeros(len(names), np.bool_), np.arange(len(names))
        is_quality[[*sources]], source_rows[[*sources]] = True, [*sources.values()]
        # Seconds since `first_day` in UTC fit in 32 bits.
        origin = EPOCH + first_day * HOURS_PER_DAY * SECONDS_PER_HOUR
        peak_times = np.full(len(peaks), np.iinfo(np.int32).min, np.int32)
        for _, indices, time, value in iter_records():
            is_peak = value == peaks[indices]
            np.maximum.at(peak_times, indices[is_peak], (time[is_peak] - origin).astype(np.int32))
        daily[:, is_quality] = np.nan
        for series, indices, time, value in iter_records():
            row_offsets = source_rows[series] - series
            is_busy = (row_offsets == 0) | (peak_times[indices + row_offsets] == time - origin)
            # Exports give 0 for an hour with no attempts or users, which is no measurement.
            mask = is_quality[series] & is_busy & (value > 0)
            np.fmin.at(peaks, indices[mask], value[mask])
    return daily, last_days


def _find_end_week(full_weeks: Int64Array, weeks: Int64Array) -> int:
    """Return the exclusive end of the history, as a week number."""
    if len(full_weeks):
        weeks = weeks[weeks <= full_weeks.max() + MAX_TRAILING_GAP_WEEKS]
    return int(weeks.max()) + 1
