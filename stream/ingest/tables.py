"""The array types that the ingest kernels read and write."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array, StructuredArray
from busyhour.stream.ingest.rollup import Parts
from busyhour.stream.records import Records

LIMITS = np.dtype(
    [
        ("interval", "i8"),  # seconds
        ("max_series", "i8"),
        ("longest_gap", "i8"),  # hours
        ("max_single_record_series", "i8"),
    ]
)
MEASURE = np.dtype(
    [("rollup", "i4"), ("counter", "i4"), ("maximum", "f4"), ("omits_zeros", "?")], align=True
)
COUNTS = np.dtype(
    [
        ("series", "i8"),
        ("records", "i8"),
        ("hours_closed", "i8"),
        ("retired", "i8"),
        ("single_record", "i8"),  # series with a slot and a single record
        ("pending_series", "i8"),
        ("unassigned", "i8"),  # pending rows whose series has no slot yet
    ]
)
NAME_LOOKUP = np.dtype([("slot", "i4"), ("pending_index", "i4"), ("measure", "i4")])
"""The lookup result for one series name. -1 means no slot, or no pending row."""
PENDING_SERIES = np.dtype(
    [
        ("time", "i8"),  # seconds since 1970; the other fields are as in `CURSOR`
        ("sent", "i8"),
        ("value", "f8"),
        ("hour", "i4"),  # 0 unless the record is a full hour that has been forecast from
        ("phase", "i4"),
        ("measure", "i4"),
        ("last_seen_at", "i4"),
        ("left", "?"),  # the series has since been assigned a slot
    ],
    align=True,
)


class StopReason(IntEnum):
    """The reason why the admission kernel returned control to `BatchDriver`."""

    NONE = 0
    JUMP_CONFIRMED = 1
    JUMP_DISPROVED = 2
    HOURS_ABANDONED = 3
    STALLED = 4


PROGRESS = np.dtype(
    [
        ("next_record", "i8"),  # an index into the batch
        ("written", "i8"),  # the number of closed hours written
        ("short_record_count", "i8"),
        ("is_short_record", "?"),  # the record being admitted belongs in the SHORT_RECORD output
        ("refresh_due", "?"),
        ("stop", "u1"),
        ("stop_hour", "i8"),
        ("stop_count", "i8"),
    ],
    align=True,
)


class IngestTables(NamedTuple):
    """The arrays passed to the ingest kernels."""

    rules: StructuredArray
    measures: StructuredArray
    counts: StructuredArray
    watermark: StructuredArray
    calendar: StructuredArray
    progress: StructuredArray
    # These have one row per slot or pending series, plus spare capacity.
    cursors: StructuredArray
    reports: NDArray[np.int32]
    parts: Parts
    pending_series: StructuredArray


ACCEPTED, PENDING, QUARANTINED = 0, 254, 255  # verdicts other than a `Reason`


class Batch(NamedTuple):
    """Records in the dtypes that the kernel is compiled for. An absent column is empty."""

    series: NDArray[np.int32]
    time: Int64Array
    value: Float64Array
    repeat_shift: NDArray[np.int32]
    sent: Int64Array
    verdicts: NDArray[np.uint8]
    hourly: bool
    trusted: bool
    """If true, timestamp validation is skipped."""

    @classmethod
    def from_records(cls, records: Records, trusted: bool = False) -> Self:
        """Convert `records` and check their shapes, which the kernel does not.

        If `trusted` is true, their timestamps will not be validated.
        """
        record_count = len(records)
        arrays = records.series, records.time, records.value, records.repeat_shift, records.sent
        lengths = {len(array) for array in arrays if array is not None}
        codes_in_range = (
            not record_count
            or 0 <= records.series.min() <= records.series.max() < len(records.names)
        )
        if lengths != {record_count} or not codes_in_range:
            raise ValueError("records: array lengths or series indices and names do not match")
        dtypes = np.int32, np.int64, np.float64, np.int32, np.int64
        series, time, value, shift, sent = (
            np.empty(0, dtype) if array is None else np.require(array, dtype, ["C", "A", "W"])
            for array, dtype in zip(arrays, dtypes, strict=True)
        )
        verdicts = np.zeros(record_count, np.uint8)
        return cls(series, time, value, shift, sent, verdicts, records.hourly, trusted)
