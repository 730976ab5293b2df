"""The state of the network's series and pools at the current step."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import EVIDENCE_ROW, Alarm
from busyhour.stream.results.groups import NETWORK_GROUP, Groups
from busyhour.stream.results.incidents.storage import (
    decode_json,
    encode_json,
    extend_table,
    read_table,
)
from busyhour.stream.results.incidents.tracking import pools, votes
from busyhour.stream.results.incidents.tracking.faults import compute_shift
from busyhour.stream.results.incidents.tracking.topology import NO_POOL, Indices, PoolKey, Topology
from busyhour.stream.results.incidents.tracking.tuning import HISTORY_HOURS, TAIL_Z_SCORE
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays, get_field_views
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR


class Network:
    """Holds the tables of `pools`, for series with these `settings` and `groups`.

    Attributes:
        topology: The series and their pools.
        series: A SERIES_STATE for each series. `owners` and `outer_owners` are views of it.
        calibrations: A CALIBRATION for each pool.
        pool_hours: A POOL_HOUR for each pool, from the last `score_pools`.
        step_start: The start of the current hour or record, in seconds since 1970.
        step_end: Its end.
        is_hour_step: Whether it has rows, so that each series' history ends with it.
        has_rows: Whether any row was recorded. Until then, the members of groups are unknown.
    """

    def __init__(self, settings: ModelSettings, groups: Groups) -> None:
        self.topology = Topology(settings, groups)
        self._lineage = get_lineage(settings)
        self.has_measures = len(settings.measures) > 1
        self.series: StructuredArray = np.zeros(0, pools.SERIES_STATE)
        self.calibrations: StructuredArray = np.zeros(0, pools.CALIBRATION)
        self.pool_hours: StructuredArray = np.zeros(0, pools.POOL_HOUR)
        self._latest_rows: StructuredArray = np.zeros(0, EVIDENCE_ROW)
        self._hour = self.step_start = self.step_end = 0
        self._has_unknown_series = True
        self.has_rows = self.is_hour_step = False
        self._extend_tables()

    def add_series(self, names: Sequence[str]) -> NDArray[np.int32]:
        """Return the index of each of `names`, and add the new ones."""
        indices = self.topology.add_series(names)
        if len(self.topology.names) > len(self.series):
            self._extend_tables()
        return indices

    def _extend_tables(self) -> None:
        topology, old_pool_count = self.topology, len(self.calibrations)
        series_count, pool_count = len(topology.names), len(topology.pool_keys)
        self.series = extend_table(self.series, series_count, variance=1)
        self.owners, self.outer_owners = self.series["owner"], self.series["outer_owner"]
        self._latest_rows = extend_table(self._latest_rows, series_count)
        self.calibrations = extend_table(self.calibrations, pool_count, quantiles=TAIL_Z_SCORE)
        new_keys, added = topology.pool_keys[old_pool_count:], self.calibrations[old_pool_count:]
        added["harmful_sign"] = [topology.get_measure(key.measure).harmful_sign for key in new_keys]
        added["is_network"] = [key.group == NETWORK_GROUP for key in new_keys]
        self._end_times = self._lineage.get_id_end_times(topology.names)
        self._parts = np.empty(series_count, votes.PART)
        self._part_indices = np.zeros(pool_count, np.int64)
        self._is_index_stale = True

    def set_active(self, series: int, is_active: bool) -> None:
        """Add `series` to its pools or, if `is_active` is false, remove it from them."""
        self._is_index_stale |= self.series["is_active"][series] != is_active
        self.series["is_active"][series] = is_active

    def record_hour(
        self, hour: int, batches: Sequence[StructuredArray], unknown_series: Indices | None
    ) -> bool:
        """Begin the step of an hour, and return whether most of its rows are muted.

        Args:
            hour: The hour number.
            batches: Its evidence rows.
            unknown_series: Those of lagging shards, if any shard lags.
        """
        for rows in batches:
            self._is_index_stale |= pools.load_rows(rows, self._latest_rows, self.series) > 0
        # A series that the changes have ended is no longer a member, and so is not silent.
        is_ended = (self._end_times <= EPOCH + hour * SECONDS_PER_HOUR) & self.series["is_active"]
        for series in np.flatnonzero(is_ended & (self._latest_rows["hour"] < hour)).tolist():
            self.set_active(series, False)
        if unknown_series is not None or self._has_unknown_series:
            self.series["is_unknown"] = False
            self.series["is_unknown"][unknown_series if unknown_series is not None else []] = True
        self._has_unknown_series = unknown_series is not None
        elapsed_hours = (
            hour - self._hour if 0 < hour - self._hour < HISTORY_HOURS else HISTORY_HOURS
        )
        muted_margin = pools.record_hour(self.series, self._latest_rows, hour, elapsed_hours)
        self._hour = hour
        self.has_rows |= bool(batches)
        self._begin_step(self.open_hour_start - SECONDS_PER_HOUR, SECONDS_PER_HOUR, True)
        return muted_margin > 0

    @property
    def open_hour_start(self) -> int:
        """The end of the last recorded hour, in seconds since 1970."""
        phase = int(self.series["phase"][0]) if len(self.series) else 0
        return EPOCH + (self._hour + 1) * SECONDS_PER_HOUR + phase

    def begin_early_step(self, time: int, duration: int) -> None:
        """Begin the step of the record at `time`, which lasts `duration` seconds."""
        self.series["symptoms"] = 0
        self._begin_step(time, duration, False)

    def _begin_step(self, time: int, duration: int, is_hour_step: bool) -> None:
        self.step_start, self.step_end = time, time + duration
        self.is_hour_step = is_hour_step
        if self._is_index_stale:
            self.topology.index_members(self.series["is_active"])
            self._is_index_stale = False

    def score_pools(self) -> bool:
        """Fill `pool_hours`, and return whether any pool is triggered."""
        self.pool_hours = np.zeros(len(self.calibrations), pools.POOL_HOUR)
        tables = self.series, self.topology.series_pools, self.calibrations
        return pools.score_pools(*tables, self.pool_hours) > 0

    def calibrate_pools(self) -> None:
        """Learn each pool's usual scores from `pool_hours`."""
        pools.calibrate_pools(self.calibrations, self.pool_hours)

    def estimate_shared_shift(self, members: Indices, window: int, sign: int) -> float:
        """Return the shift of `sign` that `members` share over `window`, or NaN."""
        tables = self.series, self.topology.series_pools, self.calibrations
        return votes.estimate_shared_shift(
            *tables, np.asarray(members, np.int64), window, sign, self._parts, self._part_indices
        )

    def sum_history(self, field: str, members: Indices) -> NDArray[np.float64]:
        """Return the sum of the history `field` over `members`, for each hour, newest first."""
        return np.asarray(self.series[field][members].sum(axis=0, dtype=np.float64))

    def get_pool_shift(self, pool: int) -> float:
        """Return the shift of the total traffic of `pool` in this hour."""
        pool_hour = self.pool_hours[pool]
        return compute_shift(float(pool_hour["expected"]), float(pool_hour["actual"]))

    def get_alarm_shift(self, series: int, alarm: Alarm) -> float:
        """Return the shift of `series` in this hour or, without a record, over its `alarm`."""
        if alarm.kind == "silent":
            return -1.0
        state = self.series[series]
        if self.is_hour_step and state["precision"][0] > 0:
            return float(state["weighted_shift"][0] / state["precision"][0])
        return compute_shift(alarm.expected, alarm.actual)

    def is_recovering(self, series: int) -> bool:
        """Return whether an incident of `series` ended within the history."""
        state = self.series[series]
        is_recent = self.step_start - state["released_at"] < HISTORY_HOURS * SECONDS_PER_HOUR
        return bool(state["last_owner"] != pools.NO_INCIDENT and is_recent)

    def get_size(self, measure: str) -> tuple[float, int]:
        """Return the mean hourly traffic of a series of `measure`, and the number of series."""
        pool = self.topology.get_pool(NETWORK_GROUP, measure)
        return float(self.calibrations["mean_expected"][pool]), int(self.topology.pool_sizes[pool])

    def release_series(self, members: Indices, end: int) -> None:
        """Leave `members` with no owner from `end`, and discard the evidence of their fault."""
        series = self.series
        series["last_owner"][members], series["released_at"][members] = self.owners[members], end
        self.owners[members] = pools.NO_INCIDENT
        # The newest hour is part of the fault if that ended within it.
        first_age = int(self.is_hour_step and not self.step_start < end < self.step_end)
        for field in "precision", "weighted_shift", "clipped_shift":
            series[field][members, first_age:] = 0

    def export_state(self, map_name: Callable[[str], str] | None) -> NamedArrays:
        """Return the series and the calibrations, with series ids mapped by `map_name`, if any."""
        topology = self.topology
        names = topology.map_names(map_name) if map_name else topology.names
        return get_field_views(series=self.series, calibrations=self.calibrations) | {
            "names": encode_json((names, topology.pool_keys, self._hour, self.has_rows))
        }

    def restore_state(self, arrays: NamedArrays) -> None:
        """Load `arrays` from `export_state` into a new network. Pools are matched by name."""
        names, keys, self._hour, self.has_rows = decode_json(
            arrays["names"], tuple[list[str], list[PoolKey], int, bool]
        )
        self.topology.add_series(names)
        self.series = read_table(arrays, "series", pools.SERIES_STATE)
        self._extend_tables()
        indices = np.array([self.topology.get_pool(*key) for key in keys])
        is_retained = indices != NO_POOL
        for field in "quantiles", "hour_count", "outage_hours", "mean_expected":
            stored = arrays[f"calibrations.{field}"]
            self.calibrations[field][indices[is_retained]] = stored[is_retained]
