"""The forecast model for one day of one series: the base plus its regimes' SVRs."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    broadcast_float,
    get_padded_size,
    load,
    multiply_add,
    select_max,
    store_lanes,
)
from busyhour.algorithms.svr.online import predict
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.inputs import BAND_INPUTS, LINEAR_INPUTS, fill_inputs
from busyhour.stream.records import PEAK_PROBABILITIES
from busyhour.stream.regimes.clustering import BASIS_SIZE, TOP_REGIME_COUNT
from busyhour.stream.series.descriptor import DESCRIPTOR_PADDED_SIZE
from busyhour.stream.series.state.state import TINY
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

INPUT_COUNT = LINEAR_INPUTS + BASIS_SIZE
# A forecast is the base plus three terms, each with a stacking weight: the regimes' linear term,
# their RBF term, and the SVR that all regimes share.
TERM_COUNT = 3
REGIME_TERM, RBF_TERM, SHARED_TERM = range(TERM_COUNT)
MIN_ROOT = 100 * TINY  # a smaller median comes from the residual scale's floor, and is set to 0
BELOW, ABOVE = range(2)
# The next day's peak has a regression for each side's width, and one for its median.
PEAK_INPUTS, PEAK_TERMS, CENTRE = 15, 3, 2

# The weights for one day ahead. A lane is an hour of that day.
DAY_AHEAD = np.dtype(
    [
        ("shared", "f4", (INPUT_COUNT, HOURS_PER_DAY)),
        ("stacking", "f4", (TERM_COUNT, HOURS_PER_DAY)),
        ("width", "f4", (2, BAND_INPUTS, HOURS_PER_DAY)),
        ("multipliers", "f4", (2, HOURS_PER_DAY)),  # of the band, in widths
        ("deciles", "f4", (2, HOURS_PER_DAY)),  # the same for the quantiles 0.1 and 0.9
        # First day only. Lanes are inputs in `peak_weights`, PEAK_PROBABILITIES in `peak_errors`.
        ("peak_weights", "f4", (PEAK_TERMS, get_padded_size(PEAK_INPUTS))),
        ("peak_errors", "f4", get_padded_size(len(PEAK_PROBABILITIES))),
    ]
)

# A forecast with its inputs. A sample of these is retained until the actuals are known.
SAMPLE = np.dtype(
    [
        ("descriptor", "f4", DESCRIPTOR_PADDED_SIZE),
        ("inputs", "f4", (LINEAR_INPUTS, HOURS_PER_DAY)),
        ("band_inputs", "f4", (BAND_INPUTS, HOURS_PER_DAY)),
        # In residual scales: the forecast minus the base, and each unweighted term.
        ("correction", "f4", HOURS_PER_DAY),
        ("terms", "f4", (TERM_COUNT, HOURS_PER_DAY)),
        ("width", "f4", (2, HOURS_PER_DAY)),
        # As cube roots.
        ("base", "f4", HOURS_PER_DAY),
        ("residual_scale", "f4", HOURS_PER_DAY),
        ("median", "f4", HOURS_PER_DAY),
        ("band", "f4", (2, HOURS_PER_DAY)),
        ("peak_inputs", "f4", get_padded_size(PEAK_INPUTS)),
        ("peak_top", "f4"),
        ("peak_scale", "f4"),
        ("peak", "f4", PEAK_TERMS),  # in units of `peak_scale`
        ("level", "f4"),
        ("age", "f4"),
        ("max_valid_root", "f4"),  # a cube root: an hour above it counts as unknown
        ("slot", "i4"),
        ("origin", "i4"),
        ("day_ahead", "i4"),
        ("created_day", "i4"),
        ("padding", "f4", 4),  # keeps the next sample's vectors aligned
    ]
)


class Model(NamedTuple):
    """The solved weights that the prediction kernel reads."""

    days: StructuredArray
    offsets: Float32Array
    """Each regime's weights minus the shared ones: (days ahead, regimes, INPUT_COUNT, 24)."""
    weights: Float32Array
    """The sum of `offsets` and the shared weights, each times its stacking weight."""
    clustering: StructuredArray
    typical_weeks: Float32Array
    """Cube roots relative to the level, by local hour of the week: (regimes, 168)."""
    weekdays: Float32Array
    """`typical_weeks` minus each hour of day's mean, with the first day repeated: (regimes, 192).
    """
    shares: Float32Array
    """Each regime's share of the samples; all 0 until the typical weeks are known."""


@jit_helper
def cube_lanes(cube_root: Lanes) -> Lanes:
    """Return the cube of each lane of `cube_root`."""
    return cube_root * cube_root * cube_root


@jit_helper
def compute_band_edges(
    sample: StructuredRow, multipliers: Float32Array, median: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the lower and upper edges of a band, as cube roots.

    Args:
        sample: The forecast's `SAMPLE` row.
        multipliers: Each edge's distance from the median in widths, of shape (2, 24).
        median: The median, as cube roots.
    """
    residual_scale = load(sample.residual_scale, 0)
    below = load(sample.width, BELOW) * load(multipliers, BELOW) * residual_scale
    above = load(sample.width, ABOVE) * load(multipliers, ABOVE) * residual_scale
    return select_max(median - below, 0), median + above


@jit_helper
def set_band(sample: StructuredRow, day_model: StructuredRow, median: Lanes) -> None:
    """Write `median`, floored at 0, and its band under `day_model` to `sample`."""
    store_lanes(sample.median, 0, select_max(median, 0) * (broadcast_float(MIN_ROOT) < median))
    lower, upper = compute_band_edges(sample, day_model.multipliers, load(sample.median, 0))
    store_lanes(sample.band, BELOW, lower)
    store_lanes(sample.band, ABOVE, upper)


@jit_inline_helper
def _sum_terms(sample: StructuredRow, weights: Float32Array, memberships: StructuredRow) -> Lanes:
    """Write the regimes' linear term and their RBF term, and return the sum."""
    linear, rbf = broadcast_float(0), broadcast_float(0)
    for rank in range(TOP_REGIME_COUNT):
        regime_weights, membership = weights[memberships.regime[rank]], memberships.membership[rank]
        if membership:
            linear = multiply_add(
                predict(regime_weights, sample.inputs, 0, LINEAR_INPUTS), membership, linear
            )
            for k in range(BASIS_SIZE):
                value = membership * memberships.radial[rank * BASIS_SIZE + k]
                rbf = multiply_add(load(regime_weights, LINEAR_INPUTS + k), value, rbf)
    store_lanes(sample.terms, REGIME_TERM, linear)
    store_lanes(sample.terms, RBF_TERM, rbf)
    return linear + rbf


@jit_inline_helper
def forecast_day(
    sample: StructuredRow,
    model: Model,
    day_ahead: int,
    memberships: StructuredRow,
    window: Float32Array,
    features: StructuredRow,
    hour_of_week: int,
) -> None:
    """Write one forecast day's inputs, median and band to `sample`.

    Args:
        sample: The forecast's `SAMPLE` row.
        model: The shard's model weights.
        day_ahead: The index of the forecast day; 0 is the next 24 hours.
        memberships: The series' `MEMBERSHIP` row.
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
        features: The series' `FEATURE_ROW` at the forecast origin.
        hour_of_week: The local hour of the week at the forecast origin.
    """
    day_model, regime_weekday = model.days[day_ahead], broadcast_float(0)
    for rank in range(TOP_REGIME_COUNT):
        first_hour = (hour_of_week + day_ahead * HOURS_PER_DAY + 1) % HOURS_PER_WEEK
        week = load(model.weekdays, (memberships.regime[rank], first_hour))
        regime_weekday = multiply_add(week, memberships.membership[rank], regime_weekday)
    fill_inputs(sample, window, features, regime_weekday, day_ahead)
    correction = _sum_terms(sample, model.weights[day_ahead], memberships)
    store_lanes(sample.correction, 0, correction)
    for side in range(2):
        width = predict(day_model.width[side], sample.band_inputs, 0, BAND_INPUTS)
        store_lanes(sample.width, side, select_max(width, tuning.MIN_WIDTH))
    set_band(
        sample,
        day_model,
        multiply_add(correction, load(sample.residual_scale, 0), load(sample.base, 0)),
    )


@jit_helper
def record_terms(
    sample: StructuredRow, model: Model, day_ahead: int, memberships: StructuredRow
) -> None:
    """Store each term's current prediction, so that stacking is trained out of sample.

    Args:
        sample: The forecast's `SAMPLE` row.
        model: The shard's model weights.
        day_ahead: The index of the forecast day; 0 is the next 24 hours.
        memberships: The series' `MEMBERSHIP` row.
    """
    day_model = model.days[day_ahead]
    _sum_terms(sample, model.offsets[day_ahead], memberships)
    store_lanes(
        sample.terms, SHARED_TERM, predict(day_model.shared, sample.inputs, 0, LINEAR_INPUTS)
    )
