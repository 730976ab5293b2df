"""The barrier: it buffers the evidence of several shards, and releases it in event-time order.

A *step* is an hour, or the alarm events that records shorter than an hour caused at one time. A
step is *due* at the end of that hour or record.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.records import EVIDENCE_ROW, NEVER, Alarm, AlarmPosition, Evidence
from busyhour.stream.results.incidents.cursors import (
    REWIND_HOURS,
    SERIES_CURSOR,
    SHARD_CURSOR,
    admit_rows,
    complete_hours,
)
from busyhour.stream.results.incidents.storage import (
    decode_json,
    encode_json,
    extend_table,
    read_table,
)
from busyhour.stream.tables import NamedArrays, get_field_views
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

_ROW_BYTES = np.dtype(("V", EVIDENCE_ROW.itemsize))  # NumPy copies these faster than fields


class StepKey(NamedTuple):
    """Orders steps by due time. Alarms in an hour's last record precede the hour."""

    due: int
    is_hour: bool


@dataclass
class Step:
    """The evidence of one step, from all shards."""

    batches: list[StructuredArray] = field(default_factory=list)
    """Evidence rows, with the network's series indices. A later row of a series is a correction."""
    alarms: list[Alarm] = field(default_factory=list)
    relisted_shards: list[int] = field(default_factory=list)
    """The shards whose open alarms are all among `alarms`."""


class _StoredBarrier(msgspec.Struct):
    shards: list[str]
    next_hour: int
    steps: list[tuple[StepKey, list[Alarm], list[int]]]


def get_hour_start(hour: int) -> int:
    """Return the start of the hour number `hour`, in seconds since 1970."""
    return EPOCH + hour * SECONDS_PER_HOUR


def get_hour_number(time: int) -> int:
    """Return the number of the hour that contains `time`, in seconds since 1970."""
    return (time - EPOCH) // SECONDS_PER_HOUR


class Barrier:
    """Buffers steps until each awaited shard has completed them.

    Args:
        interval_seconds: The duration of one record.
    """

    def __init__(self, interval_seconds: int) -> None:
        self._interval_seconds = interval_seconds
        self._shards: dict[str, int] = {}
        self._cursors = np.zeros(0, SHARD_CURSOR)
        self._series = np.zeros(0, SERIES_CURSOR)
        self._steps: dict[StepKey, Step] = {}
        self._alarm_keys: dict[str, StepKey] = {}  # each series' newest pending alarm event
        self._next_hour = 0

    def add_shard(self, name: str) -> int:
        """Await the shard `name`, and return its index."""
        if name not in self._shards:
            self._shards[name] = len(self._shards)
            self._cursors = extend_table(
                self._cursors, len(self._shards), open_hour=self._next_hour, last_record_time=-NEVER
            )
        return self._shards[name]

    def add_evidence(
        self, shard: int, evidence: Evidence, series_indices: NDArray[np.int32], series_count: int
    ) -> None:
        """Buffer evidence.

        Args:
            shard: The index of its shard.
            evidence: The rows and alarm events.
            series_indices: The network's index of each of `evidence.names`.
            series_count: The number of series in the network.
        """
        self._series = extend_table(self._series, series_count, shard=-1)
        admitted = np.zeros(len(evidence.rows), EVIDENCE_ROW)
        open_hours = np.empty(len(evidence.rows) + 1, np.int32)
        admitted_count = admit_rows(
            self._cursors,
            self._series,
            shard,
            self._get_min_open_hour(shard),
            evidence.rows,
            series_indices,
            admitted,
            open_hours,
        )
        self._buffer_rows(admitted[:admitted_count])
        positions = evidence.alarm_positions
        if evidence.resets_alarms:  # the watermark's hour has no further rows to relate them to
            positions = [AlarmPosition(row_index, hour + 1) for row_index, hour in positions]
        if evidence.resets_alarms and open_hours[0]:
            hour = max([int(open_hours[0]), *(hour for _, hour in positions)])
            self._get_step(_get_hour_key(hour)).relisted_shards.append(shard)
        for alarm, position in zip(evidence.alarms, positions, strict=True):
            key = self._find_step_key(alarm, position, int(open_hours[position.row_index]))
            # A series' events stay in order, even if a late one waits for the next hour.
            key = max(key, self._alarm_keys.get(alarm.series_id, key))
            self._alarm_keys[alarm.series_id] = key
            self._get_step(key).alarms.append(alarm)
        if evidence.last_record_time != -NEVER:
            self._cursors["last_record_time"][shard] = evidence.last_record_time

    def _get_min_open_hour(self, shard: int) -> int:
        """Return the hour that `shard` cannot rewind past, because other shards have reached it."""
        watermarks = self._cursors["watermark"].tolist()
        del watermarks[shard]
        return (
            self._next_hour if max(watermarks, default=0) >= self._next_hour - REWIND_HOURS else 0
        )

    def _get_step(self, key: StepKey) -> Step:
        return self._steps.get(key) or self._steps.setdefault(key, Step())

    def _buffer_rows(self, rows: StructuredArray) -> None:
        hours = rows["hour"]
        if (hours[1:] < hours[:-1]).any():
            rows = rows.view(_ROW_BYTES)[hours.argsort(stable=True)].view(EVIDENCE_ROW)
            hours = rows["hour"]
        if len(rows):
            boundaries = (np.flatnonzero(hours[1:] != hours[:-1]) + 1).tolist()
            for first, last in pairwise([0, *boundaries, len(rows)]):
                self._get_step(_get_hour_key(int(hours[first]))).batches.append(rows[first:last])

    def _find_step_key(self, alarm: Alarm, position: AlarmPosition, open_hour: int) -> StepKey:
        """Return the step of an alarm event, given its shard's first incomplete hour."""
        time = alarm.raised if alarm.end is None else alarm.end
        unclosed_seconds = time - get_hour_start(position.hour + 1)
        is_early = (
            self._interval_seconds < SECONDS_PER_HOUR
            and 0 <= unclosed_seconds < 2 * SECONDS_PER_HOUR
            and time >= get_hour_start(open_hour)
        )
        if is_early:
            return StepKey(time + self._interval_seconds, False)
        return _get_hour_key(max(position.hour, open_hour))

    @property
    def pending_time(self) -> int | None:
        """The due time of the earliest buffered step."""
        return min(self._steps).due if self._steps else None

    @property
    def has_pending_alarms(self) -> bool:
        """Whether any alarm event is buffered."""
        return bool(self._alarm_keys)

    def release_alarms(self) -> Iterator[tuple[StepKey, Step]]:
        """Yield all buffered alarm events in order, as steps without rows. No hour is completed."""
        self._alarm_keys = {}
        for key in sorted(key for key, step in self._steps.items() if step.alarms):
            step = self._steps.pop(key)
            if step.batches:
                self._steps[key] = Step(step.batches)
            yield key, Step([], step.alarms, step.relisted_shards)

    def release_steps(
        self, force_until: int = -NEVER, stop_at: int = NEVER
    ) -> Iterator[tuple[StepKey, Step]]:
        """Yield the steps that are complete or due by `force_until`, and due by `stop_at`."""
        awaited = self._cursors[~self._cursors["is_lagging"]] if self._steps else ()
        progress = [
            (get_hour_start(int(c["open_hour"])), int(c["last_record_time"])) for c in awaited
        ]
        hours_complete_until = min((hour_end for hour_end, _ in progress), default=-NEVER)
        records_complete_until = min(map(max, progress), default=-NEVER)
        keys = sorted(self._steps)
        # Early alarms do not wait for the series that are missing from the previous hour.
        complete_times = [
            key.due for key in keys if not key.is_hour and key.due <= records_complete_until
        ]
        until = max(force_until, hours_complete_until, *complete_times)
        for key in keys:
            if key.due > min(until, stop_at):
                break
            step = self._steps.pop(key)
            if key.is_hour:
                self._next_hour = get_hour_number(key.due)
                if key.due > hours_complete_until:
                    self._force_hour(step)
                elif self._cursors["is_lagging"].any():  # or their late rows would repeat the hour
                    complete_hours(self._cursors, self._series, self._next_hour)
            for alarm in step.alarms:
                if self._alarm_keys.get(alarm.series_id) == key:
                    del self._alarm_keys[alarm.series_id]
            yield key, step

    def _force_hour(self, step: Step) -> None:
        """Complete the hour of `step`, and stop awaiting the shards that have no row in it."""
        is_absent = self._cursors["open_hour"] < self._next_hour
        for rows in step.batches:
            is_absent[self._series["shard"][rows["series"]]] = False
        self._cursors["is_lagging"] |= is_absent & bool(step.batches)
        complete_hours(self._cursors, self._series, self._next_hour)

    def get_lagging_shards(self) -> list[str]:
        """Return the shards that are not awaited, because they had no row for a forced hour."""
        return [name for name, index in self._shards.items() if self._cursors["is_lagging"][index]]

    def find_series(self, shards: Sequence[int]) -> NDArray[np.intp]:
        """Return the indices of the series that last reported through one of `shards`."""
        return np.flatnonzero(np.isin(self._series["shard"], shards))

    def find_lagging_series(self) -> NDArray[np.intp] | None:
        """Return the indices of the series of lagging shards, or None if no shard lags."""
        shards = self._cursors["is_lagging"].nonzero()[0].tolist()
        return self.find_series(shards) if shards else None

    def rename_alarms(self, map_name: Callable[[str], str]) -> None:
        """Replace the series id of each buffered alarm event with `map_name(id)`."""
        self._alarm_keys = {map_name(name): key for name, key in self._alarm_keys.items()}
        for step in self._steps.values():
            step.alarms = [replace(a, series_id=map_name(a.series_id)) for a in step.alarms]

    def export_state(self) -> NamedArrays:
        """Return the cursors and the buffered steps."""
        steps = [(key, step.alarms, step.relisted_shards) for key, step in self._steps.items()]
        rows = _concat_rows(rows for step in self._steps.values() for rows in step.batches)
        return get_field_views(shards=self._cursors, series=self._series, rows=rows) | {
            "objects": encode_json(_StoredBarrier(list(self._shards), self._next_hour, steps))
        }

    def restore_state(self, arrays: NamedArrays) -> None:
        """Load `arrays`, the result of `export_state`, into a new barrier."""
        stored = decode_json(arrays["objects"], _StoredBarrier)
        self._shards = {name: index for index, name in enumerate(stored.shards)}
        self._next_hour = stored.next_hour
        self._cursors = read_table(arrays, "shards", SHARD_CURSOR)
        self._series = read_table(arrays, "series", SERIES_CURSOR)
        for key, alarms, relisted_shards in sorted(stored.steps, key=lambda step: step[0]):
            self._steps[key] = Step([], alarms, relisted_shards)
            self._alarm_keys |= {alarm.series_id: key for alarm in alarms}
        self._buffer_rows(read_table(arrays, "rows", EVIDENCE_ROW))


def _get_hour_key(hour: int) -> StepKey:
    return StepKey(get_hour_start(hour + 1), True)


def _concat_rows(batches: Iterable[StructuredArray]) -> StructuredArray:
    views = [np.zeros(0, _ROW_BYTES), *(rows.view(_ROW_BYTES) for rows in batches)]
    return np.concatenate(views).view(EVIDENCE_ROW)
