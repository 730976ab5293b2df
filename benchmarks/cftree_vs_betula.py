"""Inserting 500,000 points into 1,000 leaves, against betulars (Rust). Both find their threshold.

The ratio is the geometric mean over five point sets.
"""

from statistics import geometric_mean

import betulars
import numpy as np

from benchmarks.points import (
    MAX_ERROR_RATIO,
    compute_squared_error,
    fit_leaf_centres,
    iter_point_sets,
)
from benchmarks.timing import measure_min_seconds

POINTS, LEAVES = 500_000, 1000


def _measure_speedup(name, points):
    def fit_peer():
        return betulars.Betula(points, maxleaves=LEAVES)

    peer_leaves = np.array([leaf.centroid for leaf in fit_peer().leaf_clusters])
    leaves = fit_leaf_centres(points, LEAVES)
    error = compute_squared_error(points, leaves) / compute_squared_error(points, peer_leaves)
    seconds, peer_seconds = measure_min_seconds(lambda: fit_leaf_centres(points, LEAVES), fit_peer)
    rates = f"{POINTS / seconds:,.0f} against {POINTS / peer_seconds:,.0f} points/s"
    print(f"{name}: {rates}, with {error:.2f} of the squared error")
    assert error <= MAX_ERROR_RATIO, f"error ratio {error:.2f} exceeds {MAX_ERROR_RATIO}"
    return peer_seconds / seconds


def run_benchmark() -> dict[str, float]:
    """Return the geometric mean speedup over betulars."""
    speedups = [_measure_speedup(*point_set) for point_set in iter_point_sets(POINTS)]
    return {"cftree_vs_betula": geometric_mean(speedups)}


if __name__ == "__main__":
    print(run_benchmark())
