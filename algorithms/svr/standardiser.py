"""Standardisation of a regression's inputs and target to mean 0 and variance 1."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array


class Standardiser:
    """A z-score transform fitted to `table` with `sample_weights`.

    The target is the last column. A constant column is only centred.
    """

    def __init__(self, table: Float64Array, sample_weights: Float64Array | None = None) -> None:
        self.mean = np.average(table, 0, sample_weights)
        std = np.sqrt(np.average(np.square(table - self.mean), 0, sample_weights))
        self.scale = np.where(std > 1e-12 * np.abs(self.mean), std, 1.0)

    def __call__(self, table: Float64Array) -> Float64Array:
        """Return the z-scores of `table`, whose target column is optional."""
        width = table.shape[1]
        return (table - self.mean[:width]) / self.scale[:width]

    def unscale_target(self, standardised: Float64Array) -> Float64Array:
        """Convert `standardised` target values to the original units."""
        return np.asarray(standardised * self.scale[-1] + self.mean[-1])
