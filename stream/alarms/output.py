"""The alarm stage's output: open alarms as events, events as `Alarm`s, and their buffer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray
from busyhour.stream.alarms.silence import fill_expected_traffic
from busyhour.stream.alarms.state import ALARM_EVENT, CLOSE_REASONS, OPEN, AlarmTables
from busyhour.stream.records import ALARM_KINDS, EVIDENCE_ROW, Alarm, AlarmPosition, Evidence
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

_ROW_BYTES = np.dtype(("V", EVIDENCE_ROW.itemsize))


def collect_open_events(tables: AlarmTables, slots: Int64Array) -> StructuredArray:
    """Return an ALARM_EVENT for each open alarm of `slots` in `tables`, summed up to now."""
    detector_states = tables.detector_states
    deviations = _build_events(detector_states, slots)
    for field in ("expected", "actual"):
        deviations["alarm"][field] += detector_states[f"recovery_{field}"][deviations["slot"]]
    deviations["alarm"]["hour_count"] += detector_states["recovery_hours"][deviations["slot"]]
    feed_faults = _build_events(tables.feed_states, slots)
    has_early_alarms = len(tables.early_states) > 0
    early_drops = _build_events(tables.early_states, slots if has_early_alarms else slots[:0])
    silences = collect_silent_events(tables, slots)
    return np.concatenate([deviations, early_drops, feed_faults, silences])


def collect_silent_events(tables: AlarmTables, slots: Int64Array) -> StructuredArray:
    """Return an ALARM_EVENT for each open silent alarm of `slots` in `tables`."""
    alarm_events = _build_events(tables.liveness_states, slots)
    fill_expected_traffic(alarm_events, tables)
    return alarm_events


def _build_events(table: StructuredArray, slots: Int64Array) -> StructuredArray:
    """Return an ALARM_EVENT for each of `slots` that has an open alarm in `table`."""
    slots = slots[table["alarm"]["raised"][slots] > 0]
    alarm_events = np.zeros(len(slots), ALARM_EVENT)
    alarm_events["alarm"], alarm_events["slot"] = table["alarm"][slots], slots
    return alarm_events


def build_alarms(
    alarm_events: StructuredArray,
    tables: AlarmTables,
    names: Sequence[str],
    reports_mean: Callable[[str], bool],
) -> list[Alarm]:
    """Convert events to alarms. Their `incident` is empty until the incident monitor assigns it.

    Args:
        alarm_events: ALARM_EVENT rows.
        tables: The stage's state.
        names: The series ids by slot.
        reports_mean: Returns whether a series id's alarms have hourly means instead of sums.
    """
    alarms, slots = alarm_events["alarm"], alarm_events["slot"]
    origins = EPOCH + tables.liveness_states["phase"][slots].astype(np.int64)
    starts, raised_times, ends = (
        origins + table[name] * np.int64(SECONDS_PER_HOUR) + table[f"{name}_offset"]
        for table, name in ((alarms, "start"), (alarms, "raised"), (alarm_events, "end"))
    )
    series_ids = [names[slot] for slot in slots.tolist()]
    is_mean = np.array([*map(reports_mean, series_ids)], np.bool_) & (alarms["hour_count"] != 0)
    divisors = np.where(is_mean, alarms["hour_count"], 1)
    columns = (
        *(alarms["kind"], starts, raised_times, np.maximum(ends, raised_times)),
        *(alarms["expected"] / divisors, alarms["actual"] / divisors, alarm_events["close_reason"]),
    )
    return [
        Alarm(
            series_id=series_id,
            kind=ALARM_KINDS[kind],
            start=start,
            raised=raised,
            end=None if close_reason == OPEN else end,
            expected=float(f"{expected:.7g}"),
            actual=float(f"{actual:.7g}"),
            incident="",
            closed_by=CLOSE_REASONS[close_reason],
        )
        for series_id, kind, start, raised, end, expected, actual, close_reason in zip(
            series_ids, *(column.tolist() for column in columns), strict=True
        )
    ]


class EvidenceBuffer:
    """Collects evidence rows and alarm events. `get_names` returns the series ids by slot."""

    def __init__(self, get_names: Callable[[], Sequence[str]]) -> None:
        self._get_names = get_names
        self._names: list[str] = []
        self._chunks: list[Evidence] = []
        self._batches: list[StructuredArray] = []
        self._row_count = 0
        self._alarms: list[Alarm] = []
        self._positions: list[AlarmPosition] = []

    def add_alarms(self, alarms: Iterable[Alarm], positions: Iterable[tuple[int, int]]) -> None:
        """Append `alarms`. Their `positions` are a row index in the next batch, and an hour."""
        self._alarms += alarms
        self._positions += [AlarmPosition(self._row_count + row, hour) for row, hour in positions]

    def add_rows(self, rows: StructuredArray) -> None:
        """Append a batch of evidence `rows`, after its alarm events."""
        self._batches.append(rows)
        self._row_count += len(rows)

    def discard_alarms(self) -> None:
        """Discard the alarm events that have not been drained."""
        self._alarms, self._positions = [], []
        self._chunks = [replace(chunk, alarms=(), alarm_positions=()) for chunk in self._chunks]

    def detach_names(self) -> None:
        """End the current chunk, and give later chunks a new list of series ids."""
        if self._batches or self._alarms:
            self._chunks.append(self._take_chunk())
        self._names = []

    def drain_evidence(self, last_record_time: int) -> list[Evidence]:
        """Return and clear the chunks. The last one has `last_record_time`."""
        chunks, self._chunks = self._chunks, []
        return [*chunks, self._take_chunk(last_record_time)]

    def _take_chunk(self, last_record_time: int = Evidence.last_record_time) -> Evidence:
        self._names += self._get_names()[len(self._names) :]
        if len(self._batches) == 1:
            rows = self._batches[0]
        else:  # as bytes, because NumPy copies a structured array field by field
            batches = [batch.view(_ROW_BYTES) for batch in self._batches]
            rows = np.concatenate(batches or [np.zeros(0, _ROW_BYTES)]).view(EVIDENCE_ROW)
        chunk = Evidence(self._names, rows, self._alarms, self._positions, last_record_time)
        self._batches, self._row_count, self._alarms, self._positions = [], 0, [], []
        return chunk
