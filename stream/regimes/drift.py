"""Detects a sustained increase in the shard's forecast error, by the Page-Hinkley test."""

from collections.abc import Sequence

import numpy as np

from busyhour.stream.regimes import tuning


def has_drifted(errors: Sequence[float]) -> bool:
    """Return whether `errors`, the mean absolute error of each hour, show an upward drift."""
    means = np.cumsum(errors) / np.arange(1, len(errors) + 1)
    excess = np.cumsum(errors - means - tuning.DRIFT_ALLOWANCE)
    rises = excess - np.minimum.accumulate(excess)
    return bool((rises[tuning.MIN_DRIFT_HOURS - 1 :] > tuning.DRIFT_THRESHOLD).any())
