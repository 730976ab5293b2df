"""The past and the forecast of group totals, computed from a `ForecastStore`."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.stream.records import NEVER
from busyhour.stream.results.moved_traffic import MemberTraffic, find_first_hours
from busyhour.stream.results.store import LEAD_HOURS, ForecastStore, Slots
from busyhour.stream.results.totals import (
    FORECAST,
    LOWER,
    MEAN,
    UPPER,
    Grouping,
    LatestForecasts,
    compute_group_means,
    compute_group_totals,
    compute_weekly_changes,
)
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

_STORE_FIELDS = {"actual": "actual", "day_ahead": "mean_day_ahead"}
"""The past fields of a total, and the store's field that each sums."""
_MAX_UNFORECAST_SHARE = 0.1
"""A total has no `day_ahead` if members with no such forecast carried more of its traffic."""


class GroupTimelines:
    """Computes and caches totals.

    Only the `history_hours` origins up to the current one are read. Older entries remain in the
    ring buffer while a series is silent, but a restarted process would not have them.

    Args:
        store: Holds the members. Create a new instance when its slots change.
        grouping: The totals to compute, with a column for each of the store's first slots.
    """

    def __init__(self, store: ForecastStore, grouping: Grouping) -> None:
        self._store = store
        self._slots: Slots = np.flatnonzero(np.bincount(grouping.matrix.indices))
        self._grouping = grouping.select_series(self._slots)
        self._first_hours: tuple[object, Int64Array] | None = None
        self._hourly_cache: dict[tuple[str, int], tuple[object, int, Float64Array]] = {}
        self._forecast_cache: dict[str, Float64Array] = {}
        self._first_origin = self._oldest_origin_read = 0

    def compute_means(self, origin: int) -> Float64Array:
        """Return the mean for the hours after the timestamp `origin`, as (groups, horizon)."""
        return compute_group_means(
            self._build_latest_forecasts(origin, LOWER), self._grouping, origin
        )

    def compute_band(self, origin: int, lower_index: int = LOWER) -> Float64Array:
        """Return the mean, the lower and the upper edge, as (3, groups, horizon).

        Args:
            origin: The timestamp of the last observed hour.
            lower_index: The store's curve with the members' lower edge. The upper edge follows it.
        """
        latest, hour = self._build_latest_forecasts(origin, lower_index), origin // SECONDS_PER_HOUR
        past_changes = [
            self._get_or_compute(self._compute_changes, "changes", past_hour, [past_hour])
            for past_hour in range(hour - HOURS_PER_WEEK + 1, hour + 1)
        ]
        return compute_group_totals(latest, np.stack(past_changes), self._grouping, origin)

    def get_timelines(
        self, fields: Collection[str], hours: range, origin: int
    ) -> dict[str, Float64Array]:
        """Return each field with the shape (hours, groups), with NaN where unknown.

        Args:
            fields: Any of `actual`, `day_ahead`, `mean`, `lower` and `upper`. The last three are
                cached until `invalidate_forecast`.
            hours: The hours to return, counted from 1970.
            origin: The timestamp of the last observed hour.
        """
        self._set_origin(origin)
        shape = len(hours), len(self._grouping.names)
        timelines = {field: np.full(shape, np.nan) for field in fields}
        steps = np.arange(hours.start, hours.stop) - origin // SECONDS_PER_HOUR - 1
        for field in timelines.keys() & _STORE_FIELDS:
            for index in np.flatnonzero(steps < LEAD_HOURS[field]).tolist():
                hour = hours[index]
                inputs = [hour - 1, *range(hour - HOURS_PER_WEEK, hour + 1, HOURS_PER_DAY)]
                timelines[field][index] = self._get_or_compute(self._sum_hour, field, hour, inputs)
        if (steps >= 0).any():
            for field in sorted(timelines.keys() - _STORE_FIELDS):
                curve = self._get_forecast(field, origin).T
                in_horizon = (steps >= 0) & (steps < len(curve))
                timelines[field][in_horizon] = curve[steps[in_horizon]]
        return timelines

    def invalidate_forecast(self) -> None:
        """Discard the forecast that `get_timelines` has cached."""
        self._forecast_cache = {}

    def _get_forecast(self, field: str, origin: int) -> Float64Array:
        if field not in self._forecast_cache:
            curves = [self.compute_means(origin)] if field == "mean" else self.compute_band(origin)
            self._forecast_cache = dict(zip(("mean", "lower", "upper"), curves, strict=False))
        return self._forecast_cache[field]

    def _set_origin(self, origin: int) -> None:
        self._first_origin = origin // SECONDS_PER_HOUR - self._store.history_hours + 1

    def _build_latest_forecasts(self, origin: int, lower_index: int) -> LatestForecasts:
        self._set_origin(origin)
        store, slots = self._store, self._slots
        curves = store.curves if len(slots) == len(store) else store.curves[..., slots]
        if lower_index != LOWER:
            curves = curves[[FORECAST, lower_index, lower_index + UPPER - LOWER, MEAN]]
        first_hour = origin // SECONDS_PER_HOUR - HOURS_PER_WEEK + 1

        def get_last_week(indices: Slots) -> Float32Array:
            hours = range(first_hour, first_hour + store.horizon)
            return np.stack([self._read_hour("actual", hour, slots[indices]) for hour in hours])

        origins = store.latest_fields["origin"][slots]
        origins[self._grouping.find_ended(origin)] = -NEVER
        return LatestForecasts(origins, curves, get_last_week, self._get_first_hours)

    def _get_first_hours(self) -> Int64Array:
        stop = self._first_origin + self._store.history_hours
        hours = range(max(self._first_origin, stop - HOURS_PER_WEEK), stop)
        version = stop, self._store.get_write_count(hours)
        if self._first_hours is None or self._first_hours[0] != version:
            get_traffic = partial(self._store.get_history_values, "actual")
            self._first_hours = version, find_first_hours(get_traffic, hours, self._slots)
        return self._first_hours[1]

    def _read_hour(self, field: str, hour: int, slots: Slots) -> Float32Array:
        origin = hour - LEAD_HOURS[field]
        if origin < self._first_origin:
            return np.full(len(slots), np.nan, np.float32)
        self._oldest_origin_read = min(self._oldest_origin_read, origin)
        return self._store.get_history_values(field, hour, slots)

    def _compute_changes(self, _field: str, hour: int) -> Float64Array:
        actual = self._read_hour("actual", hour, self._slots)
        last_week = self._read_hour("last_week", hour, self._slots)
        return compute_weekly_changes(actual, last_week, self._grouping)

    def _sum_hour(self, field: str, hour: int) -> Float64Array:
        """Sum one hour. A missing value is replaced by its forecast, or by an earlier day's."""
        store_field, matrix = _STORE_FIELDS[field], self._grouping.matrix
        values = self._read_hour(store_field, hour, self._slots)
        if (missing := np.isnan(values)).all():
            return np.full(len(self._grouping.names), np.nan)
        lag_hours = hour - self._store.latest_fields["origin"][self._slots] // SECONDS_PER_HOUR
        lag_hours *= missing & (lag_hours > 0)
        fallbacks = [("forecast", hour)] if field == "actual" else []
        for lag in range(HOURS_PER_DAY, HOURS_PER_WEEK, HOURS_PER_DAY):
            fallbacks.append((store_field, hour - lag))
        for fallback in fallbacks:
            if len(indices := np.flatnonzero(missing)):
                values[indices] = self._read_hour(*fallback, self._slots[indices])
                missing[indices] = np.isnan(values[indices])
        missing |= self._grouping.find_ended(hour * SECONDS_PER_HOUR)
        is_known = matrix @ ~missing > 0
        if field == "day_ahead" and missing.any():
            actual = np.nan_to_num(self._read_hour("actual", hour, self._slots))
            is_known &= matrix @ (actual * missing) <= _MAX_UNFORECAST_SHARE * (matrix @ actual)
        traffic, lag_hours = np.where(missing, 0, values), lag_hours * ~missing
        ages = hour + 1 - self._get_first_hours() if lag_hours.any() else lag_hours
        get_last_week = partial(self._read_hour, "last_week", hour, self._slots)
        members = MemberTraffic(traffic, lag_hours, ages, get_last_week)
        matrix = self._grouping.weight_members(members, ~missing).matrix
        return np.where(is_known, matrix @ traffic, np.nan)

    def _get_or_compute(
        self,
        compute: Callable[[str, int], Float64Array],
        field: str,
        hour: int,
        input_origins: list[int],
    ) -> Float64Array:
        """Return `compute(field, hour)`, cached until its inputs change or leave the window."""
        key = field, hour % (self._store.history_hours + HOURS_PER_WEEK)
        version = hour, self._store.get_write_count(input_origins)
        entry = self._hourly_cache.get(key)
        if entry is None or entry[0] != version or entry[1] < self._first_origin:
            self._oldest_origin_read = NEVER
            values = compute(field, hour)
            entry = self._hourly_cache[key] = version, self._oldest_origin_read, values
        return entry[2]
