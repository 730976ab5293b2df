"""Stateless functions that forecast sums of series, such as a site or the network.

Means add up, or are averaged for a measure that is not additive. A total's band is the sum of its
members' bands, less the share by which their errors cancel. That share is estimated for each total
from its last week.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.records import NEVER
from busyhour.stream.results.moved_traffic import STALE_HOURS, MemberTraffic, estimate_fill_shares
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

MAX_LAG_HOURS = HOURS_PER_WEEK
"""A member that has stopped contributes its last forecast for this many hours."""
CURVE_NAMES = ("forecast", "lower", "upper", "mean")
CURVE_COUNT = len(CURVE_NAMES)
FORECAST, LOWER, UPPER, MEAN = range(CURVE_COUNT)

_MAX_GROWTH = 20  # caps last week's hour, as a multiple of the forecast's peak
_PRIOR_SHARE, _PRIOR_HOURS = 0.7, 1  # for a group with no history
_MAX_HOUR_WEIGHT = 5
_SHARED_ERROR = 0.15  # one model serves all members, so its errors cancel less than the traffic's
_EPSILON = 1e-300


class Grouping(NamedTuple):
    """The names of some totals, and the series that each sums."""

    names: list[str]
    matrix: Any
    """Sparse, (groups, series): 1 for a member."""
    is_mean: NDArray[np.bool_] | None = None
    """By group: whether its measure is averaged. By default, all are summed."""
    end_times: Int64Array | None = None
    """By series: when it leaves its groups. By default, none does."""

    @classmethod
    def from_members(
        cls, names: list[str], members: Sequence[NDArray[np.int64]], series_count: int
    ) -> Self:
        """Create a grouping.

        Args:
            names: The name of each total.
            members: The series indices of each total.
            series_count: The number of series.
        """
        from scipy.sparse import csr_array

        starts = np.cumsum([0, *map(len, members)])
        columns = np.concatenate([np.zeros(0, np.int64), *members])
        return cls(
            names, csr_array((np.ones(len(columns)), columns, starts), (len(names), series_count))
        )

    def select_groups(self, rows: Sequence[int]) -> Self:
        """Return the grouping of only the totals in `rows`."""
        return self._replace(
            names=[self.names[row] for row in rows],
            matrix=self.matrix[list(rows)],
            is_mean=None if self.is_mean is None else self.is_mean[list(rows)],
        )

    def select_series(self, columns: NDArray[np.intp]) -> Self:
        """Return the same totals over only the series in `columns`."""
        end_times = None if self.end_times is None else self.end_times[columns]
        return self._replace(matrix=self.matrix[:, columns], end_times=end_times)

    def find_ended(self, timestamp: int) -> NDArray[np.bool_]:
        """Return a mask of the series that have left their groups by `timestamp`."""
        if self.end_times is None:
            return np.zeros(self.matrix.shape[1], np.bool_)
        return self.end_times <= timestamp

    def compute_divisors(self, is_included: NDArray[np.bool_]) -> Float64Array:
        """Return 1 for each sum, and for each mean the count of its members in `is_included`."""
        if self.is_mean is None or not self.is_mean.any():
            return np.ones(len(self.names))
        return np.where(self.is_mean, np.maximum(self.sum_by_group(is_included), 1), 1)

    def weight_members(self, members: MemberTraffic, is_included: NDArray[np.bool_]) -> Self:
        """Return a grouping whose sums are the totals of the `members` in `is_included`.

        Its weights average the groups that are means, and count no moved traffic twice.
        """
        divisors, is_silent = self.compute_divisors(is_included), members.lag_hours > 0
        if (divisors == 1).all() and not is_silent.any():
            return self
        shares = estimate_fill_shares(self.matrix, members)
        if self.is_mean is not None:
            shares[self.is_mean] = 1
        matrix = self.matrix.copy()
        rows = np.repeat(np.arange(len(self.names)), np.diff(matrix.indptr))
        matrix.data *= np.where(is_silent[matrix.indices], shares[rows], 1) / divisors[rows]
        return self._replace(matrix=matrix)

    def sum_by_group(self, values: NDArray[Any]) -> Float64Array:
        """Sum `values` of the shape (..., series) into the shape (..., groups)."""
        flat = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        sums: Float64Array = (self.matrix @ flat.T).T
        return sums.reshape(*values.shape[:-1], sums.shape[-1])


class LatestForecasts(NamedTuple):
    """Each series' newest forecast."""

    origin: NDArray[np.int64]
    curves: NDArray[np.float32]
    """(4, horizon, series): the median, the lower and the upper edge, and the mean."""
    last_week: Callable[[NDArray[np.intp]], NDArray[np.float32]] | None = None
    """Given series indices, returns their traffic a week before each hour, as (horizon, series)."""
    get_first_hours: Callable[[], Int64Array] | None = None
    """Returns each series' first hour since 1970, or -NEVER if it precedes the known hours."""


def estimate_network_watermark(origins: NDArray[np.int64]) -> int | None:
    """Return the newest of `origins` that a tenth of the series have reached; None if empty.

    Among three or more series it takes at least two, so that one wrong clock cannot advance it.
    """
    quorum = max(len(origins) // 10, 2 if len(origins) > 2 else 1)
    return int(np.partition(origins, -quorum)[-quorum]) if len(origins) else None


def compute_group_means(latest: LatestForecasts, grouping: Grouping, origin: int) -> Float64Array:
    """Return the `grouping`'s sums of the `latest` means after `origin`, as (groups, horizon)."""
    (mean,) = _align_to_origin(latest, origin, [MEAN])
    return _weight_forecasts(latest, mean, grouping, origin).sum_by_group(mean).T


def _weight_forecasts(
    latest: LatestForecasts, mean: Float64Array, grouping: Grouping, origin: int
) -> Grouping:
    """Return `grouping` with the weights that the first day of the aligned `mean` gives."""
    hour = origin // SECONDS_PER_HOUR
    lag_hours = hour - latest.origin // SECONDS_PER_HOUR
    is_included = abs(lag_hours) < MAX_LAG_HOURS
    lag_hours = np.where(is_included, lag_hours.clip(0), 0)
    first_hours = np.full(len(lag_hours), -NEVER)
    if latest.get_first_hours and lag_hours.any():
        first_hours = latest.get_first_hours()

    def get_last_week() -> Float64Array:
        if not latest.last_week:
            return np.full(len(lag_hours), np.nan)
        traffic = latest.last_week(np.arange(len(lag_hours)))[:HOURS_PER_DAY].sum(axis=0)
        return np.where(is_included, traffic, np.nan)

    traffic = mean[:HOURS_PER_DAY].sum(axis=0)
    members = MemberTraffic(traffic, lag_hours, hour + 1 - first_hours, get_last_week)
    return grouping.weight_members(members, is_included)


def compute_weekly_changes(
    actual: NDArray[Any], last_week: NDArray[Any], grouping: Grouping
) -> Float64Array:
    """Return each total's absolute change over a week, and the sum of its members' ones.

    The result has the shape (..., 2, groups).

    Args:
        actual: Traffic as (..., series), with NaN where unknown.
        last_week: The traffic 168 hours earlier.
        grouping: The totals.
    """
    change = np.nan_to_num(np.subtract(actual, last_week, dtype=np.float32))
    return np.stack(
        [abs(grouping.sum_by_group(change)), grouping.sum_by_group(abs(change))], axis=-2
    )


def compute_group_totals(
    latest: LatestForecasts, past_changes: Float64Array, grouping: Grouping, origin: int
) -> Float64Array:
    """Return the mean, the lower and the upper edge of each total, as (3, groups, horizon).

    Args:
        latest: The members' forecasts.
        past_changes: `compute_weekly_changes` for each hour of the last week, in any order.
        grouping: The totals.
        origin: The timestamp of the last observed hour.
    """
    mean, lower, upper = _align_to_origin(latest, origin, [MEAN, LOWER, UPPER])
    grouping = _weight_forecasts(latest, mean, grouping, origin)
    total = grouping.sum_by_group(mean)
    uncancelled_share = _estimate_uncancelled_share(past_changes)
    half_widths = np.stack([mean - lower, upper - mean]).clip(0)
    summed = grouping.sum_by_group(half_widths)
    # Errors cancel no better than independent ones, as when one member is in an outage.
    squared = grouping._replace(matrix=grouping.matrix.power(2))
    widths = np.maximum(
        uncancelled_share * summed, np.sqrt(squared.sum_by_group(np.square(half_widths)))
    )
    # As errors cancel, their sum also loses its skew.
    half, skew = widths.mean(axis=0), widths.sum(axis=0) / (summed.sum(axis=0) + _EPSILON)
    below, above = np.minimum(half + skew * (widths - half), summed)
    return np.stack([total, np.maximum(total - below, 0), total + above]).swapaxes(1, 2)


def _estimate_uncancelled_share(past_changes: Float64Array) -> Float64Array:
    """Return, for each group, the share of its members' errors that remains in their sum."""
    net_change, absolute_change = np.nan_to_num(past_changes).swapaxes(0, 1)
    hour_count = (absolute_change > 0).sum(axis=0)
    # Cap each hour's weight relative to the geometric mean, to bound the effect of an outlier.
    typical = np.exp(
        np.log(np.where(absolute_change > 0, absolute_change, 1)).sum(axis=0)
        / np.maximum(hour_count, 1)
    )
    weights = np.minimum(absolute_change / typical, _MAX_HOUR_WEIGHT)
    shares = (weights * net_change / (absolute_change + _EPSILON)).sum(axis=0)
    share = (shares + _PRIOR_HOURS * _PRIOR_SHARE) / (weights.sum(axis=0) + _PRIOR_HOURS)
    return np.asarray(share * (1 + _SHARED_ERROR * (1 - share)))


def _align_to_origin(
    latest: LatestForecasts, origin: int, curve_indices: list[int]
) -> Float64Array:
    """Return these curves, the mean first, after `origin`, as (curves, horizon, series).

    A curve that ends early repeats its last day. One that starts later repeats its first day.
    """
    aligned = np.nan_to_num(latest.curves[curve_indices], copy=False).astype(np.float64)
    horizon = aligned.shape[1]
    lag_hours = origin // SECONDS_PER_HOUR - latest.origin // SECONDS_PER_HOUR
    lag_hours = lag_hours.clip(-MAX_LAG_HOURS, MAX_LAG_HOURS)
    for hours in np.unique(lag_hours[lag_hours != 0]).tolist():
        series = np.flatnonzero(lag_hours == hours)
        steps = np.arange(horizon) + hours
        curves = aligned[:, :, series][:, _map_steps_to_horizon(steps, horizon)]
        curves *= abs(hours) < MAX_LAG_HOURS
        if STALE_HOURS <= hours < MAX_LAG_HOURS and latest.last_week:
            # Weekdays differ, so hours beyond the horizon are shifted to last week's traffic.
            last_week = np.minimum(latest.last_week(series), _MAX_GROWTH * curves[0].max(axis=0))
            curves += np.nan_to_num(last_week - curves[0]) * (steps >= horizon)[:, None]
        aligned[:, :, series] = curves.clip(0)
    return np.asarray(aligned)


def _map_steps_to_horizon(steps: NDArray[np.int64], horizon: int) -> NDArray[np.int64]:
    """Return, for each step, the nearest one within `horizon` that has the same time of day."""
    steps = np.where(steps < horizon, steps, horizon - 1 - (horizon - 1 - steps) % HOURS_PER_DAY)
    steps = np.where(steps < 0, steps % HOURS_PER_DAY, steps)
    # A curve of under a day lacks some hours altogether, and its nearer end is used.
    return np.where(
        steps < horizon, steps, np.where(steps < (horizon + HOURS_PER_DAY) / 2, horizon - 1, 0)
    )
