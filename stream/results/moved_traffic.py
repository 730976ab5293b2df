"""How much of a silent member's traffic to fill into a total, so that none is counted twice.

The traffic of a member that has stopped may continue under a new id, or in its neighbours. It is
filled in only as far as the other members of its group have not taken it over.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.records import NEVER
from busyhour.stream.time.hours import HOURS_PER_DAY

STALE_HOURS = 3
"""A member that lags by less may only be late."""
_NORMAL_GROWTH = 0.05  # a rise of the reporting members over a week that is not moved traffic


class MemberTraffic(NamedTuple):
    """The members of some totals over one period. Each array has an entry for each series."""

    traffic: Float64Array
    """Reported, forecast or filled in; 0 for a member that is left out."""
    lag_hours: Int64Array
    """The hours since a silent member's last one; 0 for the others."""
    age_hours: Int64Array
    """The hours since a member's first one, inclusive; at least NEVER if it is not known."""
    get_last_week: Callable[[], NDArray[Any]]
    """Returns the traffic of the same period a week earlier, with NaN where unknown."""


def estimate_fill_shares(matrix: Any, members: MemberTraffic) -> Float64Array:
    """Return, for each group in `matrix`, the share of its silent `members`' traffic to count."""
    traffic, lag_hours, age_hours, get_last_week = members
    is_silent = lag_hours > 0
    silent = matrix @ (traffic * is_silent)
    # A new id can replace only a member that stopped about when it started, or earlier. The most
    # that can have moved is the minimum cut between the two, over each duration of silence.
    moved, is_new = silent, np.zeros(len(traffic), np.bool_)
    for lag in np.unique(lag_hours[is_silent]).tolist():
        is_new = (age_hours <= lag + min(lag, HOURS_PER_DAY)) & (lag_hours < STALE_HOURS)
        moved = np.minimum(moved, matrix @ (traffic * (is_new | (lag_hours > lag))))
    if (is_stale := lag_hours >= STALE_HOURS).any():
        gain = np.nan_to_num(traffic - (1 + _NORMAL_GROWTH) * get_last_week())
        neighbour_gain = matrix @ (gain * ~(is_silent | is_new))
        moved = moved + neighbour_gain.clip(0, matrix @ (traffic * is_stale))
    shares = 1 - np.divide(moved, silent, out=np.zeros(len(silent)), where=silent > 0)
    return np.asarray(shares.clip(0, 1))


def find_first_hours(
    get_traffic: Callable[[int, Int64Array], NDArray[Any]], hours: range, slots: Int64Array
) -> Int64Array:
    """Return each series' first hour; -NEVER if it has the oldest hour that any has, or none.

    Args:
        get_traffic: Returns the traffic of an hour for some slots, with NaN where unknown.
        hours: The hours to search.
        slots: The series.
    """
    first_hours, indices = np.full(len(slots), -NEVER), np.arange(len(slots))
    for hour in hours:
        if not len(indices):
            break
        is_known = ~np.isnan(get_traffic(hour, slots[indices]))
        if len(indices) < len(slots):
            first_hours[indices[is_known]] = hour
        indices = indices[~is_known]
    return first_hours
