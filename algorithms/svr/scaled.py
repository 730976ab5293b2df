"""The online SVR with its scaling and RBF basis chosen from data."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.deduplication import deduplicate_rows
from busyhour.algorithms.fcm.cmeans import fit_fuzzy_cmeans
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.svr.online import OnlineSVR
from busyhour.algorithms.svr.standardiser import Standardiser

# The loss's smoothing width in each iteration; large values converge faster. The last also applies
# to streaming updates, which process each sample once, and bounds the weight of any one sample.
FLOORS = (1.0, 0.7, 0.5, 0.35, 0.25, 0.2, 0.2)
TRIAL_FITS, TRIAL_ROWS = 2, 3000
PROBES, PROBE_STEP = 480, 0.25
MIN_RELEVANCE = 0.2
CHUNK_ROWS = 1200


class Hyperparameters(NamedTuple):
    """The parameters of `OnlineSVR`, the number of RBF centres and the seed that selects them."""

    C: float
    epsilon: float
    gamma: float
    centres: int
    seed: int


class ScaledSVR:
    """An online SVR with `parameters`, initially fitted to `table` and `sample_weights`.

    A table's columns are the unscaled inputs followed by the target.
    """

    def __init__(
        self, table: Float64Array, sample_weights: Float64Array, parameters: Hyperparameters
    ) -> None:
        table, sample_weights = deduplicate_rows(table, sample_weights)
        self._standardiser = Standardiser(table, sample_weights)
        self._relevance = np.ones(table.shape[1] - 1)
        for _ in range(TRIAL_FITS if parameters.centres else 0):
            self._fit(table[:TRIAL_ROWS], sample_weights[:TRIAL_ROWS], parameters, FLOORS[:1])
            self._relevance = self._estimate_curvature(self._scale_inputs(table[:PROBES, :-1]))
        self._fit(table, sample_weights, parameters, FLOORS)

    def learn_batch(
        self, table: Float64Array, sample_weights: Float64Array, decay_factor: float
    ) -> None:
        """Multiply past weights by `decay_factor`, then learn `table` with `sample_weights`."""
        self._svr.decay_sums(decay_factor)
        for start in range(0, len(table), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            standardised = self._standardiser(table[rows])
            self._svr.learn_batch(
                standardised[:, :-1] * self._relevance, standardised[:, -1], sample_weights[rows]
            )
        self._svr.refresh_weights()

    def predict(self, samples: Float64Array) -> Float64Array:
        """Return the predictions (n,) for `samples` (n, features), in the target's units."""
        chunks = np.split(self._scale_inputs(samples), range(CHUNK_ROWS, len(samples), CHUNK_ROWS))
        return self._standardiser.unscale_target(np.concatenate([*map(self._svr.predict, chunks)]))

    def _scale_inputs(self, samples: Float64Array) -> Float64Array:
        return self._standardiser(samples) * self._relevance

    def _fit(
        self,
        table: Float64Array,
        sample_weights: Float64Array,
        parameters: Hyperparameters,
        floors: tuple[float, ...],
    ) -> None:
        basis = _select_basis(self._scale_inputs(table[:, :-1]), sample_weights, parameters)
        self._svr = OnlineSVR(basis, parameters.gamma, parameters.C, parameters.epsilon)
        for floor in floors:
            self._svr.floor = floor
            self.learn_batch(table, sample_weights, decay_factor=0)

    def _estimate_curvature(self, inputs: Float64Array) -> Float64Array:
        """Return the variation of the fit's slope along each input, relative to the RMS.

        The basis is small, so it should not cover inputs that the linear term already fits.
        """
        steps = PROBE_STEP * np.diag(self._relevance)
        baseline = self._svr.predict(inputs)
        differences = [self._svr.predict(inputs + step) for step in steps] - baseline
        variation = differences.std(axis=1) + 1e-6
        return np.asarray(np.maximum(variation / np.sqrt(np.mean(variation**2)), MIN_RELEVANCE))


def _select_basis(
    inputs: Float64Array, sample_weights: Float64Array, parameters: Hyperparameters
) -> Float64Array:
    """Return RBF centres from fuzzy c-means on the leaves of a CF-tree of `inputs`."""
    if len(inputs) <= parameters.centres or not parameters.centres:
        return inputs[: parameters.centres]
    tree = CFTree(inputs.shape[1], 10 * parameters.centres)
    tree.insert_points(inputs, sample_weights)
    leaves, weights, _ = tree.get_leaves()
    return fit_fuzzy_cmeans(
        leaves,
        parameters.centres,
        1.1,
        sample_weights=weights,
        start="random",
        seed=parameters.seed,
        tolerance=0.03,
    ).centres
