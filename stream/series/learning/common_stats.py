"""Shard-wide residual statistics per recent hour, which capture events common to all series."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series import tuning

COMMON_HOURS = 256  # over a week, the longest interval between a small shard's drift checks
COMMON_HOUR = np.dtype([("hour", "i8"), ("count", "f8"), ("size", "f8"), ("evidence", "f8")])
PRIOR_SERIES_COUNT = 4  # pseudo-observations with an error of 1, which stabilize a small mean


@jit_helper
def add_to_common_stats(
    common_stats: StructuredArray, hour: int, watermark: int, residual: float, evidence: float
) -> None:
    """Add one series' residual to the statistics of `hour`.

    Args:
        common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
        hour: An hour number.
        watermark: The shard's watermark hour.
        residual: The standardised residual.
        evidence: The series' log-likelihood ratio that today is a day off.
    """
    entry = common_stats[hour % COMMON_HOURS]
    if entry.hour != hour:
        # A lagging series must not evict an entry that is nearer to the watermark.
        if abs(hour - watermark) > abs(entry.hour - watermark):
            return
        entry.hour, entry.count, entry.size, entry.evidence = hour, 0, 0, 0
    entry.count += 1
    entry.size += abs(residual)
    entry.evidence += evidence


def compute_mean_errors(
    common_stats: StructuredArray, start_hour: int, stop_hour: int
) -> list[float]:
    """Return the mean absolute standardised residual of each hour in a range.

    Args:
        common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
        start_hour: The first hour number.
        stop_hour: The exclusive last hour number.
    """
    entries = common_stats[np.argsort(common_stats["hour"], kind="stable")]
    entries = entries[(start_hour <= entries["hour"]) & (entries["hour"] < stop_hour)]
    means = (entries["size"] + PRIOR_SERIES_COUNT) / (entries["count"] + PRIOR_SERIES_COUNT)
    return list(means.tolist())


@jit_helper
def get_common_evidence(common_stats: StructuredArray, hour: int, prior: float) -> float:
    """Return the mean day-off evidence of `hour` in `common_stats`, shrunk toward `prior`."""
    entry = common_stats[hour % COMMON_HOURS]
    if entry.hour != hour:
        return prior
    return float((entry.evidence + tuning.PRIOR_COUNT * prior) / (entry.count + tuning.PRIOR_COUNT))
