"""Training kernels: matured samples are added to decaying sums, which are solved daily."""

import numpy as np

from busyhour.algorithms.kernels.array_types import (
    Float32Array,
    Int64Array,
    StructuredArray,
    StructuredRow,
)
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.algorithms.kernels.lanes import (
    broadcast_float,
    get_padded_size,
    load,
    multiply_add,
    reduce_max,
    reduce_sum,
    select_min,
    store_lanes,
)
from busyhour.algorithms.svr.online import (
    accumulate_sums,
    compute_irls_weight,
    get_sums_shape,
    solve_ridge,
)
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.bands import BIN_COUNT, learn_band
from busyhour.stream.forecast.inputs import BAND_INPUTS, LINEAR_INPUTS
from busyhour.stream.forecast.model import (
    ABOVE,
    BELOW,
    INPUT_COUNT,
    PEAK_INPUTS,
    PEAK_TERMS,
    TERM_COUNT,
    Model,
    cube_lanes,
)
from busyhour.stream.forecast.peak.fitting import learn_peak
from busyhour.stream.regimes.clustering import (
    BASIS_SIZE,
    TOP_REGIME_COUNT,
    compute_age_weight,
    compute_memberships,
)
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

SAMPLE_BATCH_SIZE = 8  # samples per call of `accumulate_sums`
# The BASELINE scores cover only the hours that also have a value one week earlier.
SCORES = (
    TRAFFIC,
    ABSOLUTE_ERROR,
    HOURS,
    COVERED,
    BASELINE_MATCHED_TRAFFIC,
    BASELINE_MATCHED_ERROR,
    BASELINE_ERROR,
) = range(7)


# The sums for one day ahead, other than the per-regime sums.
DAY_TOTALS = np.dtype(
    [
        ("stacking_sums", "f4", get_sums_shape(TERM_COUNT)),
        ("width_sums", "f4", (2, *get_sums_shape(BAND_INPUTS))),
        ("errors", "f4", (HOURS_PER_DAY, 2, BIN_COUNT)),
        ("peak_sums", "f4", (PEAK_TERMS, PEAK_INPUTS + 1, get_padded_size(PEAK_INPUTS))),
        ("peak_errors", "f4", (2, BIN_COUNT)),
        ("scores", "f8", (len(SCORES), HOURS_PER_DAY)),
    ]
)

TRAINING_SCRATCH = np.dtype(
    [
        ("rows", "f4", (SAMPLE_BATCH_SIZE, INPUT_COUNT + 1, HOURS_PER_DAY)),
        ("band_row", "f4", (1, BAND_INPUTS + 1, HOURS_PER_DAY)),
        ("stacking_row", "f4", (1, TERM_COUNT + 1, HOURS_PER_DAY)),
        ("weight", "f4", (SAMPLE_BATCH_SIZE, HOURS_PER_DAY)),
        ("actual", "f4", HOURS_PER_DAY),
        ("known", "f4", HOURS_PER_DAY),
    ]
)


@jit_helper
def _score_sample(
    sample: StructuredRow, history: StructuredRow, day_totals: StructuredRow, scratch: StructuredRow
) -> None:
    """Load the actuals of `sample` into `scratch`, and add its errors to the scores."""
    median = cube_lanes(load(sample.median, 0))
    for lane in range(HOURS_PER_DAY):
        hour = sample.origin + sample.day_ahead * HOURS_PER_DAY + lane + 1
        cube_root = get_history_value(history, hour)
        week_ago = get_history_value(history, hour - HOURS_PER_WEEK)
        if cube_root > sample.max_valid_root:
            cube_root = np.nan
        scratch.known[lane] = cube_root >= 0
        scratch.actual[lane] = cube_root if cube_root >= 0 else sample.base[lane]
        if cube_root >= 0 and sample.median[lane] <= sample.max_valid_root:
            actual = cube_root * cube_root * cube_root
            day_totals.scores[TRAFFIC, lane] += actual
            day_totals.scores[ABSOLUTE_ERROR, lane] += abs(actual - median[lane])
            day_totals.scores[HOURS, lane] += 1
            is_covered = sample.band[BELOW, lane] <= cube_root <= sample.band[ABOVE, lane]
            day_totals.scores[COVERED, lane] += is_covered
            if week_ago <= sample.max_valid_root:
                day_totals.scores[BASELINE_MATCHED_TRAFFIC, lane] += actual
                day_totals.scores[BASELINE_MATCHED_ERROR, lane] += abs(actual - median[lane])
                baseline = week_ago * week_ago * week_ago
                day_totals.scores[BASELINE_ERROR, lane] += abs(actual - baseline)


@jit_helper
def _learn_sample(
    sample: StructuredRow, day_totals: StructuredRow, scratch: StructuredRow, target: Float32Array
) -> None:
    """Write the SVR's target and weight to `target`, and update stacking, band and peak sums."""
    valid_mask, residual_scale = load(scratch.known, 0), load(sample.residual_scale, 0)
    base_error = (load(scratch.actual, 0) - load(sample.base, 0)) / residual_scale
    error = base_error - load(sample.correction, 0)
    weight, shift = compute_irls_weight(error, tuning.EPSILON, tuning.LOSS_FLOOR)
    # An error in the cube root corresponds to more traffic where traffic is high.
    relative_load = select_min(load(sample.median, 0) / (sample.level + residual_scale), 2)
    weight *= valid_mask * (0.3 + 0.7 * relative_load * relative_load)
    weight *= compute_age_weight(sample.age)
    store_lanes(target, 0, load(sample.correction, 0) + error + shift)
    store_lanes(target, 1, weight)
    for term in range(TERM_COUNT):
        store_lanes(scratch.stacking_row, (0, term), load(sample.terms, term))
    store_lanes(scratch.stacking_row, (0, TERM_COUNT), load(target, 0))
    store_lanes(scratch.weight, 0, weight)
    accumulate_sums(day_totals.stacking_sums, scratch.stacking_row, scratch.weight, 1)
    # Hours that were correctly forecast as idle carry no information about the band's width.
    root_sum = load(scratch.actual, 0) + load(sample.median, 0)
    active_mask = broadcast_float(1e-2 * sample.level + 1e-8) < root_sum
    learn_band(day_totals, sample, error, valid_mask * active_mask, scratch)
    if (
        not sample.day_ahead
        and reduce_sum(valid_mask) >= tuning.MIN_PEAK_HOURS
        and reduce_sum(active_mask)
    ):
        learn_peak(day_totals, sample, reduce_max(valid_mask * load(scratch.actual, 0)))


@jit_helper
def _add_to_regime(
    sums: Float32Array,
    regime: int,
    samples: StructuredArray,
    due_indices: Int64Array,
    memberships: StructuredArray,
    targets: Float32Array,
    scratch: StructuredRow,
) -> None:
    count = 0
    for i in range(len(due_indices)):
        for rank in range(TOP_REGIME_COUNT):
            membership = memberships[i].membership[rank]
            if memberships[i].regime[rank] != regime or not membership:
                continue
            inputs = samples[due_indices[i]].inputs
            for k in range(LINEAR_INPUTS):
                store_lanes(scratch.rows, (count, k), load(inputs, k))
            for k in range(BASIS_SIZE):
                value = memberships[i].radial[rank * BASIS_SIZE + k]
                store_lanes(scratch.rows, (count, LINEAR_INPUTS + k), value)
            store_lanes(scratch.rows, (count, INPUT_COUNT), load(targets, (i, 0)))
            store_lanes(scratch.weight, count, load(targets, (i, 1)) * membership)
            count += 1
        if count > SAMPLE_BATCH_SIZE - 1 or i == len(due_indices) - 1:
            accumulate_sums(sums, scratch.rows, scratch.weight, count)
            count = 0


@jit_kernel_no_alloc
def learn_samples(
    samples: StructuredArray,
    due_indices: Int64Array,
    histories: StructuredArray,
    calendar: StructuredArray,
    model: Model,
    totals: StructuredArray,
    sums: Float32Array,
    week_sums: Float32Array,
    memberships: StructuredArray,
    targets: Float32Array,
    scratch_table: StructuredArray,
) -> None:
    """Score matured samples of one day ahead, and add them to the training sums.

    Args:
        samples: The `SAMPLE` buffer.
        due_indices: The indices in `samples` to learn from.
        histories: The `HISTORY_ROW` table, indexed by slot.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        model: The shard's model weights.
        totals: The `DAY_TOTALS` table, indexed by day ahead.
        sums: Each regime's packed SVR sums for that day ahead.
        week_sums: Sums of relative load and of weight, of shape (2, regimes, 168).
        memberships: Scratch: one `MEMBERSHIP` row per due sample.
        targets: Scratch, of shape (due samples, 2, 24).
        scratch_table: A one-row `TRAINING_SCRATCH` table.
    """
    scratch = scratch_table[0]
    for i in range(len(due_indices)):
        sample, membership = samples[due_indices[i]], memberships[i]
        day_totals = totals[sample.day_ahead]
        _score_sample(sample, histories[sample.slot], day_totals, scratch)
        compute_memberships(membership, model.clustering[0], sample.descriptor)
        age_weight = compute_age_weight(sample.age)
        for lane in range(HOURS_PER_DAY if sample.day_ahead == 0 and sample.level > 0 else 0):
            calendar_hour = calendar[sample.origin + lane + 1]
            if scratch.known[lane] and not calendar_hour.one_off:
                relative_load = min(scratch.actual[lane] / sample.level, 3.0)
                week_sums[0, membership.regime[0], calendar_hour.of_week] += (
                    age_weight * relative_load
                )
                week_sums[1, membership.regime[0], calendar_hour.of_week] += age_weight
        _learn_sample(sample, day_totals, scratch, targets[i])
    for regime in range(model.clustering[0].count):
        _add_to_regime(sums[regime], regime, samples, due_indices, memberships, targets, scratch)


@jit_kernel_no_alloc
def solve_regressions(
    sums: Float32Array,
    penalty: Float32Array,
    prior: Float32Array,
    smoothing_matrix: Float32Array,
    offsets: Float32Array,
    workspace: Float32Array,
) -> None:
    """Solve ridge regressions, and smooth each solution over adjacent horizons.

    Args:
        sums: The packed sums of each regression.
        penalty: The L2 penalty of each input, of shape (inputs,).
        prior: The prior weights, of shape (inputs, 24).
        smoothing_matrix: The smoothing weights, of shape (24, 24).
        offsets: The output: weights minus `prior`, of shape (regressions, inputs, 24).
        workspace: Scratch, shaped like one regression's sums.
    """
    for index in range(len(sums)):
        weights = offsets[index]
        for i in range(len(weights)):
            store_lanes(weights, i, load(prior, i))
        solve_ridge(sums[index], penalty, weights, workspace)
        for i in range(len(weights)):
            smoothed = broadcast_float(0)
            for lane in range(HOURS_PER_DAY):
                offset = weights[i, lane] - prior[i, lane]
                smoothed = multiply_add(load(smoothing_matrix, lane), offset, smoothed)
            store_lanes(weights, i, smoothed)
