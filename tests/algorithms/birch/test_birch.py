import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score, silhouette_score

from busyhour.algorithms.birch import phases


def generate_points(count, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, size=(count, 3))


@pytest.mark.parametrize("seed", range(5))
def test_weighted_ward_matches_scipy_on_repeated_points(seed):
    points, weights = generate_points(60, seed), np.random.default_rng(seed).integers(1, 6, 60)
    tree = linkage(points.repeat(weights, axis=0), "ward")
    cuts = phases.cut_ward_hierarchy(
        phases.to_clustering_features(points, weights.astype(float)), [1, 2, 5, 17, 60]
    )
    assert len(cuts) == 5
    for count, labels in cuts.items():
        assert adjusted_rand_score(fcluster(tree, count, "maxclust"), labels.repeat(weights)) == 1


def test_weighted_silhouette_matches_sklearn_on_repeated_points():
    points, weights, labels = (
        generate_points(40),
        np.arange(40) % 4 + 1,
        np.r_[0, np.arange(39) % 3 + 1],
    )
    leaves = phases.to_clustering_features(points, weights.astype(float))
    actual = phases.compute_silhouette(leaves.compute_distances(), leaves.weights, labels)
    expected = silhouette_score(points.repeat(weights, axis=0), labels.repeat(weights))
    assert actual == pytest.approx(expected)


def test_merge_by_label_preserves_moments():
    points = generate_points(90) + 1e8
    merged = (
        phases.to_clustering_features(points)
        .merge_by_label(np.arange(90) // 5)
        .merge_by_label(np.arange(18) // 6)
    )
    groups = points.reshape(3, 30, 3)
    np.testing.assert_allclose(merged.centroids, groups.mean(axis=1), rtol=1e-14)
    np.testing.assert_allclose(merged.scatters, 30 * groups.var(axis=1).sum(axis=1), rtol=1e-6)


def test_outlier_leaves_require_low_weight_and_high_distance():
    points = np.r_[generate_points(200), [[40, 0, 0], [0, 40, 0]]]
    weights = np.r_[np.full(200, 5.0), 1, 100]
    is_outlier = phases.find_outlier_leaves(phases.to_clustering_features(points, weights))
    assert np.flatnonzero(is_outlier).tolist() == [200]


def test_close_leaves_merge_into_higher_weight_leaf():
    leaves = phases.to_clustering_features(
        np.array([[0.0], [0.4], [5.0]]), np.array([1.0, 3.0, 1.0])
    )
    merged = phases.merge_close_leaves(leaves, threshold=1.0)
    assert merged.weights.tolist() == [4, 1]
    assert merged.centroids.ravel() == pytest.approx([0.3, 5])
