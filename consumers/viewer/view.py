"""The viewer's state, shared between the thread that fills it and those that answer requests."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from busyhour.consumers.kafka.metrics import ShardMetrics
from busyhour.consumers.schema.forecast_message import LATEST_DTYPE
from busyhour.consumers.schema.ids import canonicalize_id
from busyhour.consumers.viewer.fault_log import FaultLog
from busyhour.consumers.viewer.settings import ViewerSettings
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import Alarm, Incident, LateHour
from busyhour.stream.results.alarms import AlarmKey
from busyhour.stream.results.group_index import GroupIndex
from busyhour.stream.results.groups import Groups, describe_measures
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.stream.results.store import ForecastStore, Updates
from busyhour.stream.results.timelines import GroupTimelines
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.stream.settings import ModelSettings
from busyhour.stream.summary import RegimeSummary, ShardSummary
from busyhour.stream.time.hours import SECONDS_PER_HOUR

# While updates arrive, a NetworkStatus is reused for this many seconds a series: 1 s at 100,000.
_STATUS_TTL_PER_SERIES = 1e-5
_EVICTION_INTERVAL_SECONDS = 30.0
_MAX_CACHED_TIMELINES = 8


@dataclass(frozen=True)
class ShardReport:
    """A shard's message on the regimes topic."""

    summary: ShardSummary
    regimes: list[RegimeSummary]


@dataclass
class FeedStatus:
    """The source of the updates, and its state."""

    file: str | None = None
    has_engine: bool = False
    """The results come from this process, and not from workers."""
    connected: bool = False
    has_failed: bool = False
    """An attempt to reach Kafka has failed since the start."""
    loading: bool = True
    """Older hours are still being read."""
    message_count: int = 0
    unreadable_count: int = 0


class View:
    """Stores all shards' results under a lock. Use `store` and the getters only inside `read`.

    Args:
        settings: The retention, the memory limit and the thresholds.
        groups: The groups of each cell or series.
    """

    def __init__(self, settings: ViewerSettings, groups: Groups | None = None) -> None:
        self.settings, self.groups = settings, groups or {}
        self.model = ModelSettings()
        """Supplies the changes to the network. Set it before the first update."""
        self.feed = FeedStatus()
        self.model_metrics: ShardMetrics | None = None
        """What a worker would expose, if the model runs in this process."""
        self._lock = threading.Lock()
        self.clear_state()

    def clear_state(self) -> None:
        """Discard all series, alarms, incidents and reports."""
        with self._lock:
            memory_bytes = self.settings.memory_mb * 2**20
            self.store = ForecastStore(self.settings.history_hours, LATEST_DTYPE, memory_bytes)
            self.reports: dict[str, ShardReport] = {}
            self.backfill_complete: dict[tuple[int, str], bool] = {}
            """By output partition and shard: whether the backfill has passed `history_hours`."""
            self._fault_log = FaultLog()
            self._group_index_key: object = None
            self._refresh_status()

    def add_updates(self, updates: Updates) -> None:
        """Store the forecast rows in `updates`."""
        with self._write():
            self.store.add_updates(updates)
            self.feed.message_count += len(updates)

    def add_late_hours(self, late_hours: Sequence[LateHour]) -> None:
        """Store the traffic of `late_hours`."""
        if late_hours:
            with self._write():
                self.store.add_late_hours(late_hours)

    def add_alarms(
        self, alarms: Sequence[Alarm], shard: str = "", open_count: int | None = None
    ) -> None:
        """Store `alarms`. `shard` and `open_count` are as in `AlarmLog.add_alarms`."""
        if alarms or open_count is not None:
            with self._write():
                self._fault_log.add_alarms(alarms, shard, open_count)

    def assign_alarms(self, incident_ids: Mapping[AlarmKey, str]) -> None:
        """Store the incident of each alarm in `incident_ids`."""
        if incident_ids:
            with self._write():
                self._fault_log.assign_alarms(incident_ids)

    def add_incidents(
        self, incidents: Sequence[Incident], shard: str = "", open_count: int | None = None
    ) -> None:
        """Store `incidents`. `shard` and `open_count` are as in `FaultLog.add_incidents`."""
        if incidents or open_count is not None:
            with self._write():
                self._fault_log.add_incidents(incidents, shard, open_count)

    def set_groups(self, groups: Groups) -> None:
        """Replace the groups of each cell or series with `groups`."""
        if groups != self.groups:
            with self._write():
                self.groups, self._group_index_key = groups, None

    def set_report(self, shard: str, report: ShardReport) -> None:
        """Store the newest `report` of `shard`."""
        with self._write():
            self.reports[shard] = report

    def set_loading(self, loading: bool) -> None:
        """Set `feed.loading` to `loading`. Nothing is evicted while it is true."""
        if loading != self.feed.loading:
            with self._lock:
                self.feed.loading = loading
                self._refresh_status()

    def is_before_history(self, origin: int) -> bool:
        """Return whether the timestamp `origin` is older than `history_hours`."""
        with self.read() as status:
            return origin // SECONDS_PER_HOUR <= status.hour - self.settings.history_hours

    @contextmanager
    def read(self, fresh: bool = False) -> Iterator[NetworkStatus]:
        """Lock the view, and yield its status. With `fresh`, that includes every update so far."""
        with self._lock:
            age = time.monotonic() - self._refreshed_at
            if self._changed and (fresh or age >= _STATUS_TTL_PER_SERIES * len(self._status)):
                self._refresh_status()
            yield self._status

    def get_slot(self, name: str) -> int | None:
        """Return the slot of the series `name`, or None if the current status lacks it."""
        slot = self.store.slots.get(name)
        return slot if slot is not None and slot < len(self._status) else None

    def get_group_timelines(self, rows: tuple[int, ...]) -> GroupTimelines:
        """Return the totals for these `rows` of the grouping, from an LRU cache."""
        if (timelines := self._timelines.pop(rows, None)) is None:
            timelines = GroupTimelines(self.store, self._group_index.grouping.select_groups(rows))
        self._timelines[rows] = timelines
        if len(self._timelines) > _MAX_CACHED_TIMELINES:
            del self._timelines[next(iter(self._timelines))]
        return timelines

    @contextmanager
    def _write(self) -> Iterator[None]:
        with self._lock:
            yield
            self._changed = True
            if time.monotonic() - self._refreshed_at > _EVICTION_INTERVAL_SECONDS:
                self._refresh_status()

    def _evict_expired(self) -> None:
        """Evict the incidents that ended, and the series that stopped, before `history_hours`."""
        origins = self.store.latest_fields["origin"]
        if (watermark := estimate_network_watermark(origins)) is None:
            return
        until = watermark - self.settings.history_hours * SECONDS_PER_HOUR
        self._fault_log.evict_ended(until)
        self.store.evict_pending_hours(until)
        if expired := np.flatnonzero(origins <= until).tolist():
            alarmed_names = set(self._fault_log.get_alarm_table()["series_id"])
            if slots := [slot for slot in expired if self.store.names[slot] not in alarmed_names]:
                self.store.remove_slots(np.array(slots))

    def _refresh_status(self) -> None:
        if not self.feed.loading:
            self._evict_expired()
        measures = {name for report in self.reports.values() for name in report.summary.measures}
        model = describe_measures(self.model, [report.summary for report in self.reports.values()])
        if self._group_index_key != (self.store.names_version, model):
            self._group_index_key = self.store.names_version, model
            self._group_index = GroupIndex(
                self.store.names.copy(),
                measures,
                lambda: get_lineage(model).extend_groups(self._canonicalize_groups(measures)),
                model,
            )
            self._timelines: dict[tuple[int, ...], GroupTimelines] = {}
        for timelines in self._timelines.values():
            timelines.invalidate_forecast()
        self._status = NetworkStatus(
            self.store,
            self._group_index,
            self._fault_log.get_alarm_table(),
            self._fault_log.get_incidents(),
            {
                name: measure_type
                for report in self.reports.values()
                for name, measure_type in report.summary.measure_types.items()
            },
            self.settings.at_risk_chance,
            self.settings.silent_after_hours,
        )
        self._changed, self._refreshed_at = False, time.monotonic()

    def _canonicalize_groups(self, measures: set[str]) -> Groups:
        if not measures:
            return self.groups
        names = list(measures)
        canonical = {canonicalize_id(key, names): groups for key, groups in self.groups.items()}
        return {**canonical, **self.groups}
