"""Inference of the sampling interval (the step) from the records' times."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.sources.layout.columns.series import EVENT_LOG_HINT
from busyhour.consumers.sources.read_report import format_interval
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_DAY, SECONDS_PER_HOUR

_STANDARD_STEPS = np.array(
    [1, 2, 5, 10, 15, 20, 30]
    + [60 * minutes for minutes in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [SECONDS_PER_HOUR * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
)
_TIME_BITS = 34
_JITTER = 0.25
"""The tolerated deviation of a gap from the step, as a fraction of the step."""
_MIN_GAP_COUNT = 12
"""With fewer gaps than this, a longer step is indistinguishable from missing records."""
_MIN_HOURLY_GAP_COUNT = 3
"""The same among records of at most 15 minutes, which are rarely missing in such a pattern."""


def find_step(
    names: list[str],
    series: NDArray[np.int32],
    time: NDArray[np.int64],
    model: ModelSettings,
    daily: bool,
) -> int:
    """Return the sampling interval in seconds: if there are several, the shortest.

    Args:
        names: The series ids.
        series: Each record's index into `names`, shape (record_count,).
        time: Each record's Unix seconds, shape (record_count,).
        model: If its interval is set explicitly, the step must be a multiple of it.
        daily: Whether to accept one record a day.
    """
    keys = np.sort(series.astype(np.int64) << _TIME_BITS | (time - time.min()))
    is_same_series = (np.diff(keys >> _TIME_BITS) == 0) & (np.diff(keys) > 0)
    gap_series, gaps = (keys[1:] >> _TIME_BITS)[is_same_series], np.diff(keys)[is_same_series]
    configured, is_set = model.interval_seconds, "interval_minutes" in model.model_fields_set
    if not len(gaps):
        if (
            len(np.unique(time % SECONDS_PER_HOUR)) > _MIN_GAP_COUNT
            and np.ptp(time) > 2 * SECONDS_PER_HOUR
        ):
            raise InputError(
                t"each row is a separate series: check {Setting('id_column')}. {EVENT_LOG_HINT}"
            )
        return configured
    step = _estimate_typical_gap(gaps)
    match_fraction = _is_near_step(gaps, step).mean()
    if step == SECONDS_PER_DAY and len(gaps) > 1 and match_fraction > 0.5:
        if daily:
            return step
        raise InputError(
            t"the input has one timestamp a day, but hourly traffic is required: if the time of "
            t"day is in another column, specify that column with {Setting('hour_column')}. `plan` "
            t"accepts daily records"
        )
    if len(gaps) >= _MIN_GAP_COUNT and not is_set and not _has_regular_gaps(gaps, step):
        raise InputError(
            t"the timestamps have no regular step: if they are polls, set the nominal step with "
            t"{Setting('interval_minutes')}. {EVENT_LOG_HINT}"
        )
    is_hourly = step == SECONDS_PER_HOUR and len(gaps) > 1 and match_fraction > 0.5
    if step > configured * (1 + _JITTER):
        if not is_hourly and (
            len(gaps) < _MIN_GAP_COUNT
            or match_fraction < 0.7
            or _is_near_step(gaps, configured).mean() > 0.05
        ):
            return configured  # records are missing
        if step > SECONDS_PER_HOUR:
            needed = "a day" if daily and step > SECONDS_PER_DAY else "an hour"
            raise InputError(
                f"the input has a record {format_interval(step)}, but at least one {needed} is "
                "required"
            )
    elif step >= configured * (1 - _JITTER / 2) or (is_set and match_fraction < 0.5):
        step = configured
    if (gaps % step).any() and step in _STANDARD_STEPS:
        step = math.gcd(step, *np.unique(find_steady_steps(gap_series, gaps, step)).tolist())
    if step > configured and _is_near_step(gaps, configured).any():
        step = configured
    if is_set and step % configured:
        seconds = math.gcd(step, configured) if step in _STANDARD_STEPS else step
        interval = f"{seconds}s" if seconds % 60 else seconds // 60
        raise InputError(
            t"the input has a record {format_interval(step)}, not {format_interval(configured)}: "
            t"set {Setting('interval_minutes', interval)}, and {Setting('measure_type')} to "
            t"choose the hourly aggregation"
        )
    if not is_set and (gaps % SECONDS_PER_HOUR).any():
        _reject_mixed_steps(names, gap_series, gaps, step)
    return step


def find_steady_steps(
    series: NDArray[np.integer], gaps: NDArray[np.int64], step: int
) -> NDArray[np.int64]:
    """Return the standard step of the run of equal gaps that each gap is in; 0 if there is none.

    Args:
        series: The series of each gap, sorted.
        gaps: The seconds between consecutive records.
        step: The input's typical step, which bounds the tolerated jitter.
    """
    steps = _STANDARD_STEPS[_find_nearest_standard_step(gaps)]
    tolerance = np.clip(step / 2, 0.05 * steps, _JITTER * steps / 2)
    steps[(np.abs(gaps - steps) > tolerance) | (steps > SECONDS_PER_HOUR)] = 0
    runs = np.cumsum((np.diff(steps, prepend=0) != 0) | (np.diff(series, prepend=0) != 0))
    is_hourly = (steps == SECONDS_PER_HOUR) & (4 * step <= SECONDS_PER_HOUR)
    min_lengths = np.where(is_hourly, _MIN_HOURLY_GAP_COUNT, _MIN_GAP_COUNT)
    return np.asarray(steps * (np.bincount(runs)[runs] >= min_lengths))


def to_interval_minutes(seconds: int) -> float:
    """Convert `seconds` to minutes, as an int if the division is exact."""
    return seconds / 60 if seconds % 60 else seconds // 60


def copy_with_step(model: ModelSettings, seconds: int) -> ModelSettings:
    """Return a copy of `model` whose interval is `seconds`."""
    return model.model_copy(update={"interval_minutes": to_interval_minutes(seconds)})


def _is_near_step(gaps: NDArray[np.int64], step: float) -> NDArray[np.bool_]:
    return np.asarray(np.abs(gaps - step) <= _JITTER * step)


def _find_nearest_standard_step(gaps: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.searchsorted(np.sqrt(_STANDARD_STEPS[1:] * _STANDARD_STEPS[:-1]), gaps)


def _estimate_typical_gap(gaps: NDArray[np.int64]) -> int:
    """Return the most common of `gaps`, in seconds, with jitter averaged out."""
    classes = _find_nearest_standard_step(gaps)
    median_gap = np.quantile(gaps[classes == np.bincount(classes).argmax()], 0.5, method="lower")
    inliers = gaps[np.abs(gaps - median_gap) < median_gap / 2]
    step = float(inliers.mean())
    standard_step = int(_STANDARD_STEPS[_find_nearest_standard_step(np.array([round(step)]))[0]])
    tolerance = max(0.01 * standard_step, 2 * inliers.std() / np.sqrt(len(inliers)))
    return standard_step if abs(step - standard_step) <= tolerance else round(step)


def _has_regular_gaps(gaps: NDArray[np.int64], step: int) -> bool:
    """Return whether `gaps` are multiples of `step`, as in polled data and unlike an event log."""
    if not (gaps % 300).any():
        return True
    deviation = np.abs(gaps - np.maximum(1, np.rint(gaps / step)) * step)
    # Times with minute resolution are always aligned to a step of 60 seconds or less.
    is_step_aligned = step > 60 and (deviation <= _JITTER * step).mean() > 0.7
    return bool(is_step_aligned or _is_near_step(gaps, step).mean() > 0.55)


def _reject_mixed_steps(
    names: list[str], gap_series: NDArray[np.int64], gaps: NDArray[np.int64], step: int
) -> None:
    """Raise InputError if a series has a step that cannot be split into parts of `step`."""
    gap, steady_steps = pl.col("gap"), find_steady_steps(gap_series, gaps, step)
    is_steady = (steady_steps > 0) & (steady_steps % step == 0)
    mismatched = (
        pl.DataFrame({"series": gap_series, "gap": gaps, "is_steady": is_steady})
        .filter(~pl.col("is_steady").any().over("series"))
        .group_by("series", maintain_order=True)
        .agg(n=pl.len(), low=gap.quantile(0.1), step=gap.median(), high=gap.quantile(0.8))
        .filter(
            pl.col("n") >= _MIN_GAP_COUNT,
            pl.col("high") < (1 + _JITTER) * pl.col("low"),
            (pl.col("step") / step).log().abs() > 0.35,
        )
    )
    if len(mismatched):
        raise InputError(
            f"most series have a record {format_interval(step)}, "
            f"and {names[mismatched['series'][0]]!r} has one "
            f"{format_interval(mismatched['step'][0])}: "
            "read series with different steps in separate runs"
        )
