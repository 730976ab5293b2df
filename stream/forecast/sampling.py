"""Selects the forecasts to compute: those to emit, and a random sample for training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.forecast import tuning
from busyhour.stream.ingest.closed_hours import Change
from busyhour.stream.time.hours import HOURS_PER_DAY


class ForecastRequests(NamedTuple):
    """Which forecasts to compute for each closed hour. A mask has one bit per day ahead."""

    emitted: NDArray[np.bool_]
    sampled: NDArray[np.uint8]
    day_masks: NDArray[np.uint8]
    """The days that are emitted or sampled."""


@jit_helper
def _draw_uniform(counter: int) -> float:
    """Return a deterministic value in [0, 1) for `counter`, by the SplitMix64 finaliser."""
    mixed = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((mixed >> np.uint64(11)) / 2.0**53)


@jit_helper
def _compute_sampling_interval(
    row: StructuredRow, calendar: StructuredArray, age_days: int
) -> float:
    """Return the mean number of origins per sample.

    Adjacent origins are redundant, so a mature shard skips some on ordinary days.
    """
    rows_per_day = HOURS_PER_DAY * row.active
    stride = min(
        1 + age_days / tuning.STRIDE_INCREMENT_DAYS,
        tuning.MAX_SAMPLING_STRIDE,
        rows_per_day / tuning.MIN_SAMPLES_PER_DAY,
    )
    stride *= calendar[row.hour + HOURS_PER_DAY // 2].name == 0
    return float(max(rows_per_day / tuning.MAX_SAMPLES_PER_DAY, stride, 1.0))


@jit_kernel_no_alloc
def select_samples(
    rows: StructuredArray,
    calendar: StructuredArray,
    logs: StructuredArray,
    days_ahead: int,
    requests: ForecastRequests,
) -> None:
    """Draw the training sample, and complete `requests`.

    Args:
        rows: The batch's `CLOSED_HOUR` rows.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        logs: The stage's one-row `LOG` table.
        days_ahead: The number of days in the horizon.
        requests: Has `emitted` set on input. Receives `sampled` and `day_masks`.
    """
    for row_index in range(len(rows)):
        row, sampled = rows[row_index], 0
        logs[0].draws += row.counts
        draw = _draw_uniform(logs[0].draws) * _compute_sampling_interval(
            row, calendar, logs[0].days
        )
        # A draw under 1 samples the first day and, on average, one of the later days.
        for day_ahead in range(days_ahead if row.counts and draw < 1 else 0):
            sampled |= (
                day_ahead == 0 or (draw * (days_ahead - 1) + day_ahead) % (days_ahead - 1) < 1
            ) << day_ahead
        requests.emitted[row_index] &= row.change != Change.LATE.value
        requests.sampled[row_index] = sampled
        requests.day_masks[row_index] = (
            (1 << days_ahead) - 1 if requests.emitted[row_index] else sampled
        )
