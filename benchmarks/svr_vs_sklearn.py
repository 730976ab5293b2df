"""Learning one more day of samples after a year, against refitting scikit-learn's SVR.

OnlineSVR streams the year in one pass. Its time is the mean of the last 90 days, which includes a
rebuild of its basis. Both have their default settings. Takes an optional FILE.
"""

import sys
from statistics import geometric_mean

from sklearn.svm import SVR

from benchmarks.cell_years import load_cell_years
from benchmarks.timing import measure_min_seconds
from busyhour import OnlineSVR

HOURS_PER_DAY, TIMED_DAYS, MAX_ERROR_RATIO = 24, 90, 1.01


def _compare_regressors(cell):
    samples, targets, online_svr, peer = cell.samples, cell.targets, OnlineSVR(), SVR()
    starts = range(len(targets) - TIMED_DAYS * HOURS_PER_DAY, len(targets), HOURS_PER_DAY)
    online_svr.partial_fit(samples[: starts[0]], targets[: starts[0]])
    days = [
        (samples[start : start + HOURS_PER_DAY], targets[start : start + HOURS_PER_DAY])
        for start in starts
    ]

    def fit_days():
        for day in days:
            online_svr.partial_fit(*day)

    seconds = measure_min_seconds(fit_days, rounds=1)[0] / TIMED_DAYS
    (peer_seconds,) = measure_min_seconds(lambda: peer.fit(samples, targets), rounds=1)
    error = cell.compute_mae(online_svr) / cell.compute_mae(peer)
    print(f"{seconds * 1e3:.2f} ms against {peer_seconds * 1e3:.0f} ms, error ratio {error:.3f}")
    return peer_seconds / seconds, error


def run_benchmark(file=None) -> dict[str, float]:
    """Return the speedup over refitting SVR on the series in `file`, or on simulated cells."""
    results = [_compare_regressors(cell) for cell in load_cell_years(file)]
    ratio, error = map(geometric_mean, zip(*results, strict=True))
    print(f"Overall error ratio: {error:.3f}")
    assert error <= MAX_ERROR_RATIO, f"error ratio {error:.3f} exceeds {MAX_ERROR_RATIO}"
    return {"svr_vs_sklearn": ratio}


if __name__ == "__main__":
    print(run_benchmark(*sys.argv[1:]))
