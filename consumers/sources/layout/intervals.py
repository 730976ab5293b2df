"""Gives each record its own interval: longer records are split, and omitted zeros are restored."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.consumers.sources.layout.rows import gather_chunked
from busyhour.consumers.sources.layout.steps import find_steady_steps
from busyhour.consumers.sources.read_report import format_interval
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.measures import Measure

_MAX_ADDED_RECORDS = 50_000_000
_MIN_MISSING_FRACTION = 0.01
"""In a large input, a series with fewer missing steps is left to the shard's own detection."""
_LARGE_INPUT = 1_000_000


def split_records(traffic: Traffic, measures: list[Measure], are_ends: bool) -> Traffic:
    """Return `traffic` with one record for each step of its model that a record covers.

    Args:
        traffic: The records. Its report receives the notes.
        measures: The resolved measure of each series.
        are_ends: Whether the input labels each interval with its end.
    """
    step, report = traffic.model.interval_seconds, traffic.report
    omits_zeros = np.array([measure.missing == "zero" for measure in measures])
    is_counter = np.array([bool(measure.counter) for measure in measures])
    is_selected = (omits_zeros | _find_sparse_series(traffic)) & ~is_counter
    rows = np.flatnonzero(gather_chunked(is_selected, traffic.series))
    if not len(rows):
        return traffic
    rows = rows[np.argsort(traffic.series[rows], kind="stable")]
    series, time = traffic.series[rows], traffic.time[rows]
    direction = -1 if are_ends else 1
    counts = _count_steps(series[::direction], direction * time[::direction], step)[::direction]
    is_padded = omits_zeros[series]
    is_last = np.append(series[1:] != series[:-1], True)
    ends = np.where(is_last, traffic.time[-1] + step, np.roll(time, -1))
    counts = np.where(is_padded, np.rint((ends - time) / step).clip(1), counts).astype(np.int64)
    if not (added_count := int((counts - 1).sum())):
        return traffic
    if added_count > _MAX_ADDED_RECORDS:
        raise InputError(
            t"resampling to one record {format_interval(step)} would add {added_count:,} records, "
            t"above the limit of {_MAX_ADDED_RECORDS:,}: read series with different steps in "
            t"separate runs, and check {Setting('missing')}"
        )
    if len(long_counts := counts[(counts > 1) & ~is_padded]):
        report.notes.append(
            f"{len(long_counts):,} records have a longer interval, up to "
            f"{format_interval(step * long_counts.max())}: each counts for its own interval"
        )
        report.missing_count = max(0, report.missing_count - int((long_counts - 1).sum()))
    if is_padded.any():
        report.notes.append(t"A step with no record counts as zero ({Setting('missing')})")

    value = traffic.value
    is_summed = np.array([measure.rollup == "sum" for measure in measures])[series]
    value[rows] /= np.where(is_summed & ~is_padded, counts, 1)
    parents = np.arange(len(rows)).repeat(counts - 1)
    offsets = np.arange(added_count) - (np.cumsum(counts - 1) - counts)[parents]
    added_times = time[parents] + step * offsets * np.where(is_padded, 1, direction)[parents]
    all_series = np.append(traffic.series, series[parents])
    all_times = np.append(traffic.time, added_times)
    order = np.lexsort((all_series, all_times))
    shifts = traffic.repeat_shift
    return replace(
        traffic,
        series=all_series[order],
        time=all_times[order],
        value=np.append(value, value[rows[parents]] * ~is_padded[parents])[order],
        repeat_shift=None if shifts is None else np.append(shifts, shifts[rows[parents]])[order],
    )


def _find_sparse_series(traffic: Traffic) -> NDArray[np.bool_]:
    """Return a mask of the series that may have records longer than the model's step."""
    model, series_count = traffic.model, len(traffic.names)
    if model.interval_minutes == 60 or len(traffic) <= _LARGE_INPUT:
        return np.full(series_count, model.interval_minutes < 60)
    step_count = (traffic.time[-1] - traffic.time[0]) / model.interval_seconds
    record_counts = np.zeros(series_count, np.int64)
    np.add.at(record_counts, traffic.series, 1)
    return np.asarray(record_counts < (1 - _MIN_MISSING_FRACTION) * step_count)


def _count_steps(
    series: NDArray[np.int32], time: NDArray[np.int64], step: int
) -> NDArray[np.int64]:
    """Return how many of `step` each record covers. The records are sorted by series and time.

    A record outside any steady run, such as one before a gap, takes the step of the run before it.
    """
    is_last = np.append(series[1:] != series[:-1], True)
    gaps = np.where(is_last, 0, np.diff(time, append=0))
    steps = find_steady_steps(series, gaps, step)
    steps[steps % step > 0] = 0
    steps[np.abs(gaps - step) < step / 2] = step
    indices = np.arange(len(steps))
    previous = np.maximum.accumulate(np.where(steps > 0, indices, 0))
    following = np.minimum.accumulate(np.where(steps > 0, indices, len(steps) - 1)[::-1])[::-1]
    before, after = (steps[run] * (series[run] == series) for run in (previous, following))
    counts = np.where(before > 0, before, after) // step
    max_counts = np.where(is_last, counts, np.rint(gaps / step))
    return np.asarray(np.minimum(counts, max_counts).clip(1), np.int64)
