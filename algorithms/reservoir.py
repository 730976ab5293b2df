"""A bounded sample of a weighted stream: Duffield, Lund and Thorup's priority sampling (2007)."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array


class Reservoir:
    """A priority sample of at most `size` rows of `width` columns, drawn with `seed`."""

    def __init__(self, width: int, size: int, seed: int) -> None:
        self._capacity, self._random = size, np.random.default_rng(seed)
        self._rows = np.empty((0, width))
        self._weights = np.empty((2, 0))  # sample weights, then priorities
        self._count, self._threshold = 0, 0.0

    def add_rows(self, rows: Float64Array, sample_weights: Float64Array) -> None:
        """Add `rows` (n, width) with `sample_weights` (n,) to the stream."""
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self._rows):
            allocated_rows = max(self._count, min(2 * self._count, 2 * self._capacity))
            extra_rows = allocated_rows - len(self._rows)
            self._rows = np.pad(self._rows, ((0, extra_rows), (0, 0)))
            self._weights = np.pad(self._weights, ((0, 0), (0, extra_rows)))
        self._rows[start : self._count] = rows
        priorities = sample_weights / (1 - self._random.random(len(rows)))
        self._weights[:, start : self._count] = sample_weights, priorities
        if self._count >= 2 * self._capacity:
            self._trim_to_capacity()

    def decay_weights(self, factor: float) -> None:
        """Multiply the weights of all previous rows by `factor`."""
        self._weights *= factor
        self._threshold *= factor

    def get_sample(self) -> tuple[Float64Array, Float64Array]:
        """Return the sampled rows, with weights for unbiased estimates of stream totals."""
        self._trim_to_capacity()
        weights = np.maximum(self._weights[0, : self._count], self._threshold)
        return self._rows[: self._count], weights

    def _trim_to_capacity(self) -> None:
        if self._count > self._capacity:
            order = np.argsort(-self._weights[1, : self._count], kind="stable")
            self._threshold = max(self._threshold, float(self._weights[1, order[self._capacity]]))
            retained, self._count = order[: self._capacity], self._capacity
            self._rows, self._weights = self._rows[retained], self._weights[:, retained]
