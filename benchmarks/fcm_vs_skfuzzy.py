"""30 iterations on 20,000 x 16 points with 20 clusters, set-up included, against scikit-fuzzy.

The ratio is the lesser of those at m = 2 and m = 1.3.
"""

import skfuzzy

from benchmarks.points import iter_point_sets
from benchmarks.timing import measure_min_seconds
from busyhour.algorithms.fcm.cmeans import fit_fuzzy_cmeans

POINTS, CLUSTERS, ITERATIONS = 20_000, 20, 30


def _measure_speedup(points, m):
    def run_busyhour():
        result = fit_fuzzy_cmeans(points, CLUSTERS, m, tolerance=0, max_iterations=ITERATIONS)
        assert result.iterations == ITERATIONS

    def run_skfuzzy():
        assert skfuzzy.cmeans(points.T, CLUSTERS, m, 0, ITERATIONS, seed=0)[5] == ITERATIONS

    timings = measure_min_seconds(run_busyhour, run_skfuzzy, rounds=5)
    busyhour_ms, peer_ms = (1e3 * seconds / ITERATIONS for seconds in timings)
    print(f"m = {m}: {busyhour_ms:.2f} ms against {peer_ms:.2f} ms per iteration")
    return peer_ms / busyhour_ms


def run_benchmark() -> dict[str, float]:
    """Return the minimum speedup over scikit-fuzzy."""
    _, points = next(iter_point_sets(POINTS))
    return {"fcm_vs_skfuzzy": min(_measure_speedup(points, m) for m in (2.0, 1.3))}


if __name__ == "__main__":
    print(run_benchmark())
