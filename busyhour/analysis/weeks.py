"""Each series' typical week: the median of every local hour of the week, over the series' mean."""

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.analysis.feature_matrix import FeatureMatrix
from busyhour.analysis.history import (
    History,
    check_for_counters,
    get_distinct_times,
    iter_histories,
    roll_up_hourly,
)
from busyhour.consumers.sources.traffic import Traffic, to_local_times
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR
from busyhour.stream.time.special_days import build_special_days, get_weekend

DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
CHUNK_RECORDS = 8_000_000


def format_hour_of_week(hour: int) -> str:
    """Format `hour`, counted from Monday 00:00, as in "Tue 09:00"."""
    return f"{DAY_NAMES[hour // HOURS_PER_DAY]} {hour % HOURS_PER_DAY:02}:00"


def compute_typical_weeks(traffic: Traffic, model: ModelSettings) -> FeatureMatrix:
    """Return the typical week of each series of `traffic`, in the calendar of `model`."""
    check_for_counters(traffic)
    traffic = roll_up_hourly(traffic, model)
    times = get_distinct_times(traffic)
    first = int(times[0]) // SECONDS_PER_HOUR
    week_hours = np.zeros(times[-1] // SECONDS_PER_HOUR - first + 1, np.int64)
    week_hours[times // SECONDS_PER_HOUR - first] = _compute_week_hours(times, model)

    weeks, row_offset = np.empty((len(traffic.names), HOURS_PER_WEEK)), 0
    for history in iter_histories(traffic, CHUNK_RECORDS):
        _compute_medians(history, first, week_hours, weeks[row_offset:])
        row_offset += len(history.starts) - 1

    observed = ~np.isnan(weeks)
    (hours,) = np.nonzero(observed.sum(axis=0) >= observed.sum(axis=0).max() / 10)
    if len(hours) < HOURS_PER_DAY:
        raise InputError(
            f"the file covers only {len(hours)} hours of the week; at least {HOURS_PER_DAY} "
            "are required"
        )
    too_sparse = 2 * observed[:, hours].sum(axis=1) < len(hours)
    _fill_gaps(weeks, get_weekend(model.holidays))
    all_zero = ~(weeks[:, hours] > 0).any(axis=1)
    reasons = pl.Series([None, "no traffic in a typical week", "under half of the week's hours"])
    profiles = weeks[np.ix_(~too_sparse & ~all_zero, hours)]
    profiles /= profiles.mean(axis=1, keepdims=True)
    return FeatureMatrix(
        pl.DataFrame({"series_id": traffic.names}),
        reasons.gather(np.where(too_sparse, 2, all_zero)),
        [format_hour_of_week(hour) for hour in hours.tolist()],
        np.sqrt(profiles, out=profiles),  # the square root limits the influence of a single spike
        "root",
        hours.tolist(),
        get_weekend(model.holidays),
        [_describe_calendar(model)],
    )


def _describe_calendar(model: ModelSettings) -> str:
    special = [f"the public holidays of {model.holidays}"] * bool(model.holidays)
    special += ["your events"] * bool(model.events)
    exclusion_text = (
        f"leave out {' and '.join(special)}" if special else "treat holidays as any day"
    )
    return f"Typical weeks are in {model.timezone} time, and {exclusion_text}."


def _compute_week_hours(times: Int64Array, model: ModelSettings) -> Int64Array:
    """Return each time's local hour of the week, offset by one week on special days."""
    local = to_local_times(times, model.timezone)
    years = range(local[0].year - 1, local[-1].year + 2)
    days = build_special_days(model.holidays, model.events, years)
    special = local.dt.date().is_in(
        [day for day in days if days[day].one_off or days[day].day_type_weight]
    )
    weekday, hour = (part.cast(pl.Int64) for part in (local.dt.weekday(), local.dt.hour()))
    return np.array((weekday - 1) * HOURS_PER_DAY + hour + HOURS_PER_WEEK * special.cast(pl.Int64))


@kernel
def _compute_medians(
    history: History, first_hour: int, week_hours: Int64Array, weeks: Float64Array
) -> None:
    """Fill `weeks` with hourly medians. Special days are used only for hours with no other data."""
    max_samples = len(week_hours) // HOURS_PER_WEEK + 3
    sorted_values = np.empty((2 * HOURS_PER_WEEK, max_samples), np.float32)
    counts = np.empty(2 * HOURS_PER_WEEK, np.int64)
    for series in range(len(history.starts) - 1):
        for bucket in range(2 * HOURS_PER_WEEK):
            counts[bucket] = 0
        for record in range(history.starts[series], history.starts[series + 1]):
            bucket = week_hours[history.hour[record] - first_hour]
            if counts[bucket] < max_samples:
                _insert_sorted(sorted_values, bucket, counts[bucket], history.value[record])
                counts[bucket] += 1
        for hour in range(HOURS_PER_WEEK):
            bucket = hour if counts[hour] else hour + HOURS_PER_WEEK
            middle = (
                sorted_values[bucket, (counts[bucket] - 1) // 2]
                + sorted_values[bucket, counts[bucket] // 2]
            )
            weeks[series, hour] = middle / 2 if counts[bucket] else np.nan


@jit_helper
def _insert_sorted(sorted_values: Float32Array, row: int, index: int, value: float) -> None:
    while index and sorted_values[row, index - 1] > value:
        sorted_values[row, index] = sorted_values[row, index - 1]
        index -= 1
    sorted_values[row, index] = value


def _fill_gaps(weeks: Float64Array, weekend: list[int]) -> None:
    """Fill each NaN with that hour's mean on days of the same type, or else on all days.

    Any remaining NaN gets the mean of its day.
    """
    is_weekend = np.isin(np.arange(len(DAY_NAMES)), weekend)
    (rows,) = np.nonzero(np.isnan(weeks).any(axis=1))
    for start in range(0, len(rows), 10_000):
        chunk = rows[start : start + 10_000]
        days = weeks[chunk].reshape(-1, len(DAY_NAMES), HOURS_PER_DAY)
        for day_mask, axis in (
            (~is_weekend, 1),
            (is_weekend, 1),
            (slice(None), 1),
            (slice(None), 2),
        ):
            similar_days = days[:, day_mask]
            gaps = np.isnan(similar_days)
            with np.errstate(invalid="ignore"):
                means = np.nansum(similar_days, axis, keepdims=True)
                means /= (~gaps).sum(axis, keepdims=True)
            days[:, day_mask] = np.where(gaps, means, similar_days)
        weeks[chunk] = days.reshape(-1, HOURS_PER_WEEK)
