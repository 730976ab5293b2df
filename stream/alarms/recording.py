"""The kernel helpers that write an evidence row for each hour, and the alarm events."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.evidence import compute_residual_scale
from busyhour.stream.alarms.reference import adjust_baseline, compute_fast_expectation
from busyhour.stream.records import EvidenceStatus
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_SPLIT_FACTOR = 2.0**41 + 1  # leaves 53 - 41 significant bits


@jit_helper
def _quantise_root(root: float) -> float:
    """Round `root` to 12 significant bits, by Veltkamp's splitting."""
    product = np.float64(root) * _SPLIT_FACTOR
    return float(product - (product - root))


@jit_helper
def write_row_header(evidence_row: StructuredRow, row: StructuredRow, is_muted: bool) -> None:
    """Initialize `evidence_row` from the closed hour `row` and `is_muted`, as an ignored row."""
    evidence_row.series, evidence_row.hour, evidence_row.phase = row.slot, row.hour, row.phase
    evidence_row.watermark, evidence_row.traffic = row.watermark, row.value
    evidence_row.expected = evidence_row.forecast = evidence_row.scale = 0
    evidence_row.status, evidence_row.is_muted = EvidenceStatus.IGNORED.value, is_muted


@jit_helper
def write_expectations(
    evidence_row: StructuredRow,
    state: StructuredRow,
    features: StructuredRow,
    normal: float,
    is_skipped: bool,
) -> None:
    """Complete an evidence row. It has no peer effect, which would hide a wide fault.

    Args:
        evidence_row: The output.
        state: The detector state, before the hour is scored.
        features: The hour's FEATURE_ROW.
        normal: The cube root that is expected without a fault.
        is_skipped: Whether the detector leaves the hour unscored.
    """
    if is_skipped or features.age <= tuning.MIN_AGE_HOURS:
        evidence_row.status = EvidenceStatus.EXCLUDED.value
        return
    expectation = features.expectation
    forecast = compute_fast_expectation(expectation, adjust_baseline(state, expectation))
    evidence_row.status = EvidenceStatus.SCORED.value
    evidence_row.expected = _quantise_root(normal)
    evidence_row.forecast = _quantise_root(forecast)
    evidence_row.scale = _quantise_root(compute_residual_scale(state, expectation, forecast))


@jit_helper
def write_event(
    alarm_event: StructuredRow, states: StructuredArray, slot: int, close_reason: int, end: int
) -> int:
    """Copy an alarm to an event, and return 1, the number of events written.

    Args:
        alarm_event: The output, an ALARM_EVENT row.
        states: A table with an `alarm` field.
        slot: The series' row index in it.
        close_reason: Why the alarm closes, or OPEN.
        end: The hour number at which it ends.
    """
    source, alarm = states[slot].alarm, alarm_event.alarm
    alarm.kind, alarm.start, alarm.raised = source.kind, source.start, source.raised
    alarm.start_offset, alarm.raised_offset = source.start_offset, source.raised_offset
    alarm.expected, alarm.actual = source.expected, source.actual
    alarm.hour_count = source.hour_count
    alarm_event.slot, alarm_event.close_reason = slot, close_reason
    alarm_event.end, alarm_event.end_offset = end, 0
    return 1


@jit_helper
def set_event_end(alarm_event: StructuredRow, time: int) -> None:
    """Set the end of `alarm_event` to `time`, in seconds since `EPOCH`."""
    alarm_event.end, alarm_event.end_offset = divmod(time, SECONDS_PER_HOUR)
