"""The online SVR as a scikit-learn and river regressor."""

from typing import Any, Self

import numpy as np
from river.base import Regressor as RiverRegressor
from sklearn.base import RegressorMixin

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import as_points, as_sample_weights
from busyhour.algorithms.reservoir import Reservoir
from busyhour.algorithms.svr.scaled import Hyperparameters, ScaledSVR
from busyhour.estimators.inputs import validate_predict_input, validate_regression_input
from busyhour.estimators.streaming import Example, Streaming

REBUILD_GROWTH = 0.25
MIN_RELATIVE_WEIGHT = 1e-6


@RiverRegressor.register
class OnlineSVR(RegressorMixin, Streaming):  # type: ignore[misc]
    """The streaming model's epsilon-SVR: a linear and an RBF term, solved in the primal.

    Memory use and the cost per sample are constant. Each sample updates running sums. Whenever
    the stream has grown by 25%, or by one half-life, the scaling, the RBF basis and the sums are
    recomputed from a bounded reservoir sample.

    Parameters
    ----------
    C, epsilon, gamma
        As in scikit-learn's SVR, in standardised units. For `gamma`, None means 2 / features.
    n_basis
        The number of RBF centres, selected from a CF-tree's leaves. 0 gives a linear model.
    half_life
        Half-life of the weights in samples, for `partial_fit` and `learn_one`. None disables decay.
    memory
        The size of the reservoir sample.
    refresh_every
        The maximum number of samples between weight updates, independent of the batch size.
    random_state
        Seed of the reservoir sampling and of the selection of the RBF centres.

    Attributes
    ----------
    n_samples_seen_
        The number of samples learned so far.
    """

    def __init__(
        self,
        C: float = 3.0,
        epsilon: float = 0.1,
        *,
        gamma: float | None = None,
        n_basis: int = 150,
        half_life: float | None = None,
        memory: int = 10_000,
        refresh_every: int = 24,
        random_state: int = 0,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.gamma = gamma
        self.n_basis = n_basis
        self.half_life = half_life
        self.memory = memory
        self.refresh_every = refresh_every
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_svr")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X` and `y` with optional `sample_weight`. Streaming updates can follow."""
        table, weights = validate_regression_input(self, X, y, sample_weight, reset=True)
        self._reset_stream()
        self.n_samples_seen_ = len(table)
        self._rebuild_model(table, weights)
        self._reservoir.add_rows(table, weights)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Update the model with `X` (samples, features), `y` and optional `sample_weight`."""
        is_first_call = not hasattr(self, "_waiting")
        table, weights = validate_regression_input(self, X, y, sample_weight, reset=is_first_call)
        if is_first_call:
            self._reset_stream()
        self._learn_batch(table, weights)
        return self

    def predict(self, X: Any) -> Float64Array:
        """Return the predicted target of each row of `X` (samples, features)."""
        samples = validate_predict_input(self, X)
        return self._svr.predict(samples)

    def learn_one(self, x: Example, y: float, w: float = 1.0) -> None:
        """Update the model with the example `x`, its target `y` and its weight `w`."""
        if not hasattr(self, "_waiting"):
            self.n_features_in_ = len(x)
            self._reset_stream()
        self._learn_batch(as_points([[*self._to_feature_row(x), y]]), as_sample_weights([w], 1))

    def predict_one(self, x: Example) -> float:
        """Return the predicted target of the example `x`, or 0.0 before any learning."""
        if not self.__sklearn_is_fitted__():
            return 0.0
        return float(self._svr.predict(as_points([self._to_feature_row(x)]))[0])

    def _reset_stream(self) -> None:
        positive = self.C, self.gamma, self.half_life, self.memory, self.refresh_every
        if not all(v is None or v > 0 for v in positive) or min(self.epsilon, self.n_basis) < 0:
            raise ValueError(
                "epsilon and n_basis must be at least 0, and C, gamma, half_life, memory and "
                f"refresh_every must be above 0: got {self!r}"
            )
        self._feature_keys = None
        self._waiting = np.empty((0, self.n_features_in_ + 2))  # inputs, target, weight
        self._reservoir = Reservoir(self.n_features_in_ + 1, self.memory, self.random_state)
        self.n_samples_seen_, self._next_rebuild = 0, 0.0

    def _learn_batch(self, table: Float64Array, weights: Float64Array) -> None:
        pending = np.r_[self._waiting, np.c_[table, weights][weights > 0]]
        while len(pending) >= (size := min(self.refresh_every, 1 + self.n_samples_seen_ // 8)):
            table, weights, pending = pending[:size, :-1], pending[:size, -1], pending[size:]
            self.n_samples_seen_ += size
            decay_factor = 0.5 ** (size / (self.half_life or np.inf))
            self._reservoir.decay_weights(decay_factor)
            self._reservoir.add_rows(table, weights)
            if self.n_samples_seen_ >= self._next_rebuild:
                table, weights = self._reservoir.get_sample()
                significant = weights > MIN_RELATIVE_WEIGHT * weights.max()
                self._rebuild_model(table[significant], weights[significant])
            else:
                self._svr.learn_batch(table, weights, decay_factor)
        self._waiting = pending.copy()

    def _rebuild_model(self, table: Float64Array, weights: Float64Array) -> None:
        interval = min(REBUILD_GROWTH * self.n_samples_seen_, self.half_life or np.inf)
        self._next_rebuild = self.n_samples_seen_ + interval
        gamma = self.gamma or 2 / self.n_features_in_
        parameters = Hyperparameters(self.C, self.epsilon, gamma, self.n_basis, self.random_state)
        self._svr = ScaledSVR(table, weights, parameters)
