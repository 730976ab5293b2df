"""Fuzzy c-means as a scikit-learn clusterer."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from busyhour.algorithms.birch.phases import ClusteringFeatures, to_clustering_features
from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.deduplication import deduplicate_rows
from busyhour.algorithms.fcm.cmeans import (
    FuzzyPartition,
    Initialization,
    compute_memberships,
    fit_fuzzy_cmeans,
)
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.fcm.validity import ValidityIndex, compute_validity, search_partitions
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import as_floats
from busyhour.estimators.clusterer import Clusterer, match_centres, validate_cluster_counts
from busyhour.estimators.inputs import validate_fit_input, validate_predict_input

MAX_SEARCH_SAMPLES = 5000


class FuzzyCMeans(Clusterer):
    """Fuzzy c-means (Bezdek, 1981) with learned feature weights (Wang, Wang and Wang, 2004).

    `fit` searches on up to 5,000 of the samples, then converges on them all. `partial_fit` and
    `learn_one` cluster the weighted leaves of a CF-tree.

    Parameters
    ----------
    n_clusters, m
        The cluster count and the fuzzifier, or candidates for each. None means 2 to 12 clusters.
    feature_weights
        "learn", one weight for each feature, or None for plain FCM.
    weight_floor
        The minimum learned weight. With 0, most weights usually become 0.
    init
        "hill_climbing", "random", or centres.
    n_init
        Initialisations per (m, c): `init`, then random ones. The lowest objective is retained.
    index
        The validity index that ranks the candidates: "xie_beni", "partition_coefficient",
        "partition_entropy" or "fukuyama_sugeno".
    tol, max_iter
        Stop when no centre moves by more than `tol` times the samples' RMS radius, or after
        `max_iter` iterations.
    max_leaves, half_life
        The CF-tree's maximum leaf count, and the half-life of its weights in samples.
    random_state
        Seed of the random initialisations and of the sample pairs that the feature weights are
        fitted to.

    Attributes
    ----------
    cluster_centers_, feature_weights_, m_, objective_, n_iter_
        The selected partition's centres, weights, fuzzifier, objective and iteration count.
    labels_, memberships_
        For the last samples fitted.
    validity_
        The four validity indices.
    trials_
        Each evaluated (m, c), with its validity indices.
    n_distinct_
        The number of non-coincident centres. If it is below the cluster count, reduce `m`.
    """

    def __init__(
        self,
        n_clusters: int | Sequence[int] | None = None,
        m: float | Sequence[float] = (1.3, 1.5, 2.0),
        *,
        feature_weights: Literal["learn"] | Sequence[float] | None = "learn",
        weight_floor: float = 0.5,
        init: Initialization = "hill_climbing",
        n_init: int = 3,
        index: ValidityIndex = "xie_beni",
        tol: float = 1e-4,
        max_iter: int = 300,
        max_leaves: int = 1000,
        half_life: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.feature_weights = feature_weights
        self.weight_floor = weight_floor
        self.init = init
        self.n_init = n_init
        self.index = index
        self.tol = tol
        self.max_iter = max_iter
        self.max_leaves = max_leaves
        self.half_life = half_life
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (samples, features) with optional `sample_weight`. `y` is ignored."""
        samples, weights = validate_fit_input(self, X, sample_weight, reset=True)
        points, point_weights = deduplicate_rows(samples, weights)
        self._reset_stream(points, point_weights)
        self._recluster_leaves(
            to_clustering_features(points[:MAX_SEARCH_SAMPLES], point_weights[:MAX_SEARCH_SAMPLES]),
            None,
        )
        if len(points) > MAX_SEARCH_SAMPLES:
            centres = self.cluster_centers_
            options = self._build_fit_options(point_weights, self.feature_weights_)
            partition = fit_fuzzy_cmeans(points, len(centres), self.m_, start=centres, **options)
            self._set_partition(partition, None)
        self._label_points(samples)
        return self

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the memberships of the rows of `X`, (samples, clusters)."""
        points = validate_predict_input(self, X)
        return compute_memberships(points, self.cluster_centers_, self.m_, self.feature_weights_)

    def _create_tree(self) -> CFTree:
        return CFTree(self.n_features_in_, self.max_leaves)

    def _get_metric_weights(self) -> Float64Array:
        return self.feature_weights_

    def _label_points(self, points: Float64Array) -> None:
        super()._label_points(points)
        self.memberships_ = compute_memberships(
            points, self.cluster_centers_, self.m_, self._get_metric_weights()
        )

    def _resolve_feature_weights(self, leaves: ClusteringFeatures) -> Float64Array | None:
        if not isinstance(self.feature_weights, str):
            return None if self.feature_weights is None else as_floats(self.feature_weights)
        if self.feature_weights != "learn":
            raise ValueError(
                f"feature_weights must be 'learn', None or numbers, not {self.feature_weights!r}"
            )
        return learn_feature_weights(
            leaves.centroids, leaves.weights, floor=self.weight_floor, seed=self.random_state
        ).weights

    def _recluster_leaves(self, leaves: ClusteringFeatures, previous: Float64Array | None) -> None:
        has_initial_centres = not isinstance(self.init, str)
        use_initial_count = has_initial_centres and self.n_clusters is None
        result = search_partitions(
            leaves.centroids,
            [len(self.init)] if use_initial_count else validate_cluster_counts(self.n_clusters),
            np.atleast_1d(self.m).tolist(),
            index=self.index,
            start=self.init,
            random_starts=0 if has_initial_centres else self.n_init - 1,
            seed=self.random_state,
            **self._build_fit_options(leaves.weights, self._resolve_feature_weights(leaves)),
        )
        self.trials_ = result.trials
        self._set_partition(result.best, previous)

    def _build_fit_options(
        self, sample_weights: Float64Array, feature_weights: Float64Array | None
    ) -> dict[str, Any]:
        limits = {"tolerance": self.tol, "max_iterations": self.max_iter}
        return {"sample_weights": sample_weights, "feature_weights": feature_weights, **limits}

    def _set_partition(self, best: FuzzyPartition, previous: Float64Array | None) -> None:
        self.cluster_centers_ = best.centres[match_centres(previous, best.centres)]
        self.feature_weights_, self.m_, self.n_iter_ = best.feature_weights, best.m, best.iterations
        self.objective_, self.n_distinct_ = best.objective, best.distinct_count
        self.validity_ = compute_validity(best)
