"""Groups the rows of a table: factor scores, a CF-tree of them, then BIRCH's phases or FCM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.birch import phases
from busyhour.algorithms.birch.phases import OUTLIER_RADII, ClusteringFeatures
from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.factors import Factors, fit_factors
from busyhour.algorithms.fcm.cmeans import assign_points
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.fcm.validity import SearchResult, ValidityIndex, search_partitions
from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.distances import find_nearest

Method = Literal["birch", "fcm"]

MAX_LEAVES = 1000
MAX_FACTORS = 30  # a table that needs more is mostly noise
OUTLIER_ROUNDS = 2  # extreme outliers mask moderate ones
FUZZIFIERS = (1.15, 1.3, 1.5, 2.0)
WEIGHT_FLOOR = 0.5  # without a floor, one factor dominates and clusters in the others are lost


@dataclass(frozen=True)
class Grouping:
    """The clusters of a table's rows, with the diagnostics of both methods."""

    labels: Int64Array
    """Each row's nearest cluster, outliers included. Cluster 0 is the largest."""
    memberships: Float64Array
    distances: Float64Array
    """Distance from the cluster's centre over all standardised columns, in cluster radii."""
    factors: Factors
    scores: Float64Array
    feature_weights: Float64Array
    """One weight for each factor."""
    silhouette: float
    silhouettes: dict[int, float]
    """BIRCH's mean silhouette for each candidate cluster count."""
    search: SearchResult

    @property
    def outliers(self) -> NDArray[np.bool_]:
        """A mask of the rows more than `OUTLIER_RADII` from their cluster's centre."""
        return self.distances > OUTLIER_RADII


def group_rows(
    table: Float64Array,
    cluster_counts: Sequence[int],
    method: Method = "birch",
    *,
    variance_share: float | None = None,
    index: ValidityIndex = "xie_beni",
    fuzzifiers: Sequence[float] = FUZZIFIERS,
) -> Grouping:
    """Cluster the rows of a table, and select the cluster count.

    The diagnostics of both methods are always computed, because they are cheap on the CF-tree's
    leaves.

    Args:
        table: Observations, (rows, columns).
        cluster_counts: Candidate cluster counts.
        method: Algorithm that determines the final centres.
        variance_share: Fraction of the variance that the factors explain. None means 85% plus every
            factor of above-average variance (Kaiser's rule), which may be the only one that
            separates two groups.
        index: Validity index for FCM.
        fuzzifiers: Candidate fuzzifiers for FCM.
    """
    inliers = _find_inliers(table, variance_share)
    factors = _fit_factors(table, inliers, variance_share, rotate=True)
    scores = factors.compute_scores(table)
    points = factors.rescale_scores(scores)
    leaves = _build_leaves(points[inliers])
    cluster_counts = sorted({min(count, len(leaves.weights)) for count in cluster_counts})

    hierarchy = phases.cluster_leaves(leaves, cluster_counts)
    weights, _ = learn_feature_weights(leaves.centroids, leaves.weights, floor=WEIGHT_FLOOR)
    fcm_search = search_partitions(
        leaves.centroids,
        cluster_counts,
        fuzzifiers,
        sample_weights=leaves.weights,
        feature_weights=weights,
        index=index,
        random_starts=3,
    )
    if method == "birch":
        rows = phases.to_clustering_features(points[inliers])
        inlier_labels = phases.reassign_labels(rows, hierarchy.clusters.centroids)
        centres = rows.merge_by_label(inlier_labels).centroids
        metric = None
    else:
        centres, metric = fcm_search.best.centres, weights
    sizes = np.bincount(find_nearest(points[inliers], centres, metric))
    centres = centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    squared_distances, memberships = assign_points(points, centres, fcm_search.best.m, metric)
    labels = squared_distances.argmin(axis=1)
    distances = _compute_relative_distances(table, factors, labels, inliers)
    leaf_labels = np.unique(find_nearest(leaves.centroids, centres, metric), return_inverse=True)[1]
    silhouette = phases.compute_silhouette(leaves.compute_distances(), leaves.weights, leaf_labels)
    return Grouping(
        labels,
        memberships,
        distances,
        factors,
        scores,
        weights,
        silhouette,
        hierarchy.silhouettes,
        fcm_search,
    )


def _fit_factors(
    table: Float64Array, inliers: NDArray[np.bool_], variance_share: float | None, rotate: bool
) -> Factors:
    min_eigenvalue = (
        np.inf if variance_share else max(1.0, table.shape[1] / max(inliers.sum() - 1, 1))
    )
    return fit_factors(
        table,
        inliers,
        variance_share=variance_share or 0.85,
        min_eigenvalue=min_eigenvalue,
        max_factors=MAX_FACTORS,
        rotate=rotate,
    )


def _build_leaves(points: Float64Array) -> ClusteringFeatures:
    tree = CFTree(points.shape[1], MAX_LEAVES)
    # Tables are often sorted, which is the worst case for a CF-tree.
    tree.insert_points(np.random.default_rng(0).permutation(points))
    return phases.merge_close_leaves(ClusteringFeatures(*tree.get_leaves()), tree.threshold)


def _find_inliers(table: Float64Array, variance_share: float | None) -> NDArray[np.bool_]:
    """Return a mask of the rows outside outlier leaves. Outliers would bias the factors."""
    inliers = np.ones(len(table), bool)
    for _ in range(OUTLIER_ROUNDS):
        factors = _fit_factors(table, inliers, variance_share, rotate=False)
        points = factors.rescale_scores(factors.compute_scores(table))[inliers]
        leaves = _build_leaves(points)
        is_outlier = phases.find_outlier_leaves(leaves)
        if not is_outlier.any():
            break
        inliers[inliers] = ~is_outlier[find_nearest(points, leaves.centroids)]
    return inliers


def _compute_relative_distances(
    table: Float64Array, factors: Factors, labels: Int64Array, inliers: NDArray[np.bool_]
) -> Float64Array:
    """Return distances in cluster radii over all columns, since the factors can miss an anomaly."""
    scale, squared = factors.scale.copy(), np.empty(len(table))
    if (
        constant := np.isinf(scale)
    ).any():  # constant among inliers, but possibly not among outliers
        scale[constant] = fit_factors(table[:, constant], rotate=False).scale
    for label in range(labels.max() + 1):
        members = labels == label
        rows = table[members] - factors.mean
        rows /= scale
        rows -= rows.mean(axis=0, where=inliers[members, None])
        squared[members] = np.einsum("ik,ik->i", rows, rows)
    sizes, scatters = np.bincount(labels, inliers), np.bincount(labels, squared * inliers)
    radii = phases.compute_radii(sizes.astype(float), scatters.astype(float))
    return np.asarray(np.sqrt(squared) / np.maximum(radii, 1e-6)[labels])
