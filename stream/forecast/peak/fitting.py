"""Trains the peak's regressions and its error histogram on matured samples."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import load, multiply_add, store_lanes
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.bands import compute_signed_quantiles, get_bin_index
from busyhour.stream.forecast.model import ABOVE, BELOW, CENTRE, PEAK_INPUTS, PEAK_TERMS
from busyhour.stream.forecast.peak import estimate
from busyhour.stream.records import PEAK_PROBABILITIES

# The prior weights, fitted to smooth daily traffic.
_PRIOR = np.zeros((PEAK_TERMS, PEAK_INPUTS))
_PRIOR[[BELOW, ABOVE, CENTRE], estimate.CONSTANT] = 0.45, 0.6, -0.35
_PRIOR[CENTRE, [estimate.CANDIDATE_HOURS, estimate.SKEW, estimate.PERSISTENCE]] = 0.4, -0.4, -0.15
_PENALTY = tuning.PEAK_PENALTY * np.eye(PEAK_INPUTS)


@jit_helper
def _accumulate_sample(
    totals: StructuredRow, term: int, sample: StructuredRow, target: float, weight: float
) -> None:
    sums, inputs = totals.peak_sums[term], load(sample.peak_inputs, 0) * weight
    for i in range(PEAK_INPUTS + 1):
        factor = sample.peak_inputs[i] if i < PEAK_INPUTS else target
        store_lanes(sums, i, multiply_add(inputs, factor, load(sums, i)))


@jit_helper
def learn_peak(totals: StructuredRow, sample: StructuredRow, cube_root: float) -> None:
    """Add a matured sample to the peak's training sums and error histogram.

    The median uses least absolute deviations, by reweighting; the widths use least squares.

    Args:
        totals: The `DAY_TOTALS` row of the forecast day.
        sample: The forecast's `SAMPLE` row.
        cube_root: The cube root of the actual peak.
    """
    error = (cube_root - sample.peak_top) / sample.peak_scale - sample.peak[CENTRE]
    _accumulate_sample(
        totals, CENTRE, sample, sample.peak[CENTRE] + error, 0.5 / max(abs(error), 0.25)
    )
    side = BELOW if error < 0 else ABOVE
    width = sample.peak[side]
    _accumulate_sample(
        totals, side, sample, min(abs(error), tuning.WIDTH_CLIP * width), 1 / (0.3 + width * width)
    )
    totals.peak_errors[side, get_bin_index(abs(error) / width)] += 1


def solve_peak(totals: StructuredRow, day_model: StructuredRow) -> None:
    """Solve the peak sums in `totals`, and write the weights and quantiles to `day_model`."""
    sums = totals["peak_sums"][..., :PEAK_INPUTS]
    right_hand_side = sums[:, -1] + tuning.PEAK_PENALTY * _PRIOR
    weights = np.linalg.solve(sums[:, :-1] + _PENALTY, right_hand_side[..., None])
    day_model["peak_weights"][:, :PEAK_INPUTS] = weights[..., 0]
    day_model["peak_errors"] = compute_signed_quantiles(totals["peak_errors"], PEAK_PROBABILITIES)
