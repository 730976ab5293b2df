import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.kernels.distances import find_nearest


def generate_blobs(count, dimensions=4, seed=0):
    rng = np.random.default_rng(seed)
    centres = 6 * rng.normal(size=(8, dimensions))
    return centres[rng.integers(8, size=count)] + rng.normal(size=(count, dimensions))


def build_tree(points, *arguments, **options):
    tree = CFTree(points.shape[1], *arguments, **options)
    tree.insert_points(points)
    return tree


def assert_trees_equal(tree, other):
    np.testing.assert_equal(tree.export_state(), other.export_state())


def assert_tree_invariants(tree):
    """Assert that node sizes are in range and each inner entry's weight equals its child's."""
    state = tree.export_state()
    sizes, weights = state["sizes"], state["entries"][:, -2]
    assert sizes.min() >= 1
    assert sizes.max() <= state["header"][-2:].max()
    inner = state["children"] >= 0
    node_weights = np.add.reduceat(weights, sizes.cumsum() - sizes)
    np.testing.assert_allclose(weights[inner], node_weights[state["children"][inner]])
    assert (~inner).sum() == len(tree)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    count=st.integers(1, 600),
    dimensions=st.integers(1, 20),
    max_leaves=st.integers(1, 150),
    branching=st.integers(3, 40),
    capacity=st.integers(3, 40),
    batch=st.integers(1, 100),
)
def test_insert_conserves_moments_for_any_shape_and_batch_size(
    count, dimensions, max_leaves, branching, capacity, batch
):
    points = generate_blobs(count, dimensions, seed=count).round()
    sample_weights = np.random.default_rng(batch).uniform(0.1, 3, count)
    unchunked, chunked = (
        CFTree(dimensions, max_leaves, None, branching, capacity) for _ in range(2)
    )
    unchunked.insert_points(points, sample_weights)
    for start in range(0, count, batch):
        chunked.insert_points(points[start : start + batch], sample_weights[start : start + batch])
    assert_trees_equal(unchunked, chunked)
    assert_tree_invariants(unchunked)

    centroids, weights, scatters = unchunked.get_leaves()
    mean = np.average(points, axis=0, weights=sample_weights)
    assert len(weights) <= max_leaves
    assert weights.sum() == pytest.approx(sample_weights.sum())
    np.testing.assert_allclose(np.average(centroids, axis=0, weights=weights), mean, atol=1e-9)
    assert scatters.sum() + weights @ np.square(centroids - mean).sum(axis=1) == pytest.approx(
        sample_weights @ np.square(points - mean).sum(axis=1), abs=1e-9
    )
    assert (np.sqrt(scatters / weights) <= unchunked.threshold * (1 + 1e-9)).all()


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-6), (0, 1e9)])
def test_partition_is_invariant_to_shift_and_scale(shift, scale):
    points = generate_blobs(3000)
    transformed = points * scale + shift
    expected, other = build_tree(points, 60).get_leaves(), build_tree(transformed, 60).get_leaves()
    np.testing.assert_array_equal(expected[1], other[1])
    np.testing.assert_array_equal(
        find_nearest(points, expected[0]), find_nearest(transformed, other[0])
    )


def test_identical_points_form_one_leaf():
    tree = build_tree(np.full((1000, 5), 0.1), 100, branching=3, leaf_capacity=3)
    assert_tree_invariants(tree)
    assert tree.get_leaves()[1].tolist() == [1000]


def test_drifting_stream_has_bounded_leaf_count_and_cost(monkeypatch):
    points = generate_blobs(100_000) + np.linspace(0, 200, 100_000)[:, None]
    tree, rebuilds, heights, sizes = CFTree(4, 500), [], [], []
    rebuild = tree._rebuild_tree
    monkeypatch.setattr(
        tree, "_rebuild_tree", lambda *a: (rebuilds.append(len(sizes)), rebuild(*a))
    )
    for batch in np.split(points, 100):
        tree.insert_points(batch)
        assert len(tree) <= 500
        heights.append(tree.export_state()["header"][1])
        sizes.append(tree._entries.nbytes + tree._children.nbytes + tree._sizes.nbytes)
    early, late = np.histogram(rebuilds, [0, 50, 100])[0]
    assert late <= early
    assert max(heights) <= 2
    assert sizes[-1] <= 2 * sizes[10]


def test_old_weights_decay_by_half_life():
    rng, tree = np.random.default_rng(0), CFTree(3, 200)

    def simulate_days(days, centre):
        for _ in range(days):
            tree.decay_weights(0.5 ** (1 / 7))
            tree.insert_points(centre + rng.normal(size=(500, 3)))
        centroids, weights, _ = tree.get_leaves()
        return weights[centroids[:, 0] < 25].sum()

    weight = simulate_days(28, 0)
    assert simulate_days(7, 50) == pytest.approx(weight / 2, rel=0.01)
    assert simulate_days(14, 50) == pytest.approx(weight / 8, rel=0.01)
    assert simulate_days(120, 50) == 0


def test_threshold_decreases_when_variance_decreases():
    tree = build_tree(100 * generate_blobs(5000), 100)
    initial_threshold = tree.threshold
    for day in range(60):
        tree.decay_weights(0.7)
        tree.insert_points(generate_blobs(500, seed=day))
    assert tree.threshold < initial_threshold / 20
    assert len(tree) > 50


def test_restored_tree_matches_original_after_updates():
    first, second = generate_blobs(10_000), generate_blobs(8000, seed=1)
    original = build_tree(first, 10_000)
    assert len(original) == 10_000
    copies = CFTree.restore_state(original.export_state()), pickle.loads(pickle.dumps(original))
    for tree in (original, *copies):
        tree.insert_points(second)
        tree.decay_weights(0.04)
        tree.insert_points(first[:500])
    for copy in copies:
        assert_trees_equal(copy, original)


def test_high_weight_leaf_does_not_absorb_distant_point():
    tree = build_tree(np.zeros((100_000, 2)), 10, threshold=1.0)
    tree.insert_points([[50.0, 0.0]])
    assert sorted(tree.get_leaves()[1]) == [1, 100_000]


@pytest.mark.parametrize(
    "invalid_points", [[[np.nan, 0]], [[np.inf, 0]], [[1e200, 0]], [[1, 2, 3]], [1, 2]]
)
def test_invalid_points_are_rejected_without_state_change(invalid_points):
    tree = build_tree(generate_blobs(50, 2), 10)
    before = CFTree.restore_state(tree.export_state())
    with pytest.raises(ValueError, match="points must"):
        tree.insert_points(invalid_points)
    assert_trees_equal(tree, before)
