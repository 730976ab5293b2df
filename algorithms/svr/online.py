"""Online support vector regression in the primal, by reweighted least squares.

The kernels fit 24 regressions at once, one in each lane. A sample adds to running sums, and a
refresh is one small solve, so size and cost do not grow with the number of samples.

Shapes: a sample's `row` is (inputs + 1, 24) with the target last; `weights` are (inputs, 24);
`sums` are the packed lower triangle of the weighted products of rows; see `get_sums_shape`.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.arrays import allocate_aligned
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.algorithms.kernels.lanes import (
    LANES,
    Lanes,
    broadcast_float,
    compute_sqrt,
    load,
    multiply_add,
    select_max,
    store_lanes,
)

# Ridge relative to the diagonal: float32 cannot resolve smaller eigenvalues.
RESOLUTION = 2e-6


@jit_helper
def count_triangle(size: int) -> int:
    """Return the element count of the lower triangle of a `size` by `size` matrix."""
    return size * (size + 1) // 2


def get_sums_shape(inputs: int) -> tuple[int, int]:
    """Return the shape of the running sums of a regression with `inputs` inputs."""
    return (inputs + 1) * (inputs + 2) // 2, LANES


def allocate_sums(inputs: int, *copies: int) -> Float32Array:
    """Return zeroed running sums for `inputs` inputs, with leading dimensions `copies`."""
    return allocate_aligned(*copies, *get_sums_shape(inputs), dtype=np.float32)


@jit_helper
def predict(weights: Float32Array, row: Float32Array, first: int, stop: int) -> Lanes:
    """Return the dot product of `weights` and `row` over the inputs from `first` up to `stop`."""
    even, odd = broadcast_float(0), broadcast_float(0)
    for i in range(first, stop - 1, 2):
        even = multiply_add(load(weights, i), load(row, i), even)
        odd = multiply_add(load(weights, i + 1), load(row, i + 1), odd)
    if (stop - first) % 2:
        even = multiply_add(load(weights, stop - 1), load(row, stop - 1), even)
    return even + odd


@jit_helper
def compute_irls_weight(error: Lanes, epsilon: float, floor: float) -> tuple[Lanes, Lanes]:
    """Return the weight and the target shift of the loss's quadratic majoriser at `error`.

    The epsilon-insensitive loss is the mean of |error - epsilon| and |error + epsilon|, minus a
    constant. Each term is bounded by a parabola. `floor` is the minimum magnitude of each, which
    smooths the loss at plus and minus `epsilon`.
    """
    above = 0.5 / select_max(abs(error - epsilon), floor)
    below = 0.5 / select_max(abs(error + epsilon), floor)
    return above + below, epsilon * (below - above) / (above + below)


@jit_helper
def compute_rbf(squared_distance: Lanes) -> Lanes:
    """Return exp(-squared_distance) to within 0.002, by repeated squaring."""
    value = select_max(1 - squared_distance * (1 / 256), 0)
    for _ in range(8):
        value *= value
    return value


@jit_helper
def accumulate_sums(
    sums: Float32Array, rows: Float32Array, weight: Float32Array, count: int
) -> None:
    """Add the products of the first `count` `rows`, each times its `weight`, to `sums`.

    Four rows are processed per pass, which reduces the reads of `sums`.
    """
    for a in range(0, count, 4):
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        index = 0
        for i in range(rows.shape[1]):
            weighted_a = load(weight, a) * load(rows, (a, i))
            weighted_b = load(weight, b) * load(rows, (b, i)) * (b - a)
            weighted_c = load(weight, c) * load(rows, (c, i)) * (c - b)
            weighted_d = load(weight, d) * load(rows, (d, i)) * (d - c)
            for j in range(i + 1):
                first = multiply_add(weighted_a, load(rows, (a, j)), load(sums, index))
                second = multiply_add(weighted_b, load(rows, (b, j)), first)
                third = multiply_add(weighted_c, load(rows, (c, j)), second)
                store_lanes(sums, index, multiply_add(weighted_d, load(rows, (d, j)), third))
                index += 1


@jit_helper
def _compute_dot_product(factor: Float32Array, a: int, b: int, count: int) -> Lanes:
    even, odd = broadcast_float(0), broadcast_float(0)
    for k in range(0, count - 1, 2):
        even = multiply_add(load(factor, a + k), load(factor, b + k), even)
        odd = multiply_add(load(factor, a + k + 1), load(factor, b + k + 1), odd)
    if count % 2:
        even = multiply_add(load(factor, a + count - 1), load(factor, b + count - 1), even)
    return even + odd


@jit_helper
def solve_ridge(
    sums: Float32Array, penalty: Float32Array, weights: Float32Array, work: Float32Array
) -> None:
    """Replace the prior in `weights` by the ridge solution for `sums`.

    `penalty[i]` penalises the offset of weight i from the prior. `work` is a buffer for the
    Cholesky factor, with the shape of `sums`.
    """
    inputs = weights.shape[0]
    last = count_triangle(inputs)
    for i in range(inputs):
        store_lanes(work, last + i, load(sums, last + i))
    for i in range(inputs):
        row_start = count_triangle(i)
        residual = load(work, last + i) - load(sums, row_start + i) * load(weights, i)
        for j in range(i):
            product = load(sums, row_start + j)
            residual -= product * load(weights, j)
            store_lanes(work, last + j, load(work, last + j) - product * load(weights, i))
        store_lanes(work, last + i, residual)
    for j in range(inputs):
        column = count_triangle(j)
        diagonal = load(sums, column + j)
        ridge = diagonal * RESOLUTION + penalty[j]
        pivot = diagonal + ridge - _compute_dot_product(work, column, column, j)
        inverse = 1 / compute_sqrt(select_max(pivot, ridge))
        store_lanes(work, column + j, inverse)
        for i in range(j + 1, inputs + 1):
            row_start = count_triangle(i)
            entry = load(work, row_start + j) if i == inputs else load(sums, row_start + j)
            remainder = entry - _compute_dot_product(work, row_start, column, j)
            store_lanes(work, row_start + j, remainder * inverse)
    for i in range(inputs - 1, -1, -1):
        row_start = count_triangle(i)
        offset = load(work, last + i) * load(work, row_start + i)
        store_lanes(weights, i, load(weights, i) + offset)
        for j in range(i):
            store_lanes(work, last + j, load(work, last + j) - offset * load(work, row_start + j))


@kernel
def _expand_features(
    samples: Float32Array, basis: Float32Array, gamma: float, rows: Float32Array
) -> None:
    """Write the linear, RBF and constant inputs of samples laid out as (blocks, features, 24)."""
    features = samples.shape[1]
    for block in range(len(samples)):
        for k in range(features):
            store_lanes(rows, (block, k), load(samples, (block, k)))
        for centre in range(len(basis)):
            distance = broadcast_float(0)
            for k in range(features):
                difference = load(samples, (block, k)) - basis[centre, k]
                distance = multiply_add(difference, difference, distance)
            store_lanes(rows, (block, features + centre), compute_rbf(distance * gamma))
        store_lanes(rows, (block, features + len(basis)), 1)


@kernel
def _learn_blocks(
    sums: Float32Array,
    weights: Float32Array,
    rows: Float32Array,
    sample_weights: Float32Array,
    epsilon: float,
    floor: float,
) -> None:
    target = len(weights)
    for block in range(len(rows)):
        error = load(rows, (block, target)) - predict(weights, rows[block], 0, target)
        weight, shift = compute_irls_weight(error, epsilon, floor)
        store_lanes(rows, (block, target), load(rows, (block, target)) + shift)
        store_lanes(sample_weights, block, load(sample_weights, block) * weight)
    accumulate_sums(sums, rows, sample_weights, len(rows))


@kernel
def _run_solver(
    sums: Float32Array, penalty: Float32Array, weights: Float32Array, work: Float32Array
) -> None:
    solve_ridge(sums, penalty, weights, work)


def _to_lane_blocks(values: Float64Array | Int64Array) -> Float32Array:
    """Reshape `values` from (samples, ...) to (blocks, ..., 24), padded with zeros."""
    padded = np.zeros((-(-len(values) // LANES) * LANES, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, LANES, *values.shape[1:]), 1, -1))


class OnlineSVR:
    """A single regression that uses the streaming model's kernels, with 24 samples per vector.

    It minimises |w|^2 / 2 + C * sum(max(|error| - epsilon, 0)) over a linear term, an RBF term
    exp(-gamma |x - basis|^2) and an unpenalised intercept. Standardise inputs and target first.

    Args:
        basis: RBF centres, (centres, features); may have no rows.
        gamma: RBF coefficient.
        C: Inverse regularisation strength.
        epsilon: Half-width of the insensitive zone.
        floor: Smoothing width of the loss.
    """

    def __init__(
        self, basis: Float64Array, gamma: float, C: float, epsilon: float, floor: float = 0.01
    ) -> None:
        self.basis = np.ascontiguousarray(basis, np.float32)
        self.gamma, self.C, self.epsilon, self.floor = gamma, C, epsilon, floor
        inputs = sum(basis.shape) + 1
        self.sums = allocate_sums(inputs)
        self.weights = np.zeros((inputs, LANES), np.float32)

    def _build_rows(self, samples: Float64Array) -> Float32Array:
        blocks = _to_lane_blocks(samples)
        rows = np.zeros((len(blocks), len(self.weights) + 1, LANES), np.float32)
        _expand_features(blocks, self.basis, float(self.gamma), rows)
        return rows

    def build_inputs(self, samples: Float64Array) -> Float32Array:
        """Return the linear, RBF and constant inputs of `samples`, as (samples, inputs)."""
        rows = np.moveaxis(self._build_rows(samples)[:, :-1], 1, -1)
        return rows.reshape(-1, len(self.weights))[: len(samples)]

    def learn_batch(
        self,
        samples: Float64Array,
        targets: Float64Array,
        sample_weights: Float64Array | None = None,
    ) -> None:
        """Add `samples` (n, features) and `targets` (n,) to the running sums.

        Each `sample_weights` value is multiplied by the IRLS weight of the sample's current error.
        """
        rows = self._build_rows(samples)
        rows[:, -1] = _to_lane_blocks(targets)
        weight = _to_lane_blocks(
            np.ones(len(samples)) if sample_weights is None else sample_weights
        )
        _learn_blocks(self.sums, self.weights, rows, weight, float(self.epsilon), float(self.floor))

    def decay_sums(self, factor: float) -> None:
        """Multiply the running sums by `factor`.

        A factor of 0, followed by `learn_batch` and `refresh_weights`, is one batch IRLS iteration.
        """
        self.sums *= factor

    def refresh_weights(self) -> None:
        """Recompute the weights from the running sums."""
        pooled = np.repeat(self.sums.sum(axis=1, keepdims=True), LANES, axis=1)
        penalty = np.full(len(self.weights), 1 / self.C, np.float32)
        penalty[-1] = 1e-12
        self.weights[:] = 0
        _run_solver(pooled, penalty, self.weights, np.empty_like(pooled))

    def predict(self, samples: Float64Array) -> Float64Array:
        """Return the predictions (n,) for `samples` (n, features)."""
        weights = self.weights[:, 0].astype(np.float64)
        return np.asarray(self.build_inputs(samples) @ weights, np.float64)
