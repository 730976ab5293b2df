"""Planned work: hours that are not learned, have relaxed alarms, and may scale the forecast."""

from calendar import timegm
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Int64Array
from busyhour.stream.events import Event
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import unescape_id
from busyhour.stream.records import Forecasts
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR
from busyhour.stream.zones import load_zone


class _Recurrence:
    """The windows of a recurring `event`, in its own time zone or else in `timezone`."""

    def __init__(self, event: Event, timezone: str) -> None:
        start, end = event.span
        self._zone = start.tzinfo or load_zone(timezone)
        self._period = int((event.period or timedelta(0)).total_seconds())
        self._start = _to_wall_seconds(start)
        end = end.astimezone(self._zone) if end.tzinfo else end
        self._duration = max(_to_wall_seconds(end) - self._start, 1)
        self._last_start = _to_wall_seconds(datetime.combine(event.until or date.max, time.max))
        self.max_end = self._last_start + self._duration + HOURS_PER_DAY * SECONDS_PER_HOUR

    def covers_hours(self, times: Int64Array) -> np.ndarray:
        """Return whether a window overlaps any part of each hour that starts at `times`."""
        distinct, inverse = np.unique(times, return_inverse=True)
        local = np.array(
            [_to_wall_seconds(datetime.fromtimestamp(t, self._zone)) for t in distinct.tolist()],
            np.int64,
        )
        window_index = (local + SECONDS_PER_HOUR - 1 - self._start) // self._period
        starts = self._start + window_index * self._period
        covered = (window_index >= 0) & (starts <= self._last_start)
        return np.asarray((covered & (local < starts + self._duration))[inverse])


def _to_wall_seconds(timestamp: datetime) -> int:
    return timegm(timestamp.timetuple())


class PlannedWork:
    """The maintenance windows and planned events of `settings`, indexed by series."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        events = [event for event in settings.events if event.is_planned_work]
        spans = np.array([[*map(self._to_epoch_seconds, event.span)] for event in events], np.int64)
        self._starts, self._ends = spans.reshape(-1, 2).T
        self._ends = np.maximum(self._ends, self._starts + 1)
        self._recurrences = {
            index: _Recurrence(event, settings.timezone)
            for index, event in enumerate(events)
            if event.repeat
        }
        for index, recurrence in self._recurrences.items():
            self._ends[index] = recurrence.max_end
        self._factors = np.array([np.nan if e.factor is None else e.factor for e in events])
        self._maintenance = np.array([event.kind == "maintenance" for event in events], bool)
        self._min_shares = np.where(self._maintenance, 0, np.fmin(self._factors, 1)).astype(
            np.float32
        )
        self._events_by_series: dict[str | None, list[int]] = {}
        lineage = get_lineage(settings)
        for event_index, event in enumerate(events):
            names: list[str | None] = [*lineage.rename_keys(dict.fromkeys(event.series))]
            for name in names or [None]:
                self._events_by_series.setdefault(name, []).append(event_index)

    def compute_min_shares(self, hours: ClosedHours) -> Float32Array:
        """Return the minimum planned fraction of normal traffic for each of `hours`, or NaN."""
        shares = np.full(len(hours.rows), np.nan, np.float32)
        if self._events_by_series and len(shares):
            times = hours.times
            overlapping = self._find_overlapping_events(
                int(times.min()), int(times.max()) + SECONDS_PER_HOUR
            )
            for event, rows in self._iter_event_rows(
                overlapping, hours.names, hours.rows["series"]
            ):
                rows = rows[self._covers_hours(event, times[rows])]
                shares[rows] = np.fmin(shares[rows], self._min_shares[event])
        return shares

    def compute_record_shares(self, hours: ClosedHours) -> Float32Array:
        """Return `compute_min_shares` of the hour of each short record in `hours`."""
        records = hours.short_records
        if not (self._events_by_series and len(records)):
            return np.full(len(records), np.nan, np.float32)
        keys = records["hour"].astype(np.int64) << 32 | records["series"]
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return self.compute_min_shares(replace(hours, rows=records[first_indices]))[inverse]

    def find_in_maintenance(self, names: Sequence[str], start: int, stop: int) -> Int64Array:
        """Return the indices of `names` with maintenance from `start` to `stop` (Unix seconds)."""
        overlapping = self._find_overlapping_events(start, stop) & self._maintenance
        matches = [
            rows for _, rows in self._iter_event_rows(overlapping, names, np.arange(len(names)))
        ]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *matches]))

    def scale_forecasts(self, forecasts: Forecasts) -> Forecasts:
        """Return `forecasts` with each planned hour multiplied by its event's factor."""
        if not self._events_by_series or not len(forecasts):
            return forecasts
        horizon = forecasts.forecast.shape[1]
        offsets = SECONDS_PER_HOUR * np.arange(1, max(horizon, HOURS_PER_DAY) + 1)
        overlapping = self._find_overlapping_events(
            int(forecasts.origin.min()),
            int(forecasts.origin.max() + offsets[-1]) + SECONDS_PER_HOUR,
        )
        factors = np.ones((len(forecasts), len(offsets)), np.float32)
        for event, rows in self._iter_event_rows(
            overlapping & (self._factors >= 0), forecasts.names, forecasts.series
        ):
            covered = self._covers_hours(event, forecasts.origin[rows, None] + offsets)
            factors[rows] *= np.where(covered, self._factors[event], 1)
        if not len(changed := np.flatnonzero((factors != 1).any(axis=1))):
            return forecasts
        max_values = np.full((len(forecasts), 1), np.inf, np.float32)
        max_values[changed, 0] = [
            self._get_maximum(forecasts.names[code]) for code in forecasts.series[changed]
        ]
        curves = {
            name: np.minimum(getattr(forecasts, name) * factors[:, :horizon], max_values)
            for name in ("forecast", "lower", "upper", "mean")
        }
        further_bands = np.minimum(
            forecasts.further_bands * factors[:, None, :horizon], max_values[:, None]
        )
        next_day = np.minimum(
            forecasts.next_day * factors[:, None, :HOURS_PER_DAY], max_values[:, None]
        )
        old_peak, new_peak = (
            day[:, 0].max(axis=1, keepdims=True) for day in (forecasts.next_day, next_day)
        )
        growth = np.divide(new_peak, old_peak, out=np.ones_like(new_peak), where=old_peak > 0)
        forecasts.busy_parts[(factors[:, :HOURS_PER_DAY] != 1).any(axis=1)] = np.nan
        peaks = np.minimum(forecasts.peak_quantiles * growth, max_values)
        return replace(
            forecasts,
            **curves,
            further_bands=further_bands,
            next_day=next_day,
            peak_quantiles=peaks,
        )

    def _find_overlapping_events(self, start: int, stop: int) -> np.ndarray:
        overlapping = np.asarray((self._starts < stop) & (self._ends > start))
        # Every window recurs within a week.
        if self._recurrences and stop - start < HOURS_PER_WEEK * SECONDS_PER_HOUR:
            times = np.arange(start, stop, SECONDS_PER_HOUR).clip(max=stop - SECONDS_PER_HOUR)
            for index, recurrence in self._recurrences.items():
                overlapping[index] = overlapping[index] and recurrence.covers_hours(times).any()
        return overlapping

    def _covers_hours(self, event: int, times: Int64Array) -> np.ndarray:
        """Return whether `event` overlaps any part of each hour that starts at `times`."""
        if recurrence := self._recurrences.get(event):
            return recurrence.covers_hours(times)
        return np.asarray(
            (times + SECONDS_PER_HOUR > self._starts[event]) & (times < self._ends[event])
        )

    def _iter_event_rows(
        self, event_mask: np.ndarray, names: Sequence[str], series: np.ndarray
    ) -> Iterator[tuple[int, Int64Array]]:
        """Yield each event in `event_mask`, in order, with its matching rows of `series`."""
        if not event_mask.any():
            return
        selected = set(np.flatnonzero(event_mask).tolist())
        rows: dict[int, list[int]] = {}
        for row, code in enumerate(series.tolist()):
            name = names[code]
            cell = self._settings.split_id(name)[0]
            keys = {None, name, cell, unescape_id(name), unescape_id(cell)}
            for event in selected.intersection(
                e for k in keys for e in self._events_by_series.get(k, ())
            ):
                rows.setdefault(event, []).append(row)
        for event in sorted(rows):
            yield event, np.array(rows[event])

    def _to_epoch_seconds(self, timestamp: datetime) -> int:
        return int(
            timestamp.replace(
                tzinfo=timestamp.tzinfo or load_zone(self._settings.timezone)
            ).timestamp()
        )

    def _get_maximum(self, name: str) -> float:
        return self._settings.resolve_measure(self._settings.split_id(name)[1]).maximum or np.inf
