"""Inserting 500,000 points, against scikit-learn's Birch with no global phase.

Birch has no leaf limit, so it gets a precomputed threshold that yields about 1,000 leaves. CFTree's
timing includes finding its threshold. It ends below its leaf limit, so the limit is 1.5 times
Birch's leaf count. Both leaf counts are printed.
"""

from itertools import islice
from statistics import geometric_mean

from sklearn.cluster import Birch

from benchmarks.points import (
    MAX_ERROR_RATIO,
    compute_squared_error,
    fit_leaf_centres,
    iter_point_sets,
)
from benchmarks.timing import measure_min_seconds

POINTS = 500_000
THRESHOLDS = {"25 blobs": 3.68, "200 blobs": 4.2}


def _measure_speedup(name, points):
    peer = Birch(threshold=THRESHOLDS[name], n_clusters=None, compute_labels=False)
    (peer_seconds,) = measure_min_seconds(lambda: peer.fit(points), rounds=1)

    def fit_tree():
        return fit_leaf_centres(points, len(peer.subcluster_centers_) * 3 // 2)

    peer_error = compute_squared_error(points, peer.subcluster_centers_)
    error = compute_squared_error(points, fit_tree()) / peer_error
    (seconds,) = measure_min_seconds(fit_tree)
    rates = f"{POINTS / seconds:,.0f} against {POINTS / peer_seconds:,.0f} points/s"
    leaves = f"{len(fit_tree())} against {len(peer.subcluster_centers_)} leaves"
    print(f"{name}: {rates}, {leaves}, {error:.2f} of the squared error")
    assert error <= MAX_ERROR_RATIO, f"error ratio {error:.2f} exceeds {MAX_ERROR_RATIO}"
    return peer_seconds / seconds


def run_benchmark() -> dict[str, float]:
    """Return the geometric mean speedup over scikit-learn's Birch."""
    sets = islice(iter_point_sets(POINTS), len(THRESHOLDS))
    return {"cftree_vs_sklearn": geometric_mean(_measure_speedup(*point_set) for point_set in sets)}


if __name__ == "__main__":
    print(run_benchmark())
