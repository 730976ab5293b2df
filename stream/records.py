"""A shard's input and output types. Times are integer seconds since 1970, UTC."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.errors import Message, Setting

MAX_VALUE = 1e24
EARLIEST_TIME = -2_208_988_800  # 1900
LATEST_TIME = 7_258_118_400  # 2200
NEVER = 2**62  # as `emit_since`: learn, and forecast nothing
ANOMALY_THRESHOLD = 1.0
_LOW_PROBABILITIES = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
PEAK_PROBABILITIES = np.array([*_LOW_PROBABILITIES, 0.5, *(1 - _LOW_PROBABILITIES[::-1]), 0.9999])
ALARM_KINDS = ("drop", "rise", "silent", "stuck", "rescaled")
SEVERITIES = ("minor", "major", "critical")


class _LabelledEnum(IntEnum):
    @property
    def label(self) -> str:
        """The member's public name, as written in tables and messages."""
        return self.name.lower()


class Source(_LabelledEnum):
    """The method that produced a forecast."""

    MODEL = 0
    RECENT_LEVEL = 1
    SEASONAL_BLEND = 2
    CONSTANT = 3
    REGIME_SHAPE = 4
    UNSEEN_HOURS = 5


SOURCE_LABELS = {source.value: source.label for source in Source}


class Reason(_LabelledEnum):
    """Why a shard rejected a record."""

    BAD_VALUE = 1
    BAD_TIME = 2
    OFF_INTERVAL = 3
    TOO_LATE = 4
    AHEAD_OF_CLOCK = 5
    TOO_MANY_SERIES = 6
    CUMULATIVE = 7
    # These apply to a series, and not to a single record.
    STRAY_HOURS = 8
    BEHIND_ITS_SERIES = 9
    SEEN_ONCE = 10

    @property
    def explanation(self) -> Message:
        """The cause and the fix. Render it with `format_message`."""
        return _EXPLANATIONS[self]

    @property
    def is_record_level(self) -> bool:
        """Whether the reason applies to one record, as opposed to a series."""
        return self < Reason.STRAY_HOURS


_EXPLANATIONS: dict[Reason, Message] = {
    Reason.BAD_VALUE: f"traffic must be a number from 0 to {MAX_VALUE:g}",
    Reason.BAD_TIME: "the time must lie between the years 1900 and 2200",
    Reason.OFF_INTERVAL: (
        t"the time falls between two of its series' records: set {Setting('interval_minutes')} to "
        t"the step from one record to the next"
    ),
    Reason.TOO_LATE: "the record is older than the retained history of its series",
    Reason.AHEAD_OF_CLOCK: (
        "the time is later than the record's send time, or is a jump that later records did not "
        "confirm"
    ),
    Reason.TOO_MANY_SERIES: "the shard is full: raise max_series or add partitions",
    Reason.CUMULATIVE: (
        t"the values only rise, as a cumulative counter's do: if this is one, set "
        t"{Setting('counter', 32)} or {Setting('counter', 64)}, or "
        t"{Setting('counter', 'MEASURE=64')} for one of several measures"
    ),
    Reason.STRAY_HOURS: "the times lie far from the rest of their series: check the sender's clock",
    Reason.BEHIND_ITS_SERIES: (
        "its records now come from before that time, so they are learned but give no forecast. "
        "Unless they are a backfill, check the sender's clock"
    ),
    Reason.SEEN_ONCE: "very many series sent a single record: check that the ids do not change",
}


@dataclass(frozen=True)
class Records:
    """Records in order of arrival. Record i belongs to the series `names[series[i]]`."""

    names: Sequence[str]
    """Distinct. Passing the same object batch after batch saves looking the names up again."""
    series: NDArray[np.int32]
    time: NDArray[np.int64]
    value: NDArray[np.float64]
    repeat_shift: NDArray[np.int32] | None = None
    """For a zone-less time in autumn's repeated hour: seconds from `time` to its second reading,
    which holds if the series has already reported the first. Otherwise 0."""
    originals: Sequence[bytes] | None = None
    """Each record's raw bytes. Read only for a `Rejection`, which can come batches later."""
    sent: NDArray[np.int64] | None = None
    """When each record was sent or read, to validate `time`; 0 or less if unknown."""
    hourly: bool = False
    """Each value is a full hour's traffic, regardless of the shard's interval and counters."""

    def __len__(self) -> int:
        return len(self.time)


@dataclass(frozen=True)
class Forecasts:
    """One row for each closed hour. Column h of a curve is the hour `origin + (h + 1) * 3600`."""

    names: Sequence[str]
    series: NDArray[np.int32]
    origin: NDArray[np.int64]
    actual: NDArray[np.float64]
    forecast: NDArray[np.float32]
    lower: NDArray[np.float32]
    upper: NDArray[np.float32]
    mean: NDArray[np.float32]
    further_bands: NDArray[np.float32]
    """(rows, edges, horizon): the lower and the upper edge for each level of `Shard.add_bands`."""
    next_day: NDArray[np.float32]
    """(rows, 2, 24): the median and the quantile 0.9 of the next 24 hours, whatever the horizon."""
    peak_quantiles: NDArray[np.float32]
    """Quantiles of the maximum of those hours, at PEAK_PROBABILITIES; interpolate linearly."""
    down: NDArray[np.bool_]
    """The series' traffic has been near zero for several hours."""
    regime: NDArray[np.int32]
    """The stable id of the regime with the highest membership; -1 before there are regimes."""
    source: NDArray[np.uint8]
    revision: NDArray[np.int32]
    anomaly: NDArray[np.float32]
    """At least ANOMALY_THRESHOLD in size while a drop or a rise is open; negative for a drop."""
    expected: NDArray[np.float32]
    """The estimate of `actual` without the fault while such an alarm is open; otherwise NaN."""
    last_week: NDArray[np.float32]
    """The value 168 hours before `origin`, or NaN."""
    busy_parts: NDArray[np.float32]
    """(rows, 3): the usual shape, the recent level and the calendar in the busy hour's forecast.
    The rest of it is the regimes' correction. NaN for a constant series, one in its first day,
    and one whose next day is scaled by planned work."""

    def __len__(self) -> int:
        return len(self.origin)

    def select_rows(self, selector: slice | NDArray[Any]) -> Forecasts:
        """Return the rows that `selector` selects: a slice, a mask or indices."""
        columns = (getattr(self, field.name)[selector] for field in fields(self)[1:])
        return Forecasts(self.names, *columns)


def concat_forecasts(chunks: Sequence[Forecasts], names: Sequence[str]) -> Forecasts:
    """Concatenate `chunks`. The `names` keep their codes, and other names are appended."""
    if all(chunk.names is names for chunk in chunks):
        return chunks[0] if len(chunks) == 1 else Forecasts(names, *_concat_columns(chunks, 1))
    codes = {name: code for code, name in enumerate(names)}

    def remap_series_codes(chunk: Forecasts) -> NDArray[np.int32]:
        if chunk.names is names:
            return chunk.series
        remapped_codes = [
            codes.setdefault(chunk.names[code], len(codes)) for code in chunk.series.tolist()
        ]
        return np.array(remapped_codes, np.int32)

    series = np.concatenate([remap_series_codes(chunk) for chunk in chunks])
    return Forecasts(
        names if len(codes) == len(names) else list(codes), series, *_concat_columns(chunks, 2)
    )


def _concat_columns(chunks: Sequence[Forecasts], first_field: int) -> list[NDArray[Any]]:
    return [
        np.concatenate([getattr(chunk, field.name) for chunk in chunks])
        for field in fields(Forecasts)[first_field:]
    ]


@dataclass(frozen=True)
class Rejection:
    """A rejected record, or a warning about a series."""

    series_id: str
    time: int
    value: float
    reason: Reason
    original: bytes
    count: int = 1
    """The number of records or hours rejected; 0 if it is only a warning."""


@dataclass(frozen=True)
class Alarm:
    """An alarm's state at its opening, at its closing, or at the time of a query."""

    series_id: str
    kind: str
    """One of ALARM_KINDS."""
    start: int
    raised: int
    """The hour whose record raised it. With `series_id` and `kind`, it identifies the alarm."""
    end: int | None
    """The first hour that is no longer part of it."""
    expected: float
    """Traffic, summed over its hours so far; the mean for a `quality` or `error` measure."""
    actual: float
    """Likewise. For a `rescaled` alarm, `actual` over `expected` is the factor."""
    incident: str
    closed_by: str | None


@dataclass(frozen=True)
class Incident:
    """One fault's state at its opening, at a change, at its closing, or at the time of a query."""

    incident: str
    """The unique id, such as `drop-site=A17-2025-04-29T09Z`."""
    scope: str
    """A cell's id, a group such as `site=A17`, or `all`. It never changes."""
    kind: str
    """One of ALARM_KINDS."""
    severity: str
    """One of SEVERITIES. It never decreases."""
    start: int
    raised: int
    """The start of the record that raised it."""
    end: int | None
    """The first time that is no longer part of it."""
    series_count: int
    """The number of affected series, over all measures."""
    expected: float
    """Traffic of `measure`, summed over its series and hours so far. It is 0 for a
    `quality` or `error` measure, which is not traffic."""
    actual: float
    parent: str | None
    """The wider incident that took this one over, and whose traffic includes this one's."""
    groups: tuple[str, ...] = ()
    """The groups that contain the whole scope, at most one for each level. Never `all`."""
    cell_count: int = 1
    neighbour_count: int = 0
    """The number of neighbouring cells whose traffic rose because they took this scope's."""
    measure: str = ""
    """The measure of `expected` and `actual`; empty in a feed with one unnamed measure."""


class EvidenceStatus(IntEnum):
    """How a row of `Evidence` is used."""

    SCORED = 0
    EXCLUDED = 1
    """The series has reported, but is too young to score, is in planned work, or has a feed that
    is or may be stuck or changing its unit."""
    IGNORED = 2
    """The row is not its series' newest hour."""


# One closed hour. The three cube roots are rounded to 11 bits of mantissa, so that they compress.
EVIDENCE_ROW = np.dtype(
    [
        ("series", "i4"),  # an index into `Evidence.names`
        ("hour", "i4"),  # an hour number
        ("watermark", "i4"),  # the shard's, before this hour was counted
        ("traffic", "f4"),
        ("expected", "f4"),  # cube root of the traffic that is expected without a fault
        ("forecast", "f4"),  # cube root; more accurate, but it follows a fault within hours
        ("scale", "f4"),  # of the residual, in cube roots
        ("phase", "i2"),  # seconds past the UTC hour at which this hour starts
        ("status", "u1"),  # an EvidenceStatus
        ("is_muted", "?"),  # the shard's alarm events were suppressed
    ],
    align=True,
)


class AlarmPosition(NamedTuple):
    """Where an alarm event lies in a shard's sequence of closed hours."""

    row_index: int
    """The evidence row that caused the event or, if none did, the next row."""
    hour: int
    """The hour number of the row that caused the event or, if none did, the shard's watermark."""


@dataclass(frozen=True)
class Evidence:
    """A shard's input to incidents: consecutive closed hours, and the alarm events among them."""

    names: Sequence[str]
    """Only ever appended to. Passing the same object again saves looking the names up."""
    rows: NDArray[np.void]
    """EVIDENCE_ROW rows, in closing order."""
    alarms: Sequence[Alarm] = ()
    alarm_positions: Sequence[AlarmPosition] = ()
    """One for each of `alarms`."""
    last_record_time: int = -NEVER
    """The time of the last record that the shard has read."""
    resets_alarms: bool = False
    """Whether the shard's open alarms are listed anew, from `alarms` on."""
    shard: str = ""
    """Distinguishes the shards of one file or partition, as a suffix of its name."""


class LateHour(NamedTuple):
    """A late or corrected value for an hour before its series' newest. It gives no forecast."""

    series_id: str
    time: int
    value: float


@dataclass(frozen=True)
class ProcessResult:
    """The output of a shard for one batch of records."""

    forecasts: Forecasts
    rejections: list[Rejection]
    alarms: Sequence[Alarm] = ()
    """Openings and closings, in order."""
    late_hours: Sequence[LateHour] = ()
    evidence: Sequence[Evidence] = ()
    """For `IncidentMonitor.add_evidence`, in order. It covers the hours before `emit_since` too."""
    incidents: Sequence[Incident] = ()
    """The incidents that opened, changed or closed. An engine sets this; a shard does not."""
