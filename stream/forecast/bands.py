"""Prediction bands: a regression gives each side's width, and an error histogram each level."""

import math
from collections.abc import Sequence

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import Lanes, load, select_min, store_lanes
from busyhour.algorithms.svr.online import accumulate_sums
from busyhour.stream.forecast import inputs, tuning
from busyhour.stream.forecast.inputs import BAND_INPUTS
from busyhour.stream.forecast.model import ABOVE, BELOW
from busyhour.stream.time.hours import HOURS_PER_DAY

BIN_COUNT = 64
BINS_PER_OCTAVE = 6
MIN_BIN_EDGE = 0.04  # widths
_EDGES = MIN_BIN_EDGE * 2 ** (np.arange(BIN_COUNT + 1) / BINS_PER_OCTAVE)
# The prior histogram: on each side, a tail slightly lighter than an exponential distribution's.
_PRIOR = np.diff(np.r_[0, 1 - np.exp(-((_EDGES[1:] / 1.05) ** 1.15))]) / 2
_SIGNED_EDGES = np.r_[-_EDGES[:0:-1], 0, _EDGES[1:]]


@jit_helper
def get_bin_index(widths: float) -> int:
    """Return the histogram bin of an absolute error of `widths` band widths."""
    return min(int(math.log2(max(widths / MIN_BIN_EDGE, 1)) * BINS_PER_OCTAVE), BIN_COUNT - 1)


@jit_helper
def learn_band(
    totals: StructuredRow,
    sample: StructuredRow,
    error: Lanes,
    valid_mask: Lanes,
    scratch: StructuredRow,
) -> None:
    """Add a matured sample's errors to the width regressions and the error histogram.

    Args:
        totals: The `DAY_TOTALS` row of the forecast day.
        sample: The forecast's `SAMPLE` row.
        error: The error at each horizon, in residual scales.
        valid_mask: 1 for each horizon to learn from, otherwise 0.
        scratch: A `TRAINING_SCRATCH` row.
    """
    for i in range(BAND_INPUTS):
        store_lanes(scratch.band_row, (0, i), load(sample.band_inputs, i))
    for side in range(2):
        width = load(sample.width, side)
        store_lanes(
            scratch.band_row, (0, BAND_INPUTS), select_min(abs(error), tuning.WIDTH_CLIP * width)
        )
        side_mask = (error < 0) if side == BELOW else 1 - (error < 0)
        store_lanes(scratch.weight, 0, valid_mask * side_mask / (0.3 + width * width))
        accumulate_sums(totals.width_sums[side], scratch.band_row, scratch.weight, 1)
    for lane in range(HOURS_PER_DAY):
        if valid_mask[lane]:
            side = BELOW if error[lane] < 0 else ABOVE
            bin_index = get_bin_index(abs(error[lane]) / sample.width[side, lane])
            totals.errors[lane, side, bin_index] += 1


def build_width_prior(day_ahead: int) -> Float32Array:
    """Return the prior width weights for `day_ahead`, of shape (2, `BAND_INPUTS`, 24).

    The width increases with the horizon, with recent errors and on special days.
    """
    hours = np.arange(HOURS_PER_DAY) + day_ahead * HOURS_PER_DAY
    weights = np.zeros((2, inputs.BAND_INPUTS, HOURS_PER_DAY), np.float32)
    weights[:, inputs.BAND_CONSTANT] = 1 - 0.2 * np.exp(-hours / 3) + 0.002 * hours
    weights[:, inputs.BAND_MAGNITUDE_RECENT] = 0.4
    weights[:, inputs.BAND_SPECIAL] = 0.5
    # During a level shift, the short-horizon risk is that it ends; the long-horizon risk is that it
    # persists.
    weights[:, inputs.BAND_SHIFT_SIZE] = 0.2
    weights[ABOVE, inputs.BAND_SHIFT] = 0.2 * (hours - 5) / (hours + 7)
    weights[BELOW, inputs.BAND_SHIFT] = -weights[ABOVE, inputs.BAND_SHIFT]
    return weights


def compute_multipliers(
    errors: Float32Array, levels: Sequence[float], smoothing_matrix: Float32Array
) -> list[Float64Array]:
    """Return each level's band edges in widths from the median, each of shape (2, 24).

    Args:
        errors: The error histogram, of shape (24, 2, `BIN_COUNT`).
        levels: Coverage levels, in percent.
        smoothing_matrix: Weights that pool adjacent horizons, of shape (24, 24).
    """
    pooled = smoothing_matrix.T @ errors.swapaxes(0, 1) + tuning.PRIOR_ERRORS * _PRIOR
    tail_counts = np.cumsum(pooled[..., ::-1], axis=-1)[..., ::-1]
    edges_by_level = {
        level: _compute_band_edge(pooled, tail_counts, level) for level in set(levels)
    }
    return [edges_by_level[level] for level in levels]


def _compute_band_edge(
    pooled: Float64Array, tail_counts: Float64Array, level: float
) -> Float64Array:
    # Calibrate each side separately, so that a transient bias cannot collapse one side.
    count = tail_counts[..., :1]
    # A few weeks of one series have not shown its rare days, so a small sample gets a margin.
    target_count = (1 - level / 100) * count * count / (count + tuning.TAIL_MARGIN)
    bin_index = ((tail_counts >= target_count).sum(axis=-1, keepdims=True) - 1).clip(0)
    excess_count = np.take_along_axis(tail_counts, bin_index, -1) - target_count
    fraction = excess_count / np.take_along_axis(pooled, bin_index, -1)
    inner_edge = np.where(bin_index > 0, _EDGES[bin_index], 0)
    return np.asarray((inner_edge + fraction * (_EDGES[bin_index + 1] - inner_edge))[..., 0])


def compute_signed_quantiles(errors: Float32Array, probabilities: Float64Array) -> Float64Array:
    """Return the signed error quantiles, in widths, at `probabilities`.

    `errors` is the histogram, of shape (2, `BIN_COUNT`).
    """
    counts = errors + tuning.PRIOR_PEAK_ERRORS * _PRIOR
    cumulative_counts = np.concatenate([[0], counts[BELOW, ::-1], counts[ABOVE]]).cumsum()
    return np.asarray(
        np.interp(probabilities * cumulative_counts[-1], cumulative_counts, _SIGNED_EDGES)
    )
