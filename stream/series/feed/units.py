"""Detection of a change of unit, such as from bytes to MB, in values that carry no unit.

The latest hours must differ from the same hours of earlier days by a factor that is a ratio of two
units, and must keep their daily shape. What remains in an outage is flat, or has another factor.

Throughout, `history` and `state` are a series' HISTORY_ROW and STATE rows, and `check` is the
hour's FEED_CHECK row.
"""

import math

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series.feed.status import FeedStatus
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.weekly_loads import RETAINED_WEEKS
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

# Cube roots of the ratios of units: powers of 1,000; then, from a million, those times or over 8.
# A factor of 8 or 125 alone is as likely to be a fault of the network.
UNIT_ROOTS = np.array([10.0, 100, 1000, 10_000, 50, 200, 500, 2000, 5000, 20_000])
MIN_ROOT_RATIO = 3.0  # of each hour of a run to its reference, up or down
# Bounds on the logarithm of the fitted root factor over the unit's.
MIN_TOLERANCE = 0.1
MAX_TOLERANCES = np.array([0.3, *[0.8] * (len(UNIT_ROOTS) - 1)])
# The noise of an hour against its reference, as a multiple of the scale and a share of the level.
NOISE_SCALES, MIN_NOISE, MAX_NOISE = 1.3, 0.025, 0.3
# Squared errors, in units of the noise.
MAX_MEAN_ERROR = 6.0
SHAPE_EVIDENCE = 5.0  # by which the daily shape must fit better than a constant
MIN_RUN_HOURS = 4
SHAPELESS_RUN_HOURS = 12  # confirm a change in a series whose shape is too weak to be evidence
MAX_SHAPELESS_NOISE = 0.08
# A series that has had more hours within this ratio of the new level needs no new unit to reach it.
MAX_PRECEDENT_HOURS, PRECEDENT_RATIO = 4, 2.0


@jit_helper
def check_unit(
    check: StructuredRow, history: StructuredRow, state: StructuredRow, hour: int, cube_root: float
) -> None:
    """Set the status, start and factor of `check` if the hours up to `hour` fit a change of unit.

    Args:
        check: The output.
        history: The series' history, which need not contain `hour`.
        state: The series' state.
        hour: The newest hour number.
        cube_root: The cube root of its traffic.
    """
    level = float(state.running[s.SCALARS, s.LEVEL])
    if not cube_root or 0.4 * level < cube_root < 1.5 * level:
        return
    if state.running[s.SCALARS, s.AGE] < HOURS_PER_DAY:
        return
    is_upward = cube_root > level
    start, hour_count = _find_run(history, hour, cube_root, is_upward)
    if not 0 < hour_count < HOURS_PER_DAY:
        return
    # The first hour may have records in both units.
    root_factor, shape_error, flat_error = _fit_run(
        history, start + (hour_count > 2), hour, cube_root
    )
    noise = min(max(NOISE_SCALES * s.get_scale(state) / level, MIN_NOISE), MAX_NOISE)
    tolerance = MIN_TOLERANCE + 2.5 * noise / math.sqrt(hour_count)
    unit_root = _match_unit(root_factor if is_upward else 1 / root_factor, tolerance)
    # Without a daily shape as evidence, the factor must be a plain power of 1,000. The traffic of
    # an erratic series can itself change a thousandfold.
    is_evident = math.log10(unit_root) % 1 < 0.01 and (
        unit_root > UNIT_ROOTS[0] or noise < MAX_SHAPELESS_NOISE
    )
    unit_root = unit_root if is_upward else 1 / unit_root
    shape_error, flat_error = shape_error / (noise * level) ** 2, flat_error / (noise * level) ** 2
    if not (
        unit_root > 0
        and shape_error < min(MAX_MEAN_ERROR * hour_count, flat_error + 2 * SHAPE_EVIDENCE)
        and (hour_count == 1 or flat_error > 1e-9)
    ):
        return
    if _count_precedents(history, start, level * unit_root, is_upward) > MAX_PRECEDENT_HOURS:
        return
    check.start, check.root_factor = start, unit_root
    has_shape = flat_error > max(shape_error + SHAPE_EVIDENCE, 2 * shape_error)
    if (has_shape and hour_count >= MIN_RUN_HOURS) or (
        is_evident and flat_error > 0.7 * shape_error and hour_count >= SHAPELESS_RUN_HOURS
    ):
        check.status = FeedStatus.RESCALED.value
    elif hour_count < (SHAPELESS_RUN_HOURS if is_evident else MIN_RUN_HOURS + 1):
        check.status = FeedStatus.MAYBE_RESCALED.value


@jit_helper
def _get_reference(history: StructuredRow, hour: int) -> float:
    """Return the median cube root a day, a week and two weeks before `hour`, or NaN."""
    low, high, total, count = np.inf, 0.0, 0.0, 0
    for hours_back in (HOURS_PER_DAY, HOURS_PER_WEEK, 2 * HOURS_PER_WEEK):
        root = get_history_value(history, hour - hours_back)
        if root > 0:
            low, high, total, count = min(low, root), max(high, root), total + root, count + 1
    return total - low - high if count == 3 else total / count if count else np.nan


@jit_helper
def _find_run(
    history: StructuredRow, last_hour: int, last_root: float, is_upward: bool
) -> tuple[int, int]:
    """Return the first hour and the number of the latest hours that are far from their reference.

    Zeros and gaps neither count nor end the run.
    """
    start, hour_count = last_hour, 0
    for hour in range(last_hour, last_hour - HOURS_PER_WEEK, -1):
        root = last_root if hour == last_hour else get_history_value(history, hour)
        ratio = root / _get_reference(history, hour)
        if ratio > 0:
            if (ratio if is_upward else 1 / ratio) < MIN_ROOT_RATIO or hour_count == HOURS_PER_DAY:
                break
            start, hour_count = hour, hour_count + 1
    return start, hour_count


@jit_helper
def _fit_run(
    history: StructuredRow, first_hour: int, last_hour: int, last_root: float
) -> tuple[float, float, float]:
    """Return a run's root factor, and its squared errors against its reference and its own mean.

    The errors are in the old unit.
    """
    count = root_sum = reference_sum = root_squares = reference_squares = products = 0.0
    for hour in range(first_hour, last_hour + 1):
        root = (
            float(np.float32(last_root)) if hour == last_hour else get_history_value(history, hour)
        )
        reference = _get_reference(history, hour)
        if root * reference > 0:
            count, root_sum, reference_sum = count + 1, root_sum + root, reference_sum + reference
            root_squares += root * root
            reference_squares += reference * reference
            products += root * reference
    factor = root_sum / reference_sum
    root_squares /= factor * factor
    shape_error = root_squares - 2 * products / factor + reference_squares
    return factor, shape_error, root_squares - reference_sum * reference_sum / count


@jit_helper
def _count_precedents(history: StructuredRow, start: int, new_level: float, is_upward: bool) -> int:
    """Return the number of nonzero hours before `start` that are near or beyond `new_level`."""
    count = 0
    for hour in range(history.hour - HISTORY_HOURS + 1, min(start, history.hour + 1)):
        ratio = history.cube_roots[hour % HISTORY_HOURS] / new_level
        count += ratio > 1 / PRECEDENT_RATIO if is_upward else 0 < ratio < PRECEDENT_RATIO
    return count


@jit_helper
def _match_unit(root_factor: float, tolerance: float) -> float:
    """Return the first of UNIT_ROOTS within `tolerance` of `root_factor` in logarithms, or NaN."""
    for index in range(len(UNIT_ROOTS)):
        if abs(math.log(root_factor / UNIT_ROOTS[index])) < min(tolerance, MAX_TOLERANCES[index]):
            return float(UNIT_ROOTS[index])
    return np.nan


@jit_helper
def convert_history(check: StructuredRow, history: StructuredRow) -> None:
    """Convert the weekly loads and the hours of `history` before `check.start` to the new unit."""
    check.run_traffic = 0
    for hour in range(history.hour - HISTORY_HOURS + 1, history.hour + 1):
        root = float(history.cube_roots[hour % HISTORY_HOURS])
        if hour < check.start:
            history.cube_roots[hour % HISTORY_HOURS] = root * check.root_factor
        elif root > 0:
            check.run_traffic += root**3
    history.day_peak *= check.root_factor
    history.week_sum *= check.root_factor**3
    for week in range(RETAINED_WEEKS):
        history.weekly_loads[week] *= check.root_factor**3
