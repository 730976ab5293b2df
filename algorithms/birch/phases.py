"""BIRCH's later phases: leaf merging, weighted global clustering and point reassignment."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.distances import compute_squared_distances, find_nearest

OUTLIER_RADII = 3.0
MERGE_DISTANCE_RATIO = 0.5  # leaves nearer than this many thresholds are merged


class ClusteringFeatures(NamedTuple):
    """Clustering features: centroids (n, d), weights and summed squared deviations."""

    centroids: Float64Array
    weights: Float64Array
    scatters: Float64Array

    def select_rows(self, mask: NDArray[np.bool_]) -> ClusteringFeatures:
        """Return the features where `mask` is true."""
        return ClusteringFeatures(self.centroids[mask], self.weights[mask], self.scatters[mask])

    def merge_by_label(self, labels: Int64Array) -> ClusteringFeatures:
        """Return one summed feature for each distinct value of `labels`, in ascending order."""
        _, labels = np.unique(labels, return_inverse=True)
        weights = np.bincount(labels, self.weights).astype(float)
        moments = [np.bincount(labels, self.weights * column) for column in self.centroids.T]
        centroids = np.column_stack(moments) / weights[:, None]
        deviations = centroids[labels]
        deviations -= self.centroids
        scatters = self.scatters + self.weights * np.einsum("ik,ik->i", deviations, deviations)
        return ClusteringFeatures(centroids, weights, np.bincount(labels, scatters).astype(float))

    def compute_distances(self) -> Float64Array:
        """Return the RMS distance between the points of each pair of features, (n, n)."""
        variances = self.scatters / self.weights
        squared = compute_squared_distances(self.centroids, self.centroids)
        return np.asarray(np.sqrt(squared + variances + variances[:, None]))


def compute_radii(weights: Float64Array, scatters: Float64Array) -> Float64Array:
    """Return each cluster's radius from its `weights` and `scatters`.

    The pooled radius is the lower bound, because an estimate from few points is unreliable.
    """
    return np.asarray(np.sqrt(np.maximum(scatters / weights, scatters.sum() / weights.sum())))


def to_clustering_features(
    points: Float64Array, weights: Float64Array | None = None
) -> ClusteringFeatures:
    """Return one clustering feature for each of `points`, with `weights` (default 1)."""
    count = len(points)
    return ClusteringFeatures(
        points, np.ones(count) if weights is None else weights, np.zeros(count)
    )


def find_outlier_leaves(leaves: ClusteringFeatures) -> NDArray[np.bool_]:
    """Return a mask of the `leaves` with a low weight and an atypically high neighbour distance."""
    total_weight = leaves.weights.sum()
    min_weight = min(np.clip(total_weight / 50, 3, 30), total_weight / 5)
    distances = leaves.compute_distances()
    order = np.argsort(distances, axis=1)
    neighbour_rank = (leaves.weights[order].cumsum(axis=1) >= min_weight).argmax(axis=1)
    rows = np.arange(len(order))
    neighbour_distance = distances[rows, order[rows, neighbour_rank]]
    typical_distance = np.quantile(
        neighbour_distance, 0.75, weights=leaves.weights, method="inverted_cdf"
    )
    return np.asarray(
        (leaves.weights < min_weight)
        & (neighbour_distance > OUTLIER_RADII * typical_distance)
        & (typical_distance > 0)
    )


def merge_close_leaves(leaves: ClusteringFeatures, threshold: float) -> ClusteringFeatures:
    """Merge `leaves` into higher-weight ones within `MERGE_DISTANCE_RATIO * threshold`.

    This rejoins leaves that a node split has separated.
    """
    squared_distances = compute_squared_distances(leaves.centroids, leaves.centroids)
    close = squared_distances <= (MERGE_DISTANCE_RATIO * threshold) ** 2
    labels = np.full(len(close), -1)
    for leaf in np.argsort(-leaves.weights, kind="stable"):
        if labels[leaf] < 0:
            labels[close[leaf] & (labels < 0)] = leaf
    return leaves.merge_by_label(labels)


def cut_ward_hierarchy(leaves: ClusteringFeatures, counts: Iterable[int]) -> dict[int, Int64Array]:
    """Return the labels of `leaves` under Ward linkage, for each cluster count in `counts`."""
    requested_counts, weights = set(counts), leaves.weights.copy()
    cost = compute_squared_distances(leaves.centroids, leaves.centroids).copy()
    cost *= weights * weights[:, None] / (weights + weights[:, None])
    np.fill_diagonal(cost, np.inf)
    nearest_cluster, labels, cuts = cost.argmin(axis=1), np.arange(len(cost)), {}
    active = np.ones(len(cost), bool)
    for count in range(len(cost), min(requested_counts) - 1, -1):
        if count in requested_counts:
            cuts[count] = np.unique(labels, return_inverse=True)[1]
        if count == 1:
            break
        target = int(cost[np.arange(len(cost)), nearest_cluster].argmin())
        source = nearest_cluster[target]
        a, b = weights[target], weights[source]
        merged = (a + weights) * cost[target] + (b + weights) * cost[source]  # Lance and Williams
        merged_cost = (merged - weights * cost[target, source]) / (a + b + weights)
        cost[target] = cost[:, target] = merged_cost
        cost[source] = cost[:, source] = np.inf
        weights[target], active[source] = a + b, False
        labels[labels == source] = target
        stale = active & ((nearest_cluster == target) | (nearest_cluster == source))
        stale[target] = True
        nearest_cluster[stale] = cost[stale].argmin(axis=1)
    return cuts


def compute_silhouette(distances: Float64Array, weights: Float64Array, labels: Int64Array) -> float:
    """Return Rousseeuw's mean silhouette of a clustering of leaves.

    Args:
        distances: Pairwise distances, (n, n).
        weights: Number of points that each leaf represents, (n,).
        labels: Cluster index of each leaf, (n,).
    """
    is_member = labels[:, None] == np.arange(labels.max() + 1)
    if is_member.shape[1] < 2:
        return 0.0
    members = is_member * weights[:, None]
    sums, sizes = distances @ members, members.sum(axis=0)
    other_weight = sizes[labels] - np.minimum(weights, 1)
    intra_distance = sums[is_member] / np.where(other_weight > 0, other_weight, 1)
    inter_distance = np.where(is_member, np.inf, sums / sizes).min(axis=1)
    max_distance = np.maximum(intra_distance, inter_distance)
    widths = (inter_distance - intra_distance) / np.maximum(max_distance, np.finfo(float).tiny)
    return float(np.average(widths * (other_weight > 0), weights=weights))


@dataclass(frozen=True)
class GlobalClusters:
    """The result of BIRCH's global clustering phase."""

    clusters: ClusteringFeatures
    """In descending order of weight."""
    silhouettes: dict[int, float]
    """The mean silhouette of each candidate cluster count."""


def cluster_leaves(leaves: ClusteringFeatures, counts: Iterable[int]) -> GlobalClusters:
    """Cluster `leaves` by Ward linkage, at the value in `counts` with the highest silhouette."""
    cuts = cut_ward_hierarchy(leaves, (min(count, len(leaves.weights)) for count in counts))
    distances = leaves.compute_distances()
    silhouettes = {
        count: compute_silhouette(distances, leaves.weights, cuts[count]) for count in sorted(cuts)
    }
    best_count = max(silhouettes, key=silhouettes.__getitem__)
    labels = reassign_labels(leaves, leaves.merge_by_label(cuts[best_count]).centroids)
    clusters = leaves.merge_by_label(relabel_by_weight(labels, leaves.weights))
    return GlobalClusters(clusters, silhouettes)


def reassign_labels(
    features: ClusteringFeatures, centres: Float64Array, rounds: int = 5
) -> Int64Array:
    """Return labels for `features` after at most `rounds` k-means iterations from `centres`."""
    labels = find_nearest(features.centroids, centres)
    for _ in range(rounds):
        previous, centres = labels, features.merge_by_label(labels).centroids
        labels = find_nearest(features.centroids, centres)
        if np.array_equal(labels, previous):
            break
    return labels


def relabel_by_weight(labels: Int64Array, weights: Float64Array | None = None) -> Int64Array:
    """Renumber `labels` in descending order of their summed `weights`."""
    return np.argsort(np.argsort(-np.bincount(labels, weights), kind="stable"))[labels]
