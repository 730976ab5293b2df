"""A subset of the engine's forecasts for plotting: one curve per series and day."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Int64Array
from busyhour.algorithms.kernels.jit import kernel
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

MAX_HOURS = 2 * HOURS_PER_WEEK
MAX_VALUES = 30_000_000


class DayCurves(NamedTuple):
    """Stored forecasts, starting at `first_hour` hours since 1970."""

    first_hour: int
    values: Float32Array
    """(series, hours, 3): forecast, lower and upper, or NaN."""


def allocate_day_curves(series_count: int, origin_hours: Int64Array) -> DayCurves:
    """Allocate curves for the last days of `origin_hours`.

    The number of days decreases with `series_count`, to stay within `MAX_VALUES`.
    """
    max_days = max(min(MAX_VALUES // (3 * series_count), MAX_HOURS) // HOURS_PER_DAY, 1)
    max_hours = max_days * HOURS_PER_DAY
    # Ignore hours with no origin in the preceding day: they may be invalid, far-future times.
    last = origin_hours[1:][np.diff(origin_hours) <= HOURS_PER_DAY].max(initial=origin_hours[0] + 1)
    first = max(origin_hours[0], last - max_hours) + 1
    return DayCurves(int(first), np.full((series_count, last + 1 - first, 3), np.nan, np.float32))


@kernel
def store_forecasts(
    curves: DayCurves,
    series: Int64Array,
    hours: Int64Array,
    forecast: Float32Array,
    lower: Float32Array,
    upper: Float32Array,
) -> None:
    """Store, for each day, the forecast of the first origin that covers it.

    Args:
        curves: Updated in place.
        series: Series index of each forecast.
        hours: Origin of each forecast, in hours since 1970.
        forecast: Medians, (forecasts, horizon).
        lower: Lower bounds of the band.
        upper: Upper bounds of the band.
    """
    length = min(forecast.shape[1], HOURS_PER_DAY)
    for row in range(len(series)):
        first = hours[row] + 1 - curves.first_hour
        stop = min((first // length + 1) * length, curves.values.shape[1])
        for index in range(max(first, 0), stop):
            stored = curves.values[series[row], index]
            if np.isnan(stored[0]):
                h = index - first
                stored[0], stored[1], stored[2] = forecast[row, h], lower[row, h], upper[row, h]
