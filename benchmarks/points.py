"""Seeded 16-dimensional point sets for the clustering benchmarks."""

import numpy as np

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.kernels.distances import find_nearest

DIMENSIONS = 16
MAX_ERROR_RATIO = 1.05  # CFTree's squared error divided by a peer's


def iter_point_sets(count):
    """Yield the name and points, of shape (`count`, DIMENSIONS), of five distributions."""
    rng = np.random.default_rng(0)

    def draw_noise(width=DIMENSIONS):
        return rng.normal(size=(count, width))

    def draw_blobs(blob_count, separation):
        centres = separation * rng.normal(size=(blob_count, DIMENSIONS))
        return centres[rng.integers(blob_count, size=count)] + draw_noise()

    yield "25 blobs", draw_blobs(25, 4)
    yield "200 blobs", draw_blobs(200, 3)
    yield "one Gaussian", draw_noise()
    yield "4 latent factors", draw_noise(4) @ rng.normal(size=(4, DIMENSIONS)) + 0.1 * draw_noise()
    yield "heavy tails", draw_blobs(40, 2) * rng.lognormal(0, 0.4, (count, 1))


def fit_leaf_centres(points, max_leaves):
    """Return the leaf centres of a CF-tree of `points` with at most `max_leaves` leaves."""
    tree = CFTree(DIMENSIONS, max_leaves)
    tree.insert_points(points)
    return tree.get_leaves()[0]


def compute_squared_error(points, centres):
    """Return the mean squared distance from a sample of `points` to the nearest of `centres`.

    It is recomputed, so that the comparison does not rely on either tree's statistics.
    """
    sample = points[:: max(1, len(points) // 50_000)]
    return float(np.square(sample - centres[find_nearest(sample, centres)]).sum(axis=1).mean())
