import numpy as np
import pytest
import skfuzzy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, confusion_matrix
from sklearn.preprocessing import minmax_scale

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.fcm.cmeans import compute_memberships, fit_fuzzy_cmeans
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.fcm.validity import compute_validity, search_partitions

IRIS, SPECIES = load_iris(return_X_y=True)


def count_misclassified(partition):
    table = confusion_matrix(SPECIES, partition.labels)
    return len(SPECIES) - table[linear_sum_assignment(-table)].sum()


@pytest.mark.parametrize("start", ["hill_climbing", "random", IRIS[[3, 70, 120]]])
def test_iris_converges_for_each_initialization(start):
    partition = fit_fuzzy_cmeans(IRIS, 3, 2, start=start)
    assert partition.converged
    assert partition.objective == pytest.approx(60.506, abs=0.001)
    assert compute_validity(partition).partition_coefficient == pytest.approx(0.783, abs=0.001)
    assert count_misclassified(partition) == 16


@pytest.mark.parametrize(
    ("points", "beta", "weights", "errors"),
    [(minmax_scale(IRIS), 1.888, [0, 0, 1, 1], 5), (IRIS, 0.506, [0, 0, 1, 0], 10)],
)
def test_feature_weights_match_reference_on_iris(points, beta, weights, errors):
    learned = learn_feature_weights(points)
    assert learned.beta == pytest.approx(beta, abs=0.001)
    np.testing.assert_allclose(learned.weights, weights, atol=0.01)
    assert (
        count_misclassified(fit_fuzzy_cmeans(points, 3, feature_weights=learned.weights)) == errors
    )


def test_feature_weights_respect_floor_and_sample_weights():
    random = np.random.default_rng(0)
    sides, noise = np.tile([0.0, 1.0], 60), random.uniform(size=120)
    points = np.r_[np.c_[sides, noise], np.c_[noise, sides]]
    first = np.repeat([1.0, 0.001], 120)
    assert learn_feature_weights(points, first, floor=0.5).weights == pytest.approx([1, 0.5])
    assert learn_feature_weights(points, first[::-1], floor=0.5).weights == pytest.approx([0.5, 1])


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50, 3))])
def test_feature_weights_are_one_for_identical_points(points):
    assert learn_feature_weights(points).weights.tolist() == [1, 1, 1]


@pytest.mark.parametrize("m", [1.1, 1.3, 2.0, 3.5])
def test_iterations_match_scikit_fuzzy(m):
    points = make_blobs(333, 7, centers=5, cluster_std=3, random_state=0)[0]
    start = points[:5] + 0.1
    first = skfuzzy.cmeans_predict(points.T, start, m, 0, 1)[0]
    centres, memberships = skfuzzy.cmeans(points.T, 5, m, 0, 12, init=first)[:2]
    actual = fit_fuzzy_cmeans(points, 5, m, start=start, tolerance=0, max_iterations=12)
    np.testing.assert_allclose(actual.centres, centres, atol=1e-5)
    np.testing.assert_allclose(actual.memberships, memberships.T, atol=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(count=st.integers(1, 150), clusters=st.integers(1, 30), m=st.floats(1.05, 6))
def test_memberships_match_formula_for_any_batch_size(count, clusters, m):
    random = np.random.default_rng(count)
    points, centres = random.normal(size=(count, 5)), random.normal(size=(clusters, 5))
    memberships, distances = compute_memberships(points, centres, m), cdist(points, centres)
    ratios = (distances[:, :, None] / distances[:, None]) ** (2 / (m - 1))
    np.testing.assert_allclose(memberships, 1 / ratios.sum(axis=2), atol=1e-7)
    np.testing.assert_array_equal(memberships[-1:], compute_memberships(points[-1:], centres, m))


def test_sample_weights_equal_repeated_points():
    sample_weights = np.random.default_rng(0).integers(0, 4, len(IRIS))
    weighted = fit_fuzzy_cmeans(IRIS, 3, 1.5, sample_weights=sample_weights)
    repeated = fit_fuzzy_cmeans(IRIS.repeat(sample_weights, axis=0), 3, 1.5)
    np.testing.assert_allclose(weighted.centres, repeated.centres)
    np.testing.assert_allclose(compute_validity(weighted), compute_validity(repeated))


def test_hill_climbing_selects_first_then_farthest_points():
    points = np.array([[4.0], [0.0], [5.0], [10.0], [1.0]])
    assert fit_fuzzy_cmeans(points, 3, max_iterations=0).centres.ravel().tolist() == [4, 10, 0]


def test_warm_start_preserves_order_and_adds_centres():
    start = fit_fuzzy_cmeans(IRIS, 2).centres[::-1]
    extended = fit_fuzzy_cmeans(IRIS, 3, start=start)
    assert cdist(start, extended.centres[:2]).argmin(axis=1).tolist() == [0, 1]
    assert extended.distinct_count == 3


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-6), (0, 1e9)])
def test_partition_is_invariant_to_shift_and_scale(shift, scale):
    transformed = fit_fuzzy_cmeans(IRIS * scale + shift, 3, 1.5)
    np.testing.assert_array_equal(transformed.labels, fit_fuzzy_cmeans(IRIS, 3, 1.5).labels)


@pytest.mark.parametrize("start", ["hill_climbing", "random"])
@pytest.mark.parametrize("m", [1.01, 2])
def test_excess_clusters_give_finite_coincident_centres(start, m):
    partition = fit_fuzzy_cmeans(np.tile([[0.0, 1], [5, 5]], (10, 1)), 5, m, start=start)
    np.testing.assert_allclose(partition.memberships.sum(axis=1), 1)
    assert np.isfinite(partition.centres).all()
    assert partition.distinct_count == 2


@pytest.mark.parametrize("m", [1.2, 2, 5])
def test_point_on_centre_has_membership_one(m):
    np.testing.assert_allclose(compute_memberships(IRIS[:3], IRIS[:3], m), np.eye(3), atol=1e-12)


def test_search_recovers_25_blobs_in_8_dimensions():
    points, expected_labels = make_blobs(2500, 8, centers=25, random_state=0)
    best = search_partitions(points, [25], [1.3], random_starts=3).best
    assert best.distinct_count == 25
    assert adjusted_rand_score(expected_labels, best.labels) > 0.99


def test_search_avoids_centre_collapse_in_168_dimensions():
    points, expected_labels = make_blobs(300, 168, centers=4, cluster_std=12, random_state=0)
    assert fit_fuzzy_cmeans(points, 4, 2).distinct_count == 1
    best = search_partitions(points, [4], [2, 1.1]).best
    assert best.distinct_count == 4
    assert adjusted_rand_score(expected_labels, best.labels) > 0.99


def test_reclustering_does_not_modify_tree():
    tree = CFTree(4, 40)
    tree.insert_points(IRIS)
    before = tree.export_state()
    centroids, weights, _ = tree.get_leaves()
    learned = learn_feature_weights(centroids, weights)
    search_partitions(centroids, [2, 3], sample_weights=weights, feature_weights=learned.weights)
    centroids[:], weights[:] = 0, 0
    np.testing.assert_equal(tree.export_state(), before)


def test_validity_indices_match_definitions():
    partition = fit_fuzzy_cmeans(IRIS, 3, 2)
    u, centres = partition.memberships, partition.centres
    compactness = (u**2 * cdist(IRIS, centres, "sqeuclidean")).sum()
    offsets = np.square(centres - IRIS.mean(axis=0)).sum(axis=1)
    expected = (
        (u**2).sum() / 150,
        -(u * np.log(u)).sum() / 150,
        compactness / 150 / pdist(centres, "sqeuclidean").min(),
        compactness - (u**2 * offsets).sum(),
    )
    np.testing.assert_allclose(compute_validity(partition), expected)


@pytest.mark.parametrize("index", ["partition_coefficient", "partition_entropy", "xie_beni"])
def test_search_selects_true_cluster_count(index):
    points = make_blobs(400, 6, centers=5, cluster_std=0.7, random_state=1)[0]
    assert len(search_partitions(points, range(2, 9), [1.5, 2], index=index).best.centres) == 5
