"""The base class of the BIRCH and fuzzy c-means estimators."""

from typing import Any, Self

import numpy as np
from river.base import Clusterer as RiverClusterer
from scipy.optimize import linear_sum_assignment
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)

from busyhour.algorithms.birch.phases import ClusteringFeatures
from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.arrays import as_points, as_sample_weights
from busyhour.algorithms.kernels.distances import compute_squared_distances, find_nearest
from busyhour.estimators.inputs import validate_fit_input, validate_predict_input
from busyhour.estimators.streaming import Example, Streaming

DECAYS_PER_HALF_LIFE = 8
RECLUSTER_EVERY = 1000


def validate_cluster_counts(n_clusters: Any) -> list[int]:
    """Validate `n_clusters`, and return its distinct values in ascending order."""
    counts = np.atleast_1d(range(2, 13) if n_clusters is None else n_clusters)
    if counts.dtype.kind not in "iu" or not len(counts) or counts.min() < 1:
        raise ValueError(f"n_clusters must be None, or positive integers, not {n_clusters!r}")
    return sorted(set(counts.tolist()))


def match_centres(previous: Float64Array | None, centres: Float64Array) -> Int64Array:
    """Return the permutation of `centres` that best matches the `previous` centres' indices."""
    order = np.arange(len(centres))
    if previous is None:
        return order
    _, matches = linear_sum_assignment(compute_squared_distances(previous[: len(centres)], centres))
    return np.asarray(np.r_[matches, np.delete(order, matches)])


@RiverClusterer.register
class Clusterer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    Streaming,
):
    """A centre-based clusterer that supports streaming through a CF-tree."""

    half_life: float | None
    cluster_centers_: Float64Array

    def _create_tree(self) -> CFTree:
        raise NotImplementedError

    def _recluster_leaves(self, leaves: ClusteringFeatures, previous: Float64Array | None) -> None:
        """Set the centres from `leaves`, preserving the labels of the `previous` centres."""
        raise NotImplementedError

    def _get_metric_weights(self) -> Float64Array | None:
        return None

    def _label_points(self, points: Float64Array) -> None:
        self.labels_ = find_nearest(points, self.cluster_centers_, self._get_metric_weights())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _reset_stream(
        self, points: Float64Array | None = None, weights: Float64Array | None = None
    ) -> None:
        """Create a new CF-tree, initialised with `points` and `weights` if they are given."""
        if self.half_life is not None and not self.half_life > 0:
            raise ValueError(f"half_life must be None, or above 0, not {self.half_life}")
        self._feature_keys = None
        self._tree, self._sample_count, self._next_recluster = self._create_tree(), 0, 0
        if points is not None:
            self._tree.insert_points(points, weights)
            self._sample_count, self._next_recluster = len(points), len(points) + 1

    def _learn_batch(self, points: Float64Array, weights: Float64Array) -> None:
        if self.half_life is None:
            self._tree.insert_points(points, weights)
        else:
            period = int(min(max(self.half_life // DECAYS_PER_HALF_LIFE, 1), 2**53))
            cuts = np.arange(-self._sample_count % period, len(points), period)
            for chunk_index, rows in enumerate(np.split(np.arange(len(points)), cuts)):
                if chunk_index:
                    self._tree.decay_weights(0.5 ** (period / self.half_life))
                self._tree.insert_points(points[rows], weights[rows])
        self._sample_count += len(points)

    def _refresh_clusters(self) -> None:
        if len(self._tree):
            leaves = ClusteringFeatures(*self._tree.get_leaves())
            self._recluster_leaves(leaves, vars(self).get("cluster_centers_"))
            interval = min(self._sample_count // 10 + 1, RECLUSTER_EVERY)
            self._next_recluster = self._sample_count + interval

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Insert `X` with `sample_weight` into the CF-tree, and recluster. `y` is ignored."""
        is_first_call = not hasattr(self, "_tree")
        points, weights = validate_fit_input(self, X, sample_weight, reset=is_first_call)
        if is_first_call:
            self._reset_stream()
        self._learn_batch(points, weights)
        self._refresh_clusters()
        if self.__sklearn_is_fitted__():
            self._label_points(points)
        return self

    def predict(self, X: Any) -> Int64Array:
        """Return the index of the nearest centre for each row of `X` (samples, features)."""
        points = validate_predict_input(self, X)
        return find_nearest(points, self.cluster_centers_, self._get_metric_weights())

    def transform(self, X: Any) -> Float64Array:
        """Return the distance from each row of `X` to each centre, (samples, clusters)."""
        points = validate_predict_input(self, X)
        return np.sqrt(
            compute_squared_distances(points, self.cluster_centers_, self._get_metric_weights())
        )

    def learn_one(self, x: Example, w: float = 1.0) -> None:
        """Learn the example `x` with weight `w`.

        The leaves are reclustered whenever the stream has grown by 10%, or by 1,000 examples.
        """
        if not hasattr(self, "_tree"):
            self.n_features_in_ = len(x)
            self._reset_stream()
        self._learn_batch(as_points([self._to_feature_row(x)]), as_sample_weights([w], 1))
        if self._sample_count >= self._next_recluster:
            self._refresh_clusters()

    def predict_one(self, x: Example) -> int:
        """Return the index of the centre nearest to the example `x`, or 0 before any learning."""
        if not self.__sklearn_is_fitted__():
            return 0
        points = as_points([self._to_feature_row(x)])
        return int(find_nearest(points, self.cluster_centers_, self._get_metric_weights())[0])
