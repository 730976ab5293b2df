"""One pass of fuzzy c-means over the points, a tile at a time so that it stays in cache."""

import math

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import allocate_aligned
from busyhour.algorithms.kernels.distances import TILE_SIZE, measure_tile
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.algorithms.kernels.lanes import (
    DOUBLE_LANES,
    Lanes,
    broadcast_double,
    exp2_integer,
    load,
    multiply_add,
    reduce_sum,
    round_log2,
    select_max,
    select_min,
    store_lanes,
)

DISTANCE_EPSILON = 1e-200  # added to squared distances, so a point on a centre has membership 1
MIN_EXPONENT = -300.0  # far above the subnormal numbers, which are slow
ROUNDING_BIAS = 1.5 * 2**52  # adding it leaves no bits for a fraction
# Chebyshev interpolants, accurate to 8 digits: of log2((1 + z) / (1 - z)) / z in z**2, and of 2**x.
_LOG_SERIES = (0.43171769719, 0.57671518603, 0.9617988388, 2.8853900798)
_EXP_SERIES = (
    0.00015453162942,
    0.0013390863364,
    0.0096180825573,
    0.055503571142,
    0.24022650761,
    0.69314718803,
    1.0,
)


class CentreUpdater:
    """Fuzzy c-means iterations over `tiles` with fuzzifier `m`. Updates `centres` in place."""

    def __init__(self, tiles: Float64Array, centres: Float64Array, m: float) -> None:
        if not 1 < m < math.inf:
            raise ValueError(f"the fuzzifier m must be above 1, not {m}")
        ratios, odds = allocate_aligned(2, len(centres), TILE_SIZE)
        self._kernel_args = tiles, centres, float(m), ratios, odds
        self._sums = allocate_aligned(len(centres), centres.shape[1] + 1, DOUBLE_LANES)

    def update_centres(self, tiled_weights: Float64Array) -> float:
        """Run one iteration, and return the largest squared shift of a centre.

        `tiled_weights` holds the sample weights in tile layout.
        """
        self._sums[:] = 0
        return _update_centres(*self._kernel_args, tiled_weights, self._sums)

    def assign_points(self, count: int) -> tuple[Float64Array, Float64Array]:
        """Return the squared distances and memberships, both (count, c), of `count` points."""
        squared, memberships = np.empty((2, count, len(self._sums)))
        _assign_points(*self._kernel_args, squared, memberships)
        return squared, memberships


@jit_helper
def _compute_log2(value: Lanes) -> Lanes:
    exponent = round_log2(value)
    mantissa = value * exp2_integer(0 - exponent)
    z = (mantissa - 1) / (mantissa + 1)
    return multiply_add(z, _evaluate_polynomial(_LOG_SERIES, z * z), exponent)


@jit_helper
def _compute_exp2(value: Lanes) -> Lanes:
    value = select_max(value, MIN_EXPONENT)
    exponent = value + ROUNDING_BIAS - ROUNDING_BIAS
    return _evaluate_polynomial(_EXP_SERIES, value - exponent) * exp2_integer(exponent)


@jit_helper
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = broadcast_double(coefficients[0])
    for n in range(1, len(coefficients)):
        value = multiply_add(value, x, coefficients[n])
    return value


@jit_helper
def _compute_odds(ratios: Float64Array, odds: Float64Array, i: int, m: float) -> Lanes:
    """Fill `odds` with unnormalised memberships, and return their sum.

    The squared distances in `ratios` are replaced by their minimum divided by each.
    """
    min_distance, odds_sum, exponent = broadcast_double(math.inf), broadcast_double(0), 1 / (m - 1)
    for j in range(len(ratios)):
        min_distance = select_min(load(ratios, (j, i)), min_distance)
    for j in range(len(ratios)):
        ratio = (min_distance + DISTANCE_EPSILON) / (load(ratios, (j, i)) + DISTANCE_EPSILON)
        store_lanes(ratios, (j, i), ratio)
    for j in range(len(ratios) if m != 2 else 0):  # short loops overlap better than one long one
        store_lanes(odds, (j, i), exponent * _compute_log2(load(ratios, (j, i))))
    for j in range(len(ratios)):
        centre_odds = load(ratios, (j, i)) if m == 2 else _compute_exp2(load(odds, (j, i)))
        store_lanes(odds, (j, i), centre_odds)
        odds_sum += centre_odds
    return odds_sum


@jit_helper
def _accumulate_moments(
    tiles: Float64Array, t: int, fuzzy_weights: Float64Array, sums: Float64Array
) -> None:
    """Add the weighted coordinates to `sums` (c, d + 1, lanes), and the weights to its last row."""
    dimensions = tiles.shape[1]
    for j in range(len(fuzzy_weights)):
        a, b = load(fuzzy_weights, (j, 0)), load(fuzzy_weights, (j, DOUBLE_LANES))
        c = load(fuzzy_weights, (j, 2 * DOUBLE_LANES))
        d = load(fuzzy_weights, (j, 3 * DOUBLE_LANES))
        for k in range(dimensions):
            moment = multiply_add(a, load(tiles, (t, k, 0)), load(sums, (j, k)))
            moment = multiply_add(b, load(tiles, (t, k, DOUBLE_LANES)), moment)
            moment = multiply_add(c, load(tiles, (t, k, 2 * DOUBLE_LANES)), moment)
            moment = multiply_add(d, load(tiles, (t, k, 3 * DOUBLE_LANES)), moment)
            store_lanes(sums, (j, k), moment)
        store_lanes(sums, (j, dimensions), load(sums, (j, dimensions)) + (a + b) + (c + d))


@kernel
def _update_centres(
    tiles: Float64Array,
    centres: Float64Array,
    m: float,
    ratios: Float64Array,
    fuzzy_weights: Float64Array,
    sample_weights: Float64Array,
    sums: Float64Array,
) -> float:
    clusters, dimensions = centres.shape
    for t in range(len(tiles)):
        for j in range(clusters):
            measure_tile(tiles, t, centres[j], ratios, j, 0)
        for i in range(0, TILE_SIZE, DOUBLE_LANES):
            # u**m is odds * ratio / sum**m, which saves a power for each centre.
            common_factor = load(sample_weights, (t, 0, i)) * _compute_exp2(
                -m * _compute_log2(_compute_odds(ratios, fuzzy_weights, i, m))
            )
            for j in range(clusters):
                weight = load(fuzzy_weights, (j, i)) * load(ratios, (j, i)) * common_factor
                store_lanes(fuzzy_weights, (j, i), weight)
        _accumulate_moments(tiles, t, fuzzy_weights, sums)
    max_shift = 0.0
    for j in range(clusters):
        total_weight, shift = reduce_sum(load(sums, (j, dimensions))), 0.0
        for k in range(dimensions if total_weight > 0 else 0):
            mean = reduce_sum(load(sums, (j, k))) / total_weight
            shift += (mean - centres[j, k]) ** 2
            centres[j, k] = mean
        max_shift = max(max_shift, shift)
    return max_shift


@kernel
def _assign_points(
    tiles: Float64Array,
    centres: Float64Array,
    m: float,
    ratios: Float64Array,
    odds: Float64Array,
    squared: Float64Array,
    memberships: Float64Array,
) -> None:
    for t in range(len(tiles)):
        count = min(TILE_SIZE, len(memberships) - t * TILE_SIZE)
        for j in range(len(centres)):
            measure_tile(tiles, t, centres[j], ratios, j, 0)
        _copy_tile_to_rows(ratios, count, squared, t * TILE_SIZE)
        for i in range(0, count, DOUBLE_LANES):
            normalizer = 1 / _compute_odds(ratios, odds, i, m)
            for j in range(len(centres)):
                store_lanes(odds, (j, i), load(odds, (j, i)) * normalizer)
        _copy_tile_to_rows(odds, count, memberships, t * TILE_SIZE)


@jit_helper
def _copy_tile_to_rows(tile: Float64Array, count: int, rows: Float64Array, first: int) -> None:
    for i in range(count):
        for j in range(len(tile)):
            rows[first + i, j] = tile[j, i]
