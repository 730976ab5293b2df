"""The quantiles and the mean of an hour's predictive distribution.

On the cube-root scale, the distribution is the median plus one side's width times a draw from the
histogram in `bands.py`. Each quantile is therefore the median plus a multiple of that width.
"""

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    load,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.model import ABOVE, BELOW, compute_band_edges, cube_lanes
from busyhour.stream.time.hours import HOURS_PER_DAY

MEDIAN, MEAN, FIRST_BAND = range(3)
"""Indices of the output curves. Each band has two: its lower and its upper edge."""


@jit_helper
def _estimate_mean(lower: Lanes, median: Lanes, upper: Lanes) -> Lanes:
    """Return the mean by Swanson's rule: weights 0.3, 0.4, 0.3 on the quantiles 0.1, 0.5, 0.9.

    The skew of a narrow band is mostly a transient bias, so such a band is treated as symmetric.
    """
    half_width = (upper - lower) * 0.5
    variance, centre = half_width * half_width, cube_lanes(median)
    symmetric, skewed = 6 * median * variance, cube_lanes(lower) + cube_lanes(upper) - 2 * centre
    skew_weight = variance / (variance + tuning.NARROW_BAND**2 * median * median + 1e-30)
    return centre + 0.3 * (symmetric + skew_weight * (skewed - symmetric))


@jit_helper
def _limit_skew(mean: Lanes, median: Lanes, week_mean: float) -> Lanes:
    """Limit the excess of `mean` over `median` by `week_mean`; cubing amplifies a wide band."""
    skew, median_total = mean - median, reduce_sum(median)
    max_skew = (
        max(HOURS_PER_DAY * week_mean - median_total, 0.0) + tuning.SKEW_ALLOWANCE * median_total
    )
    return median + skew * (max_skew / reduce_sum(skew)) if reduce_sum(skew) > max_skew else mean


@jit_inline_helper
def write_curves(
    curves: Float32Array,
    row: int,
    day_ahead: int,
    sample: StructuredRow,
    day_model: StructuredRow,
    bands: Float32Array,
    max_value: float,
    week_mean: float,
) -> None:
    """Write one forecast day's median, mean and band edges, in units of traffic.

    Args:
        curves: The output, of shape (curves, rows, hours).
        row: The output row index.
        day_ahead: The index of the forecast day; 0 is the next 24 hours.
        sample: The forecast's `SAMPLE` row.
        day_model: The `DAY_AHEAD` weights of the forecast day.
        bands: Each level's multipliers, of shape (levels, 2, 24).
        max_value: The measure's maximum.
        week_mean: The series' mean hourly traffic in the past week.
    """
    median, first_column = load(sample.median, 0), day_ahead * HOURS_PER_DAY
    store_lanes(curves, (MEDIAN, row, first_column), select_min(cube_lanes(median), max_value))
    for band in range(len(bands)):
        lower, upper = compute_band_edges(sample, bands[band], median)
        store_lanes(
            curves,
            (FIRST_BAND + 2 * band + BELOW, row, first_column),
            select_min(cube_lanes(lower), max_value),
        )
        store_lanes(
            curves,
            (FIRST_BAND + 2 * band + ABOVE, row, first_column),
            select_min(cube_lanes(upper), max_value),
        )
    lower, upper = compute_band_edges(sample, day_model.deciles, median)
    max_root = max_value ** (1 / 3) if max_value < 1e30 else max_value
    mean = _estimate_mean(
        select_min(lower, max_root), select_min(median, max_root), select_min(upper, max_root)
    )
    mean = _limit_skew(mean, select_min(cube_lanes(median), max_value), week_mean)
    store_lanes(curves, (MEAN, row, first_column), select_min(select_max(mean, 0), max_value))
