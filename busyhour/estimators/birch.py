"""BIRCH as a scikit-learn clusterer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from busyhour.algorithms.birch import phases
from busyhour.algorithms.birch.phases import OUTLIER_RADII, ClusteringFeatures
from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.deduplication import deduplicate_rows
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.estimators.clusterer import Clusterer, match_centres, validate_cluster_counts
from busyhour.estimators.inputs import validate_fit_input

MAX_LEAVES_LIMIT = 5000  # the global phase stores all pairwise distances


class Birch(Clusterer):
    """BIRCH with all its phases (Zhang, Ramakrishnan and Livny, 1996).

    A CF-tree summarises the samples. Outlier leaves are excluded, close leaves are merged, and the
    rest are clustered by weighted Ward linkage. `fit` then reassigns the samples to the centres.

    Parameters
    ----------
    n_clusters
        The cluster count, or candidates to select from by silhouette. None means 2 to 12.
    threshold
        The initial radius threshold of a leaf. It increases automatically to satisfy `max_leaves`.
    max_leaves, branching_factor, leaf_capacity
        The maximum number of leaves, of entries per inner node, and of entries per bottom node.
    half_life
        Half-life of the weights in samples, for `partial_fit` and `learn_one`. None disables decay.

    Attributes
    ----------
    cluster_centers_, cluster_radii_
        The centre and the RMS radius of each cluster.
    labels_, outliers_
        For the last samples fitted: the nearest centre, and whether it is over three radii away.
    subcluster_centers_, subcluster_weights_, threshold_
        The centroids and weights of the tree's leaves, and its radius threshold.
    silhouettes_
        The mean silhouette of each candidate cluster count.
    """

    def __init__(
        self,
        n_clusters: int | Sequence[int] | None = None,
        *,
        threshold: float | None = None,
        max_leaves: int = 1000,
        branching_factor: int = 31,
        leaf_capacity: int = 31,
        half_life: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.threshold = threshold
        self.max_leaves = max_leaves
        self.branching_factor = branching_factor
        self.leaf_capacity = leaf_capacity
        self.half_life = half_life

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster `X` (samples, features) with optional `sample_weight`. `y` is ignored."""
        samples, weights = validate_fit_input(self, X, sample_weight, reset=True)
        points, point_weights = deduplicate_rows(samples, weights)
        self._reset_stream(points, point_weights)
        self._recluster_leaves(ClusteringFeatures(*self._tree.get_leaves()), None)
        self._label_points(points)
        inliers = phases.to_clustering_features(points, point_weights).select_rows(~self.outliers_)
        labels = phases.reassign_labels(inliers, self.cluster_centers_)
        self._set_clusters(inliers.merge_by_label(labels), None)
        self._label_points(samples)
        return self

    def _create_tree(self) -> CFTree:
        if self.max_leaves > MAX_LEAVES_LIMIT:
            raise ValueError(
                f"max_leaves must be at most {MAX_LEAVES_LIMIT}, not {self.max_leaves}"
            )
        sizes = self.branching_factor, self.leaf_capacity
        return CFTree(self.n_features_in_, self.max_leaves, self.threshold, *sizes)

    def _recluster_leaves(self, leaves: ClusteringFeatures, previous: Float64Array | None) -> None:
        self.subcluster_centers_, self.subcluster_weights_, _ = leaves
        self.threshold_ = self._tree.threshold
        leaves = phases.merge_close_leaves(leaves, self.threshold_)
        counts, inliers = (
            validate_cluster_counts(self.n_clusters),
            ~phases.find_outlier_leaves(leaves),
        )
        clustering = phases.cluster_leaves(
            leaves.select_rows(inliers) if inliers.sum() >= counts[0] else leaves, counts
        )
        self.silhouettes_ = clustering.silhouettes
        self._set_clusters(clustering.clusters, previous)

    def _set_clusters(self, clusters: ClusteringFeatures, previous: Float64Array | None) -> None:
        order = np.argsort(-clusters.weights, kind="stable")
        order = order[match_centres(previous, clusters.centroids[order])]
        self.cluster_centers_ = clusters.centroids[order]
        self.cluster_radii_ = phases.compute_radii(clusters.weights, clusters.scatters)[order]

    def _label_points(self, points: Float64Array) -> None:
        super()._label_points(points)
        deviations = self.cluster_centers_[self.labels_]
        deviations -= points
        max_distance = OUTLIER_RADII * self.cluster_radii_[self.labels_]
        self.outliers_ = np.einsum("ik,ik->i", deviations, deviations) > max_distance**2
