import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from busyhour.algorithms.kernels.distances import compute_squared_distances, find_nearest


@settings(max_examples=30, deadline=None, derandomize=True)
@given(count=st.integers(0, 200), centres=st.integers(1, 40), dimensions=st.integers(1, 30))
def test_distances_match_scipy(count, centres, dimensions):
    random = np.random.default_rng(count)
    points, means = (random.normal(size=(rows, dimensions)) for rows in (count, centres))
    weights = random.uniform(size=dimensions)
    expected = cdist(points, means, "sqeuclidean", w=weights**2)
    np.testing.assert_allclose(
        compute_squared_distances(points, means, weights), expected, rtol=1e-8
    )
    np.testing.assert_array_equal(find_nearest(points, means, weights), expected.argmin(axis=1))


def test_distances_are_exact_far_from_origin():
    assert compute_squared_distances([[1e9, 1e9]], [[1e9 + 3, 1e9 + 4]]).item() == 25
