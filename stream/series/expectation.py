"""The expected value of an hour before it is learned, against which alarms score it."""

import math

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_inline_helper
from busyhour.algorithms.kernels.lanes import load, store_lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.candidates import compute_blend_weights
from busyhour.stream.series.patterns.profiles import FRIDAY
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.state import SCALARS, get_scale
from busyhour.stream.time.calendar import subtract_local_days
from busyhour.stream.time.hours import HOURS_PER_DAY

EARLIER_WEEKS = 3

# All fields except `noise` and `special` are cube roots.
EXPECTATION = np.dtype(
    [
        ("actual", "f4"),
        ("blend", "f4"),  # of all candidates; adapts to a level change within hours
        ("baseline", "f4"),  # without level offsets; adapts within days
        ("earlier_weeks", "f4", EARLIER_WEEKS),  # the same hour, unadjusted; NaN on a holiday
        ("effect", "f4"),  # the calendar effect, included in `blend` and `baseline`
        ("level", "f4"),
        ("scale", "f4"),
        ("residual_scale", "f4"),  # of this hour
        ("noise", "f4"),  # of this hour of the day, relative to the other hours
        ("special", "f4"),  # from 0 to 1
    ]
)


@jit_inline_helper
def write_expectation(
    expectation: StructuredRow,
    history: StructuredRow,
    state: StructuredRow,
    calendar: StructuredArray,
    actual: float,
    weights: Float32Array,
) -> None:
    """Write the expectation of the newest hour. Call between `begin_hour` and `learn_hour`.

    Args:
        expectation: The output `EXPECTATION` row.
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        actual: The cube root of the hour's traffic.
        weights: A scratch buffer of `CANDIDATE_LANES` floats.
    """
    window, offsets = state.window, state.running[s.OFFSET]
    store_lanes(weights, 0, compute_blend_weights(load(state.running, s.ERROR)))
    unadjusted = weight_sum = offset = 0.0
    for candidate in range(s.FLAT):
        weighted_value = weights[candidate] * window[candidate, 0]
        unadjusted, weight_sum = unadjusted + weighted_value, weight_sum + weights[candidate]
        offset += offsets[candidate] * (
            weighted_value if s.IS_MULTIPLICATIVE[candidate] else weights[candidate]
        )
    blend = unadjusted + offset + offsets[s.FLAT] * weights[s.FLAT]
    baseline = (
        0.4 * unadjusted / weight_sum
        + 0.4 * window[s.MEDIAN_OF_WEEKS, 0]
        + 0.2 * window[s.SLOW_WEEK_PROFILE, 0]
    )
    expectation.actual = actual
    expectation.effect = window[s.EFFECT, 0]
    expectation.special = window[s.SPECIAL, 0]
    expectation.blend = max(blend + expectation.effect, 0)
    expectation.baseline = max(baseline + expectation.effect, 0)
    expectation.level, expectation.scale = state.running[SCALARS, s.LEVEL], get_scale(state)
    # A deviation last week, or yesterday if that was a working day too, is likely to recur.
    last_week_deviation = window[s.LAST_WEEK, 0] - blend
    follows_working_day = 0 < calendar[history.hour].of_week // HOURS_PER_DAY <= FRIDAY
    same_type_deviation = window[s.YESTERDAY if follows_working_day else s.LAST_WEEK, 0] - blend
    squared_deviation = last_week_deviation**2 + same_type_deviation**2
    expectation.noise = window[s.NOISE, 0]
    typical_scale = expectation.scale * expectation.noise
    expectation.residual_scale = math.sqrt(
        typical_scale * typical_scale + tuning.DEVIATION_WEIGHT * squared_deviation
    )
    for week in range(EARLIER_WEEKS):
        earlier_hour = subtract_local_days(calendar, history.hour, 7 * (week + 1))
        expectation.earlier_weeks[week] = (
            np.nan if calendar[earlier_hour].one_off else get_history_value(history, earlier_hour)
        )
