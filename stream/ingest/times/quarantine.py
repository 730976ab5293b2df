"""Holds records that jump ahead of their series until the jump is confirmed or disproved."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple, Self

import numpy as np

from busyhour.stream.records import Reason, Records, Rejection
from busyhour.stream.tables import NamedArrays, pack_bytes, unpack_bytes

_COLUMNS = {
    "time": np.int64,
    "value": np.float64,
    "shift": np.int32,
    "sent": np.int64,
    "hourly": np.bool_,
}


class QuarantinedRecord(NamedTuple):
    """One record, with the fields required to ingest or reject it later."""

    series_id: str
    time: int
    value: float
    shift: int
    sent: int
    hourly: bool
    original: bytes

    @classmethod
    def from_records(cls, records: Records, index: int) -> Self:
        """Return the record at `index` in `records`."""
        return cls(
            records.names[records.series[index]],
            int(records.time[index]),
            float(records.value[index]),
            0 if records.repeat_shift is None else int(records.repeat_shift[index]),
            0 if records.sent is None else int(records.sent[index]),
            records.hourly,
            b"" if records.originals is None else records.originals[index],
        )

    def to_rejection(self, reason: Reason) -> Rejection:
        """Return this record as a rejection with `reason`."""
        return Rejection(self.series_id, self.time, self.value, reason, self.original)


class Quarantine:
    """Quarantined records grouped by series, initialized from `records`."""

    def __init__(self, records: Iterable[QuarantinedRecord] = ()) -> None:
        self.by_series: dict[str, list[QuarantinedRecord]] = {}
        for record in records:
            self.add_record(record)

    def __len__(self) -> int:
        return sum(map(len, self.by_series.values()))

    def add_record(self, record: QuarantinedRecord) -> None:
        """Append `record` to its series' list."""
        self.by_series.setdefault(record.series_id, []).append(record)

    def pop_records(self, series_id: str) -> list[QuarantinedRecord]:
        """Remove and return the records of `series_id`, in arrival order."""
        return self.by_series.pop(series_id, [])

    def pop_all_records(self) -> list[QuarantinedRecord]:
        """Remove and return all records, sorted by timestamp."""
        by_series, self.by_series = self.by_series, {}
        return sorted(chain.from_iterable(by_series.values()), key=lambda record: record.time)

    def export_state(self) -> NamedArrays:
        """Return the records as named column arrays."""
        records = list(chain.from_iterable(self.by_series.values()))
        return {
            **pack_bytes("names", [record.series_id.encode() for record in records]),
            **pack_bytes("originals", [record.original for record in records]),
            **{
                name: np.array([getattr(record, name) for record in records], dtype)
                for name, dtype in _COLUMNS.items()
            },
        }

    @classmethod
    def restore_state(cls, arrays: NamedArrays) -> Self:
        """Create a quarantine from the `arrays` that `export_state` returned."""
        names = [name.decode() for name in unpack_bytes("names", arrays)]
        columns = [arrays[name].tolist() for name in _COLUMNS]
        rows = zip(names, *columns, unpack_bytes("originals", arrays), strict=True)
        return cls(QuarantinedRecord(*row) for row in rows)


def to_record_batches(
    quarantined: list[QuarantinedRecord], names: Sequence[str], series: list[int]
) -> list[Records]:
    """Convert quarantined records to batches, split only where the `hourly` flag changes.

    Args:
        quarantined: The records, in ingestion order.
        names: The series names of the batches.
        series: For each record, its index in `names`.
    """
    batches = []
    for hourly, run in groupby(zip(series, quarantined, strict=True), lambda pair: pair[1].hourly):
        codes, run_records = zip(*run, strict=True)
        _, time, value, shift, sent, _, originals = zip(*run_records, strict=True)
        arrays = (
            np.array(codes, np.int32),
            np.array(time),
            np.array(value),
            np.array(shift, np.int32),
        )
        batches.append(Records(names, *arrays, originals, np.array(sent), hourly))
    return batches
