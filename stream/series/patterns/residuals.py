"""Running statistics of a series: residual autocorrelation and magnitude, and daily shape."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import clip_symmetric, load, reduce_sum, store_lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.profiles import FRIDAY
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.state import SCALARS, clip_scalar, make_lane_array, update_ewma
from busyhour.stream.time.hours import HOURS_PER_DAY

CORRELATION_CLIP = 1.5  # residual scales: the clip bound of a residual in correlations
DEFAULT_TAIL = 1.6  # residual scales: the initial 0.9 quantile of residuals
MID_LAGS = make_lane_array(*[0] * 8, *[1 / 12] * 12)  # the residuals of 5 to 16 hours ago
COSINE = np.cos(np.arange(HOURS_PER_DAY) * 2 * np.pi / HOURS_PER_DAY)
SINE = np.sin(np.arange(HOURS_PER_DAY) * 2 * np.pi / HOURS_PER_DAY)


@jit_helper
def initialize_statistics(scalars: Float32Array) -> None:
    """Initialize the magnitude averages and the tail quantile in `scalars`."""
    for index in s.MAGNITUDE_NOW, s.MAGNITUDE_RECENT, s.MAGNITUDE_SLOW:
        scalars[index] = scalars[s.SCALE]
    scalars[s.UPPER_TAIL] = DEFAULT_TAIL


@jit_helper
def decay_residuals(state: StructuredRow) -> None:
    """Decay the residual trackers of `state` by one unobserved hour."""
    store_lanes(
        state.running,
        s.TRACKED,
        load(state.running, s.TRACKED) * (1 - load(tuning.TRACKER_RATE, 0)),
    )
    state.running[SCALARS, s.RESIDUAL] *= 0.5


@jit_helper
def track_residual(
    state: StructuredRow, residual: float, residual_scale: float, standardised: float
) -> None:
    """Update the residual trackers and autocorrelations.

    Args:
        state: The series' `STATE` row.
        residual: The residual, divided by the hour's noise factor.
        residual_scale: The residual scale, divided by the hour's noise factor.
        standardised: The residual in residual scales, clipped.
    """
    scalars = state.running[SCALARS]
    tracked = load(state.running, s.TRACKED)
    delta = clip_symmetric(residual - tracked, tuning.RESIDUAL_CLIP * residual_scale)
    store_lanes(state.running, s.TRACKED, tracked + delta * load(tuning.TRACKER_RATE, 0))

    rate = max(tuning.STATISTIC_RATE, 1 / (scalars[s.AGE] + HOURS_PER_DAY))
    current = clip_scalar(standardised, CORRELATION_CLIP)
    previous = clip_scalar(scalars[s.RESIDUAL] / residual_scale, CORRELATION_CLIP)
    past_day = clip_symmetric(
        load(state.window, s.DAY_BEFORE) * (1 / residual_scale), CORRELATION_CLIP
    )
    update_ewma(scalars, s.LAG_1, current * previous, rate)
    update_ewma(scalars, s.LAG_MID, current * reduce_sum(past_day * load(MID_LAGS, 0)), rate)
    update_ewma(scalars, s.LAG_24, current * past_day[0], rate)
    scalars[s.RESIDUAL] = residual


@jit_helper
def track_magnitude(scalars: Float32Array, residual: float, scale: float) -> None:
    """Update the magnitude averages and tail quantile, which are inputs of the band.

    Args:
        scalars: The `SCALARS` row of the series' running statistics.
        residual: The residual, divided by the hour's noise factor.
        scale: The series' residual scale before the noise factor.
    """
    standardised = clip_scalar(residual / scale, tuning.RESIDUAL_CLIP)
    magnitude = min(abs(residual), 8 * max(scale, tuning.MIN_RESIDUAL_SCALE * abs(residual)))
    update_ewma(scalars, s.MAGNITUDE_NOW, magnitude, 0.3)
    update_ewma(scalars, s.MAGNITUDE_RECENT, magnitude, 0.04)
    update_ewma(scalars, s.MAGNITUDE_SLOW, magnitude, max(0.002, 1 / (scalars[s.AGE] + 1)))
    scalars[s.UPPER_TAIL] += tuning.TAIL_STEP * ((standardised > scalars[s.UPPER_TAIL]) - 0.1)


@jit_helper
def track_shape(scalars: Float32Array, hour_of_week: int, cube_root: float) -> None:
    """Update the first daily harmonic and the weekend load, relative to the level.

    Args:
        scalars: The `SCALARS` row of the series' running statistics.
        hour_of_week: The local hour of the week, from 0 to 167.
        cube_root: The cube root of the hour's traffic.
    """
    rate = max(tuning.STATISTIC_RATE, 1 / (scalars[s.AGE] + HOURS_PER_DAY))
    relative_load = clip_scalar(cube_root / (scalars[s.LEVEL] + s.TINY) - 1, 1.0)
    update_ewma(scalars, s.DAY_COSINE, relative_load * COSINE[hour_of_week % HOURS_PER_DAY], rate)
    update_ewma(scalars, s.DAY_SINE, relative_load * SINE[hour_of_week % HOURS_PER_DAY], rate)
    update_ewma(
        scalars,
        s.WEEKEND,
        relative_load * (1.0 if hour_of_week // HOURS_PER_DAY > FRIDAY else -2 / 5),
        rate / 2,
    )


@jit_helper
def get_persistence(scalars: Float32Array) -> float:
    """Return the lag-1 autocorrelation in `scalars`, centred and scaled as a regression input."""
    return float(3 * (scalars[s.LAG_1] - 0.3))
