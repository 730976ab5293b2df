"""Which series are at risk of overload, and their ranking. Times are in seconds since 1970."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.time.hours import SECONDS_PER_HOUR


def is_peak_current(busy_hour: NDArray[Any], watermark: int) -> NDArray[np.bool_]:
    """Return whether each forecast still applies: its `busy_hour` is not before `watermark`."""
    return np.asarray(busy_hour // SECONDS_PER_HOUR >= watermark // SECONDS_PER_HOUR)


def is_at_risk(exceed_chance: NDArray[Any], at_risk_chance: float) -> NDArray[np.bool_]:
    """Return whether each current forecast's `exceed_chance` reaches `at_risk_chance`."""
    return np.asarray(exceed_chance.astype(np.float32) >= np.float32(at_risk_chance))


def rank_by_risk(
    exceed_chance: NDArray[Any], peak: NDArray[Any], capacity: NDArray[Any]
) -> NDArray[np.intp]:
    """Return row indices by descending `exceed_chance`, then by `peak` over `capacity`.

    Rows whose `exceed_chance` is NaN are omitted.
    """
    rows = np.flatnonzero(~np.isnan(exceed_chance))
    utilisation = peak[rows] / np.maximum(capacity[rows], 1e-30)
    return rows[np.lexsort((-utilisation, -exceed_chance[rows]))]
