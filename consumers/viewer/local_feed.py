"""Fills a view from an engine in this process, with what a worker's topics would carry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array
from busyhour.consumers.engine import Engine
from busyhour.consumers.inventory.capacities import to_capacity_array
from busyhour.consumers.schema.history_message import HISTORY_HOURS
from busyhour.consumers.sources.traffic import Traffic
from busyhour.consumers.viewer.updates import build_updates
from busyhour.consumers.viewer.view import ShardReport, View
from busyhour.stream.records import EARLIEST_TIME, Alarm, Forecasts, ProcessResult
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_SERIES_PER_CHUNK = 10_000


class LocalFeed:
    """A sink that writes an engine's results to a view.

    Args:
        view: The view to fill. Its groups, if it has any, become those of `engine`.
        name: The first partition's name in the view. The others are `name/1`, `name/2` and so on.
        engine: The source of the results.
        capacities: Each series' capacity, by id.
        grade_of_service: The blocking probability from which to compute `channels`.
    """

    def __init__(
        self,
        view: View,
        name: str,
        engine: Engine,
        capacities: Mapping[str, float],
        grade_of_service: float | None = None,
    ) -> None:
        self._view, self._name, self._engine = view, name, engine
        self._capacities, self._grade_of_service = capacities, grade_of_service
        self._cached_names: Sequence[str] = ()
        self._capacity_array = np.zeros(0)
        engine.track_incidents(view.groups or None)
        view.feed.connected = view.feed.has_engine = True

    def add_result(self, result: ProcessResult) -> None:
        """Store the forecasts, late hours, alarm events and incident changes of `result`."""
        if len(result.forecasts):
            self._add_forecasts(result.forecasts)
        self._view.add_late_hours(result.late_hours)
        self._add_alarms(result.alarms)
        self._view.add_incidents(result.incidents, self._name)

    def publish_stored_state(self) -> None:
        """Store the recent traffic and the closed alarms and incidents of a restored engine."""
        engine, names = self._engine, self._engine.shard.names
        for start in range(0, len(names), _SERIES_PER_CHUNK):
            self._publish_history(names[start : start + _SERIES_PER_CHUNK])
        self._add_alarms(engine.get_closed_alarms())
        self._view.add_incidents(engine.get_incidents(), self._name)

    def publish_report(self) -> ShardReport:
        """Store each partition's report, and what is open. Call it after some results.

        Return the summary of all partitions, with the regimes of the first.
        """
        view, shard = self._view, self._engine.shard
        open_alarms = self._engine.get_open_alarms()
        self._add_alarms(open_alarms, is_full_listing=True)
        open_incidents = self._engine.get_open_incidents()
        view.add_incidents(open_incidents, self._name, len(open_incidents))
        # A series that stopped before `compute_first_origin` has had no forecast in any result.
        if names := sorted({alarm.series_id for alarm in open_alarms} - view.store.slots.keys()):
            self._publish_history(names)
        reports = []
        for partition, name in self._get_partition_names().items():
            summary, regimes = shard.get_summary(partition), shard.get_regime_summaries(partition)
            reports.append(ShardReport(summary, regimes))
            view.set_report(name, reports[-1])
        view.set_loading(False)
        return ShardReport(shard.get_summary(), reports[0].regimes)

    def compute_first_origin(self, traffic: Traffic) -> int:
        """Return the earliest timestamp in `traffic` whose forecast the view would retain."""
        last_times = np.full(len(traffic.names), EARLIEST_TIME)
        np.maximum.at(last_times, traffic.series, traffic.time)
        watermark = estimate_network_watermark(last_times) or 0
        return watermark - SECONDS_PER_HOUR * (self._view.settings.history_hours + 1)

    def _publish_history(self, names: Sequence[str]) -> None:
        forecasts, traffic = self._engine.shard.get_recent_history(names, HISTORY_HOURS)
        self._add_forecasts(forecasts, traffic.astype(np.float32))

    def _get_capacities(self, forecasts: Forecasts) -> Float64Array:
        names = forecasts.names  # all batches of one traffic share this list
        if names is not self._cached_names or len(names) != len(self._capacity_array):
            self._cached_names = names
            self._capacity_array = to_capacity_array(names, self._capacities)
        return self._capacity_array.take(forecasts.series)

    def _get_partition_names(self) -> dict[int, str]:
        partitions = sorted({key.partition for key in self._engine.shard.shards})
        return {n: f"{self._name}/{n}" if n else self._name for n in partitions}

    def _add_alarms(self, alarms: Sequence[Alarm], is_full_listing: bool = False) -> None:
        partitions = self._engine.shard.get_partitions([a.series_id for a in alarms]).tolist()
        for partition, name in self._get_partition_names().items():
            selected = [a for a, n in zip(alarms, partitions, strict=True) if n == partition]
            self._view.add_alarms(selected, name, len(selected) if is_full_listing else None)

    def _add_forecasts(self, forecasts: Forecasts, history: Float32Array | None = None) -> None:
        names, level = self._get_partition_names(), self._engine.settings.level
        capacity = self._get_capacities(forecasts)
        partitions = None
        if len(names) > 1:
            series_ids = [forecasts.names[code] for code in forecasts.series.tolist()]
            partitions = self._engine.shard.get_partitions(series_ids)
        for partition, name in names.items():
            rows = slice(None) if partitions is None else partitions == partition
            if len(selected := forecasts.select_rows(rows)):
                updates = build_updates(
                    name, selected, level, capacity[rows], self._grade_of_service
                )
                self._view.add_updates(
                    updates if history is None else replace(updates, history=history[rows])
                )
