"""Squared Euclidean distances, computed from differences.

Unlike those from a matrix product, they are accurate far from the origin and independent of the
batch size. Points are stored as tiles (tiles, dimensions, TILE_SIZE), so that one vector operation
processes many.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.arrays import allocate_aligned, as_floats
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.algorithms.kernels.lanes import (
    DOUBLE_LANES,
    TAG_MASK,
    Lanes,
    broadcast_double,
    load,
    multiply_add,
    reduce_min,
    select_min,
    store_lanes,
    tag_lanes,
)

TILE_SIZE = 4 * DOUBLE_LANES
COLUMN_ALIGNMENT = 2 * DOUBLE_LANES  # the width of a block must be a multiple of this


def to_tiles(
    points: Float64Array, origin: Float64Array | None = None, scale: Float64Array | None = None
) -> Float64Array:
    """Return `(points - origin) * scale` as zero-padded tiles."""
    point_count, dimensions = points.shape
    origin = np.zeros(dimensions) if origin is None else origin
    scale = np.ones(dimensions) if scale is None else scale
    if not origin.shape == scale.shape == (dimensions,):
        raise ValueError(f"expected one feature weight for each of {dimensions} features")
    tiles = allocate_aligned(-(-point_count // TILE_SIZE), dimensions, TILE_SIZE)
    _fill_tiles(tiles, as_floats(points), origin, scale)
    return tiles


@kernel
def _fill_tiles(
    tiles: Float64Array, points: Float64Array, origin: Float64Array, scale: Float64Array
) -> None:
    for row in range(len(points)):
        t, i = row // TILE_SIZE, row % TILE_SIZE
        for k in range(points.shape[1]):
            tiles[t, k, i] = (points[row, k] - origin[k]) * scale[k]


def build_scaled_tiles(
    points: Float64Array, centres: ArrayLike, feature_weights: ArrayLike | None
) -> tuple[Float64Array, Float64Array]:
    """Return `points` as tiles, and `centres`, both multiplied by `feature_weights`."""
    centres = as_floats(centres)
    if centres.shape[1:] != points.shape[1:] or not len(centres):
        raise ValueError(
            f"centres must have shape (c, d) with c >= 1 and as many features as the points "
            f"{points.shape}, not {centres.shape}"
        )
    scale = np.ones(points.shape[1]) if feature_weights is None else as_floats(feature_weights)
    return to_tiles(points, None, scale), centres * scale


def compute_squared_distances(
    points: ArrayLike, centres: ArrayLike, feature_weights: ArrayLike | None = None
) -> Float64Array:
    """Return the squared distances (n, c) of `points` to `centres`, under `feature_weights`."""
    points = as_floats(points)
    tiles, scaled_centres = build_scaled_tiles(points, centres, feature_weights)
    return compute_tile_distances(tiles, scaled_centres).T[: len(points)]


def compute_tile_distances(tiles: Float64Array, centres: Float64Array) -> Float64Array:
    """Return the squared distances (c, n) of `centres` to `tiles`; n includes the padding."""
    squared = np.empty((len(centres), len(tiles) * TILE_SIZE))
    _measure_tiles(tiles, centres, squared)
    return squared


@kernel
def _measure_tiles(tiles: Float64Array, centres: Float64Array, squared: Float64Array) -> None:
    for t in range(len(tiles)):
        for j in range(len(centres)):
            measure_tile(tiles, t, centres[j], squared, j, t * TILE_SIZE)


def find_nearest(
    points: ArrayLike, centres: ArrayLike, feature_weights: ArrayLike | None = None
) -> Int64Array:
    """Return the index of the nearest of `centres` for each of `points`.

    Distances are scaled by `feature_weights`. Memory use is independent of the number of centres.
    """
    points = as_floats(points)
    tiles, centres = build_scaled_tiles(points, centres, feature_weights)
    labels = np.zeros((len(tiles), TILE_SIZE))
    _label_tiles(tiles, centres, labels)
    return labels.reshape(-1)[: len(points)].astype(np.int64)


@kernel
def _label_tiles(tiles: Float64Array, centres: Float64Array, labels: Float64Array) -> None:
    squared = np.empty((2, TILE_SIZE))  # to the nearest centre so far, and to this one
    for t in range(len(tiles)):
        for j in range(len(centres)):
            measure_tile(tiles, t, centres[j], squared, min(j, 1), 0)
            for i in range(0, TILE_SIZE if j else 0, DOUBLE_LANES):
                best, distance = load(squared, (0, i)), load(squared, (1, i))
                label = load(labels, (t, i))
                store_lanes(labels, (t, i), label + (distance < best) * (j - label))
                store_lanes(squared, (0, i), select_min(distance, best))


@jit_helper
def _add_square(total: Lanes, difference: Lanes) -> Lanes:
    return multiply_add(difference, difference, total)


@jit_helper
def measure_tile(
    tiles: Float64Array, t: int, centre: Float64Array, out: Float64Array, row: int, first: int
) -> None:
    """Write the squared distances of `centre` to `tiles[t]`, starting at `out[row, first]`."""
    a = b = c = d = broadcast_double(0)
    for k in range(len(centre)):
        a = _add_square(a, load(tiles, (t, k, 0)) - centre[k])
        b = _add_square(b, load(tiles, (t, k, DOUBLE_LANES)) - centre[k])
        c = _add_square(c, load(tiles, (t, k, 2 * DOUBLE_LANES)) - centre[k])
        d = _add_square(d, load(tiles, (t, k, 3 * DOUBLE_LANES)) - centre[k])
    store_lanes(out, (row, first), a)
    store_lanes(out, (row, first + DOUBLE_LANES), b)
    store_lanes(out, (row, first + 2 * DOUBLE_LANES), c)
    store_lanes(out, (row, first + 3 * DOUBLE_LANES), d)


@jit_helper
def measure_columns(
    blocks: Float64Array,
    block: int,
    column_count: int,
    point: Float64Array,
    distances: Float64Array,
) -> int:
    """Return the index of the column of `blocks[block]` that is nearest to `point`.

    `distances` receives the squared distances to the first `column_count` columns. Distances equal
    in 36 mantissa bits tie, and the lowest index is returned.
    """
    best = broadcast_double(math.inf)
    for first in range(0, column_count, COLUMN_ALIGNMENT):
        second = first + DOUBLE_LANES
        a = b = next_a = next_b = broadcast_double(0)  # alternating sums halve the latency
        for k in range(len(point)):
            a, next_a = next_a, _add_square(a, load(blocks, (block, k, first)) - point[k])
            b, next_b = next_b, _add_square(b, load(blocks, (block, k, second)) - point[k])
        a, b = a + next_a, b + next_b
        store_lanes(distances, first, a)
        store_lanes(distances, second, b)
        best = select_min(
            select_min(tag_lanes(a, first, column_count), tag_lanes(b, second, column_count)), best
        )
    return int(np.float64(reduce_min(best)).view(np.int64) & TAG_MASK)
