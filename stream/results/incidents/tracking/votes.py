"""The test of whether a group's members share a fault.

Each level cuts a group into *parts*, such as a hub into its sites, or into its bands. At every
level that cuts it, and for its single series, the parts must vote for their median shift. So levels
need not nest, and one faulty part never names the whole group.
"""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.tuning import SERIES_PRECISION, WINDOW_HOURS

PART = np.dtype([("shift", "f8"), ("precision", "f8"), ("pool", "i8")])
_BISECTION_STEPS = 24


@jit_kernel_no_alloc
def estimate_shared_shift(
    series: StructuredArray,
    series_pools: NDArray[np.int32],
    calibrations: StructuredArray,
    members: Int64Array,
    window: int,
    sign: int,
    parts: StructuredArray,
    part_indices: Int64Array,
) -> float:
    """Return the shift that a pool's members share, or NaN if they share none.

    Args:
        series: The SERIES_STATE table.
        series_pools: (series, levels): each series' pools.
        calibrations: A CALIBRATION for each pool.
        members: The pool's series.
        window: An index into WINDOW_HOURS.
        sign: -1 to test for a drop, or 1 for a rise.
        parts: Scratch: at least one PART for each member.
        part_indices: Scratch: any non-negative integer for each pool.
    """
    shift, level_count = np.nan, series_pools.shape[1]
    for level in range(1, level_count + 1):  # at the last one, each series is a part
        part_count = 0
        for member in members:
            pool = series_pools[member, level] if level < level_count else 0
            index = part_indices[pool]
            if not pool or index >= part_count or parts[index].pool != pool:
                index = part_indices[pool] = part_count
                parts[index].shift, parts[index].precision, parts[index].pool = 0, 0, pool
                part_count += 1
            for age in range(WINDOW_HOURS[window]):
                parts[index].shift += series[member].weighted_shift[age]
                parts[index].precision += series[member].precision[age]
        for index in range(part_count):
            part = parts[index]
            part.shift = part.shift / part.precision if part.precision else 0.0
            inflation = calibrations[part.pool].quantiles[window] / tuning.TAIL_Z_SCORE
            part.precision *= inflation**-2 if part.pool else SERIES_PRECISION[window]
        shift = _compute_weighted_median(parts, part_count)
        if part_count > 1 and not _count_votes(parts, part_count, shift, sign):
            return np.nan
    return float(shift)


@jit_helper
def _compute_weighted_median(parts: StructuredArray, part_count: int) -> float:
    low, high, total = np.inf, -np.inf, 0.0
    for index in range(part_count):
        low, high = min(low, parts[index].shift), max(high, parts[index].shift)
        total += parts[index].precision
    for _ in range(_BISECTION_STEPS):
        middle, below = (low + high) / 2, 0.0
        for index in range(part_count):
            below += parts[index].precision * (parts[index].shift <= middle)
        low, high = (low, middle) if 2 * below >= total else (middle, high)
    return float(high)


@jit_helper
def _count_votes(parts: StructuredArray, part_count: int, shift: float, sign: int) -> bool:
    """Return whether the parts prefer `shift` to no shift.

    A part's vote is its truncated squared error at no shift, less that at `shift`. The largest
    vote is discarded, so that no part decides alone, and a strong vote against counts extra.
    """
    votes, max_vote, weighted_shift, precision = 0.0, -np.inf, 0.0, 1e-30
    for index in range(part_count):
        part = parts[index]
        normal_loss = min(part.precision * part.shift**2 / 2, tuning.MAX_LOSS)
        vote = normal_loss - min(part.precision * (part.shift - shift) ** 2 / 2, tuning.MAX_LOSS)
        votes += vote - tuning.DISSENT_WEIGHT * max(-vote - tuning.MAX_LOSS / 2, 0)
        max_vote = max(max_vote, vote)
        weighted_shift += part.precision * part.shift
        precision += part.precision
    min_size = max(tuning.MIN_MEDIAN_RATIO * sign * weighted_shift / precision, 0)
    return bool(sign * shift > min_size and votes - max_vote > tuning.MIN_VOTES)
