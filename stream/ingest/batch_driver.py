"""Runs the admission kernel over a batch, and handles each `StopReason`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.ingest.admission import admit_records
from busyhour.stream.ingest.closed_hours import (
    BATCH_HOURS,
    CLOSED_HOUR,
    SHORT_RECORD,
    Change,
    ClosedHours,
)
from busyhour.stream.ingest.closing import MAX_ROWS_PER_RECORD
from busyhour.stream.ingest.state import IngestState
from busyhour.stream.ingest.tables import PENDING, QUARANTINED, Batch, StopReason
from busyhour.stream.ingest.times.jumps import MAX_SKEW
from busyhour.stream.ingest.times.quarantine import Quarantine, QuarantinedRecord, to_record_batches
from busyhour.stream.records import Reason, Records, Rejection
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

_MAX_SHORT_RECORDS = 32 * BATCH_HOURS
_REASON_BY_STOP = {
    StopReason.HOURS_ABANDONED: Reason.STRAY_HOURS,
    StopReason.STALLED: Reason.BEHIND_ITS_SERIES,
}


@dataclass
class _Job:
    records: Records
    batch: Batch
    next_index: int = 0


class BatchDriver:
    """An iterator over the hours that one batch of records closes.

    Records released from quarantine are admitted before the rest of the batch.

    Args:
        state: The ingest state to update.
        quarantine: Receives and releases quarantined records.
        records: The records to admit.
        batch: The same records as kernel input.
    """

    def __init__(
        self, state: IngestState, quarantine: Quarantine, records: Records, batch: Batch
    ) -> None:
        self._state, self._quarantine, self._names = state, quarantine, records.names
        self._jobs = [_Job(records, batch)] if len(records) else []
        self._row_capacity = min(2 * len(records) + 2 * MAX_ROWS_PER_RECORD, BATCH_HOURS)
        is_hourly = state.tables.rules[0]["interval"] == SECONDS_PER_HOUR
        self._short_capacity = 1 if is_hourly else min(len(records) + 1, _MAX_SHORT_RECORDS)
        self._progress = state.tables.progress[0]
        self._rejections: list[Rejection] = []
        self._pending_hours: list[StructuredArray] = []

    def __iter__(self) -> Iterator[ClosedHours]:
        progress = self._progress
        while self._jobs:
            rows = np.empty(self._row_capacity, CLOSED_HOUR)
            short_records = np.empty(self._short_capacity, SHORT_RECORD)
            self._rejections = []
            self._pending_hours = []
            progress["written"], progress["refresh_due"] = 0, False
            progress["short_record_count"] = 0
            while self._jobs and progress["written"] + MAX_ROWS_PER_RECORD <= len(rows):
                self._admit_records(self._jobs[-1], rows, short_records)
                is_full = progress["short_record_count"] == len(short_records)
                if progress["refresh_due"] or self._pending_hours or is_full:
                    break
            for pending_rows in self._pending_hours:
                yield ClosedHours(self._names, pending_rows, has_slots=False)
            yield ClosedHours(
                self._names,
                rows[: progress["written"]],
                self._rejections,
                short_records=short_records[: progress["short_record_count"]],
            )

    def _admit_records(
        self, job: _Job, rows: StructuredArray, short_records: StructuredArray
    ) -> None:
        state, progress, first_index = self._state, self._progress, job.next_index
        new_series = np.empty((2, len(rows)), np.int32)
        state.reserve_rows(len(rows))
        progress["next_record"], progress["stop"] = first_index, StopReason.NONE
        lookup = state.look_up_names(self._names)
        admit_records(state.tables, job.batch, lookup, new_series, rows, short_records)
        state.register_series(self._names, new_series)
        job.next_index = int(progress["next_record"])
        if job.next_index == len(job.records):
            self._jobs.pop()
        if (verdicts := job.batch.verdicts[first_index : job.next_index]).any():
            self._route_unaccepted(job, first_index + np.flatnonzero(verdicts))
        if progress["stop"]:
            self._handle_stop(StopReason(progress["stop"]), job)

    def _route_unaccepted(self, job: _Job, indices: StructuredArray) -> None:
        is_pending = job.batch.verdicts[indices] == PENDING
        if is_pending.any():
            series = job.batch.series[indices[is_pending]]
            pending_indices = self._state.look_up_names(self._names)["pending_index"][series]
            self._pending_hours.append(build_pending_hours(self._state, pending_indices, series))
        for index in indices[~is_pending].tolist():
            record = QuarantinedRecord.from_records(job.records, index)
            verdict = job.batch.verdicts[index]
            if verdict == QUARANTINED:
                self._quarantine.add_record(record)
            else:
                self._rejections.append(record.to_rejection(Reason(verdict)))

    def _handle_stop(self, stop: StopReason, job: _Job) -> None:
        series = int(job.batch.series[job.next_index - 1])
        name = self._names[series]
        if stop in _REASON_BY_STOP:
            time = EPOCH + int(self._progress["stop_hour"]) * SECONDS_PER_HOUR
            count = int(self._progress["stop_count"])
            self._rejections.append(Rejection(name, time, 0.0, _REASON_BY_STOP[stop], b"", count))
            return
        quarantined = self._quarantine.pop_records(name)
        max_time = quarantined[-1].time + MAX_SKEW if stop == StopReason.JUMP_CONFIRMED else -np.inf
        self._rejections += [
            record.to_rejection(Reason.AHEAD_OF_CLOCK)
            for record in quarantined
            if record.time > max_time
        ]
        accepted = [record for record in quarantined if record.time <= max_time]
        for records in reversed(to_record_batches(accepted, self._names, [series] * len(accepted))):
            self._jobs.append(_Job(records, Batch.from_records(records, trusted=True)))


def build_pending_hours(
    state: IngestState, pending_indices: StructuredArray, series: StructuredArray
) -> StructuredArray:
    """Return `CLOSED_HOUR` rows for the pending records that cover a full hour.

    Args:
        state: The ingest state.
        pending_indices: Row indices into `state.pending_series`.
        series: For each pending index, the series' index in the batch's names.
    """
    is_full_hour = state.pending_series["hour"][pending_indices] > 0
    pending = state.pending_series[pending_indices[is_full_hour]]
    rows = np.zeros(is_full_hour.sum(), CLOSED_HOUR)
    for field in "hour", "phase", "value", "measure":
        rows[field] = pending[field]
    rows["series"], rows["observed"], rows["change"] = series[is_full_hour], 1, Change.NEW_HOUR
    rows["maximum"] = state.tables.measures["maximum"][pending["measure"]]
    return rows
