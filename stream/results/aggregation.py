"""Group totals from a shard's stream of forecasts."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.stream.records import NEVER, Forecasts
from busyhour.stream.results.levels import iter_band_columns
from busyhour.stream.results.store import ForecastStore, Updates
from busyhour.stream.results.timelines import GroupTimelines
from busyhour.stream.results.totals import CURVE_COUNT, CURVE_NAMES, LOWER, MAX_LAG_HOURS, Grouping
from busyhour.stream.time.columns import to_utc_times
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

_HISTORY_FIELDS = ("actual", "last_week")
_COPIED_FIELDS = [("origin", "i8"), ("revision", "i4"), *((name, "f4") for name in _HISTORY_FIELDS)]
_LATEST_DTYPE = np.dtype([*_COPIED_FIELDS, ("provisional", "?")], align=True)


class Totals(NamedTuple):
    """The forecasts of all groups from one origin."""

    origin: int
    groups: Int64Array
    """The indices of the groups that have a member with a forecast."""
    curves: Float64Array
    """(1 + 2 * bands, groups, horizon): the mean, then each band's lower and upper edge."""


class GroupAggregator:
    """Feeds forecasts to a `ForecastStore`, and computes the totals of each origin from it.

    Args:
        names: The distinct series ids, in the order of the grouping's columns.
        grouping: The members of each total.
        horizon: The number of hours in a forecast.
        band_count: The number of bands in a forecast.
    """

    def __init__(
        self, names: Sequence[str], grouping: Grouping, horizon: int, band_count: int
    ) -> None:
        self._names, self.grouping = names, grouping
        curve_count = CURVE_COUNT + 2 * (band_count - 1)
        self._lower_indices = [LOWER, *range(CURVE_COUNT, curve_count, 2)]
        self._store = ForecastStore(
            HOURS_PER_WEEK, _LATEST_DTYPE, history_fields=_HISTORY_FIELDS, curve_count=curve_count
        )
        self._store.extend_horizon(horizon)
        self._store.assign_slots(names)
        self._timelines = GroupTimelines(self._store, grouping)
        self._open_origin: int | None = None

    def load_history(
        self, names: Sequence[str], get_traffic: Callable[[Int64Array], Float32Array], origin: int
    ) -> None:
        """Load the traffic of the last week.

        Args:
            names: The series that `get_traffic` covers.
            get_traffic: Returns the traffic at some timestamps, as (times, series).
            origin: The timestamp of the week's last hour.
        """
        slots = self._get_slots(names)
        week = origin - SECONDS_PER_HOUR * np.arange(HOURS_PER_WEEK)
        for times in week.reshape(-1, HOURS_PER_DAY):
            columns = {
                "actual": get_traffic(times).ravel(),
                "last_week": get_traffic(times - HOURS_PER_WEEK * SECONDS_PER_HOUR).ravel(),
            }
            hours = np.repeat(times // SECONDS_PER_HOUR, len(slots))
            self._store.add_history(hours, np.tile(slots, len(times)), columns)

    def update_latest(self, forecasts: Forecasts, rows: Int64Array | None = None) -> None:
        """Store these `rows` of `forecasts`; all rows by default."""
        selector = slice(None) if rows is None else rows
        slots = forecasts.series[selector].astype(np.intp)
        if forecasts.names is not self._names:
            slots = self._get_slots([forecasts.names[code] for code in slots.tolist()])
        latest_fields = np.zeros(len(slots), _LATEST_DTYPE)
        for name, _ in _COPIED_FIELDS:
            latest_fields[name] = getattr(forecasts, name)[selector]
        curves = [getattr(forecasts, name)[selector, None] for name in CURVE_NAMES]
        all_curves = np.concatenate([*curves, forecasts.further_bands[selector]], axis=1)
        self._store.add_updates(Updates("", (), latest_fields, all_curves), slots)

    def iter_totals(self, forecasts: Forecasts, since: int) -> Iterator[Totals]:
        """Store `forecasts`, and yield the totals of each completed origin from `since` on."""
        order = np.argsort(forecasts.origin, kind="stable")
        origins, starts = np.unique(forecasts.origin[order], return_index=True)
        for origin, rows in zip(origins.tolist(), np.split(order, starts[1:]), strict=False):
            previous = self._open_origin
            if previous is None or origin // SECONDS_PER_HOUR > previous // SECONDS_PER_HOUR:
                yield from self.close_origin(since)
                self._open_origin = origin
            self.update_latest(forecasts, rows)

    def close_origin(self, since: int) -> Iterator[Totals]:
        """Yield the totals of the origin that `iter_totals` has reached, unless before `since`."""
        if self._open_origin is not None and self._open_origin >= since:
            yield self.compute_totals(self._open_origin)

    @property
    def origins(self) -> Int64Array:
        """The origin of the newest forecast of each series that has one."""
        origins: Int64Array = self._store.latest_fields["origin"]
        return origins[origins > -NEVER]

    def find_without_forecast(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` for which no forecast has been stored."""
        origins = self._store.latest_fields["origin"][self._get_slots(names)]
        return list(compress(names, origins == -NEVER))

    def compute_totals(self, origin: int) -> Totals:
        """Return the totals for the hours after the timestamp `origin`."""
        bands = [self._timelines.compute_band(origin, index) for index in self._lower_indices]
        origin_hours = self._store.latest_fields["origin"] // SECONDS_PER_HOUR
        is_included = abs(origin // SECONDS_PER_HOUR - origin_hours) < MAX_LAG_HOURS
        is_included &= ~self.grouping.find_ended(origin)
        groups = np.flatnonzero(self.grouping.sum_by_group(is_included))
        curves = np.concatenate([bands[0][:1], *(band[1:] for band in bands)])
        return Totals(origin, groups, curves[:, groups])

    def _get_slots(self, names: Sequence[str]) -> Int64Array:
        return np.array([self._store.slots[name] for name in names], np.int64)


def build_total_table(
    names: Sequence[str], totals_by_origin: Sequence[Totals], levels: Sequence[float]
) -> pl.DataFrame:
    """Return a row for each group, origin and horizon.

    Args:
        names: The names of all groups.
        totals_by_origin: The totals of one or more origins.
        levels: The levels of their bands, in percent.
    """
    groups = np.concatenate([totals.groups for totals in totals_by_origin])
    origins = np.concatenate(
        [np.full(len(totals.groups), totals.origin) for totals in totals_by_origin]
    )
    curves = np.concatenate([totals.curves for totals in totals_by_origin], axis=1)
    horizon = curves.shape[2]
    steps = np.arange(1, horizon + 1, dtype=np.int32)
    columns = "mean", *iter_band_columns(levels)
    return pl.DataFrame(
        {
            "group": pl.Series(names, dtype=pl.String).gather(np.repeat(groups, horizon)),
            "origin": to_utc_times(np.repeat(origins, horizon)),
            "timestamp": to_utc_times((origins[:, None] + SECONDS_PER_HOUR * steps).ravel()),
            "horizon": np.tile(steps, len(groups)),
        }
        | {name: curve.ravel() for name, curve in zip(columns, curves, strict=True)}
    )
