"""Assembly of extracted records into `Traffic`: decoding, validation and sorting."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.consumers.schema.ids import MAX_ID_LENGTH
from busyhour.consumers.schema.units import require_measure_types
from busyhour.consumers.sources.formats.names import format_list
from busyhour.consumers.sources.layout.extraction import (
    KEY_SEPARATOR,
    MEASURE_SEPARATOR,
    UTC_SUFFIX,
    Extraction,
)
from busyhour.consumers.sources.layout.intervals import split_records
from busyhour.consumers.sources.layout.keys import decode_series_keys, decode_time_keys
from busyhour.consumers.sources.layout.last_hour import drop_incomplete_hour
from busyhour.consumers.sources.layout.parsing.times import ParsedTimes
from busyhour.consumers.sources.layout.repeats import find_second_occurrences, merge_repeats
from busyhour.consumers.sources.layout.rollups import correct_inferred_measures, describe_rollups
from busyhour.consumers.sources.layout.rows import Rows, gather_chunked, iter_chunk_slices
from busyhour.consumers.sources.layout.steps import copy_with_step, find_step, to_interval_minutes
from busyhour.consumers.sources.read_report import ReadReport, SkipReason, format_timestamp
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_MAX_INVALID_FRACTION = 0.1
"""Above this fraction of records with one rejection reason, the whole input is rejected."""
_ROWS_FOR_STEP = 1_000_000
_HINTS = {
    SkipReason.NOT_A_NUMBER: (
        t"check {Setting('value_column')} and {Setting('decimal')}, "
        t"and that any unit is a unit of traffic"
    ),
    SkipReason.BAD_VALUE: t"check {Setting('value_column')}, and leave missing values empty",
    SkipReason.NO_ID: (
        t"each row needs an id of up to {MAX_ID_LENGTH} characters; check {Setting('id_column')}"
    ),
    SkipReason.BAD_TIME: (
        t"check {Setting('time_column')} and {Setting('hour_column')}, "
        t"or set {Setting('time_format')}"
    ),
    SkipReason.SKIPPED_TIME: t"check {Setting('timezone')}",
}


def assemble_traffic(
    extraction: Extraction,
    report: ReadReport,
    files: FileSettings,
    model: ModelSettings,
    daily: bool,
) -> Traffic:
    """Return the extracted records as validated, deduplicated and sorted traffic.

    Args:
        extraction: The records. Its buffers are consumed.
        report: Receives the counts, notes and rejections.
        files: Reader settings.
        model: Model settings. The result has a copy with the inferred interval and measures.
        daily: Whether to accept one record a day.
    """
    measures = extraction.measures
    measures.validate_units()
    names, series_by_code = decode_series_keys(extraction.ids.get_keys(), measures.feed_measures)
    times = decode_time_keys(extraction.times.get_keys(), files, model)
    rows = extraction.pop_rows()
    total = len(rows.value) - int(np.isnan(rows.value).sum())
    if measures.is_history:  # the feed's interval applies, even if it is the default
        model = copy_with_step(model, model.interval_seconds)
    step = _infer_step(rows, names, series_by_code, times, model, daily)
    if "interval_minutes" not in model.model_fields_set and step < SECONDS_PER_HOUR:
        model = copy_with_step(model, step)
        # Decode again: a label at the end of its interval is shifted back by the step.
        times = decode_time_keys(extraction.times.get_keys(), files, model)
    model = measures.resolve_settings(model)
    report.interval_minutes = to_interval_minutes(step)
    _drop_invalid_keys(rows, extraction, times, series_by_code, report)
    _check_invalid_fraction(report, total)

    rows.series = gather_chunked(series_by_code, rows.series)
    timestamps, shifts = _renumber_slots_by_time(rows, times, files.repeats)

    def format_record(row: int) -> str:
        return f"{names[rows.series[row]]} at {format_timestamp(timestamps[rows.slot[row]])}"

    if empty_count := int(np.isnan(rows.value).sum()):
        report.add_skipped(
            SkipReason.NO_VALUE, empty_count, format_record(int(np.isnan(rows.value).argmax()))
        )
    if not (rows.value >= 0).all():
        rows.select_rows(rows.value >= 0)
    if not len(rows.value):
        raise InputError("\n".join(["the input has no usable records", *report.format_problems()]))
    rows.sort_rows()
    merge_repeats(rows, files.repeats, report, format_record)
    report.notes += measures.build_notes(names)
    traffic = _build_traffic(rows, names, timestamps, shifts, report, model)
    if step > SECONDS_PER_HOUR:
        return traffic
    measure_names = [model.split_id(name)[1] for name in traffic.names]
    if step < SECONDS_PER_HOUR and not measures.is_history:
        require_measure_types(model, [*dict.fromkeys(measure_names)], measures.value_names)
        report.notes.append(describe_rollups(model, measure_names))
    traffic = replace(traffic, model=correct_inferred_measures(traffic, measure_names))
    return _normalize_intervals(traffic, measure_names, step, times.label_offset)


def _normalize_intervals(
    traffic: Traffic, measure_names: list[str], step: int, label_offset: int
) -> Traffic:
    """Return `traffic`, with the shortest step `step`, as complete records of its model."""
    model = traffic.model
    resolved = {name: model.resolve_measure(name) for name in set(measure_names)}
    measures = [resolved[name] for name in measure_names]
    if step == SECONDS_PER_HOUR:
        traffic = drop_incomplete_hour(traffic, measures)
        is_plain = not any(m.counter or m.missing == "zero" for m in resolved.values())
        if model.interval_seconds < step and is_plain and label_offset in (0, step):
            return replace(traffic, hourly=True)
    return split_records(traffic, measures, label_offset == model.interval_seconds)


def _infer_step(
    rows: Rows,
    names: list[str],
    series_by_code: NDArray[np.int32],
    times: ParsedTimes,
    model: ModelSettings,
    daily: bool,
) -> int:
    """Return the sampling interval in seconds. A large input is sampled by whole series."""
    stride = 1 + len(rows.value) // _ROWS_FOR_STEP
    sampled = gather_chunked((series_by_code >= 0) & (series_by_code % stride == 0), rows.series)
    indices = np.flatnonzero(sampled & (rows.value >= 0))
    indices = indices[times.is_valid[rows.slot[indices]]]
    if not len(indices):
        return model.interval_seconds
    time = times.time[rows.slot[indices]]
    return find_step(names, series_by_code[rows.series[indices]], time, model, daily)


def _drop_invalid_keys(
    rows: Rows,
    extraction: Extraction,
    times: ParsedTimes,
    series_by_code: NDArray[np.int32],
    report: ReadReport,
) -> None:
    """Drop the rows with an invalid id or time, reporting only those that have a value."""
    keep = np.ones(len(rows.value), bool)
    for reason, invalid, codes, codebook in (
        (SkipReason.BAD_TIME, ~times.is_readable, rows.slot, extraction.times),
        (SkipReason.SKIPPED_TIME, ~times.is_valid, rows.slot, extraction.times),
        (SkipReason.NO_ID, series_by_code < 0, rows.series, extraction.ids),
    ):
        if invalid.any():
            mask = gather_chunked(invalid, codes) & keep
            keep &= ~mask
            if (mask := mask & (rows.value >= 0)).any():
                key = codebook.get_keys()[codes[mask.argmax()]]
                example = (
                    key.removesuffix(UTC_SUFFIX)
                    .replace(KEY_SEPARATOR, " ")
                    .partition(MEASURE_SEPARATOR)[0][:60]
                )
                report.add_skipped(reason, int(mask.sum()), repr(example))
    del codes  # release the reference, so that `select_rows` frees the old column
    if not keep.all():
        rows.select_rows(keep)


def _check_invalid_fraction(report: ReadReport, total: int) -> None:
    for reason, hint in _HINTS.items():
        count = report.skipped_counts[reason]
        if count > max(_MAX_INVALID_FRACTION * total, 5) or 0 < count == total:
            raise InputError(
                t"{count:,} of {total:,} records have {reason.value}, such as "
                t"{report.examples[reason]}: {hint}"
            )


def _renumber_slots_by_time(
    rows: Rows, times: ParsedTimes, repeats: str | None
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Renumber the slots in time order, and return each slot's time and repeat shift.

    The shift is nonzero only if the rows do not determine the occurrence of an ambiguous local
    time.
    """
    first, shift = times.time, times.shift
    timestamps, slots = np.unique(np.concatenate([first, first + shift]), return_inverse=True)
    first_slot, second_slot = slots.astype(np.uint32).reshape(2, -1)
    repeated = np.flatnonzero(gather_chunked(shift > 0, rows.slot))
    codes, rows.slot = rows.slot, gather_chunked(first_slot, rows.slot)
    second_rows = find_second_occurrences(rows, repeated, repeats)
    rows.slot[second_rows] = second_slot[codes[second_rows]]
    shifts = np.zeros(len(timestamps), np.int32)
    if not len(second_rows):
        np.maximum.at(shifts, first_slot, shift)
    return timestamps, shifts


def _build_traffic(
    rows: Rows,
    names: list[str],
    timestamps: NDArray[np.int64],
    shifts: NDArray[np.int32],
    report: ReadReport,
    model: ModelSettings,
) -> Traffic:
    series, time = rows.series, gather_chunked(timestamps, rows.slot)
    starts, ends = np.full(len(names), time[-1] + 1), np.full(len(names), time[0])
    for chunk in iter_chunk_slices(len(time)):
        np.minimum.at(starts, series[chunk], time[chunk])
        np.maximum.at(ends, series[chunk], time[chunk])

    # If the input starts in the repeated DST hour, only stored state determines the occurrence.
    repeat_shift = None
    if shift := shifts[rows.slot[0]]:
        repeat_shift = gather_chunked(shifts, rows.slot) * (time < time[0] + shift)
    del rows.slot

    if not (used := starts <= ends).all():
        report.empty_series = format_list(
            [names[index] for index in np.flatnonzero(~used).tolist()]
        )
        series = gather_chunked(np.cumsum(used, dtype=np.int32) - 1, series)
        names = [name for name, is_used in zip(names, used.tolist(), strict=True) if is_used]
    report.record_count, report.series_count = len(time), len(names)
    report.first_time, report.last_time = int(time[0]), int(time[-1])
    lengths = np.rint((ends - starts)[used] / (60 * report.interval_minutes)) + 1
    report.missing_count = max(0, int(lengths.sum()) - len(time))
    return Traffic(names, series, time, rows.value, repeat_shift, report, model)
