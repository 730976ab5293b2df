"""The live service in one process: it feeds a followed source's traffic to an engine and a view."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from busyhour.analysis.history import check_for_counters
from busyhour.consumers.engine import Engine
from busyhour.consumers.inventory.capacities import load_matched_capacities
from busyhour.consumers.inventory.groups import read_groups
from busyhour.consumers.kafka.metrics import ShardMetrics
from busyhour.consumers.schema.id_matching import match_groups
from busyhour.consumers.sources.traffic import Traffic
from busyhour.consumers.state_directory import StateDirectory
from busyhour.consumers.viewer.local_feed import LocalFeed
from busyhour.consumers.viewer.view import View
from busyhour.settings import Settings
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_HOUR

log = logging.getLogger(__name__)

_SOURCE_NAME = "local"


class LiveService:
    """A `TrafficConsumer` that keeps a view current.

    Args:
        view: The view to fill.
        settings: All settings. Their inventory files are read again whenever they change.
        state_directory: Where to store the engine with the source's checkpoint, if anywhere.
        relearn: Whether a change of settings may have the stored model learned again.
    """

    def __init__(
        self,
        view: View,
        settings: Settings,
        state_directory: StateDirectory | None,
        relearn: bool = False,
    ) -> None:
        self._view, self._settings, self._state_directory = view, settings, state_directory
        if state_directory:
            model = state_directory.complete_settings(settings.model)
            self._engine = state_directory.open(model, relearn, bounded=True)
        else:
            self._engine = Engine(settings.model)
        self._engine.track_incidents()
        self._metrics = view.model_metrics = ShardMetrics()
        self._capacities: dict[str, float] = {}
        self._file_versions: object = None
        self._file_capacities: dict[str, float] = {}
        self._pending: tuple[int | None, float] = None, 0.0
        """The step whose incidents await further records, and since when."""
        self._has_new_results = False
        if len(self._engine.shard):
            self._capacities = self._engine.notes.get("capacities", {})
            self._view.set_groups(self._engine.groups)
            self._reload_inventory(self._engine.shard.names, self.settings)
            self._create_feed().publish_stored_state()
            self._has_new_results = True

    @property
    def settings(self) -> ModelSettings:
        """The settings under which to read the next traffic."""
        return self._engine.settings

    @property
    def checkpoint(self) -> dict[str, Any] | None:
        """The source's checkpoint that is stored with the engine, if any."""
        return self._engine.notes.get("checkpoint")

    def add_traffic(self, traffic: Traffic) -> None:
        """Process `traffic`. If this raises InputError, the model is unchanged."""
        engine = self._engine
        if not len(engine.shard):
            check_for_counters(traffic)
            self._reload_inventory(traffic.names, traffic.model)
        engine.apply_settings(traffic.model)
        self._capacities |= traffic.capacities
        feed, history_seconds = (
            self._create_feed(),
            self._view.settings.history_hours * SECONDS_PER_HOUR,
        )
        emit_since = max(feed.compute_first_origin(traffic), traffic.source_end - history_seconds)
        engine.process_traffic(traffic, feed, emit_since, reject_counters=False)
        if summary := engine.pop_rejections().to_message():
            log.warning(summary)
        self._view.set_groups(engine.groups)
        self._has_new_results = True

    def finish_poll(self, is_connected: bool) -> None:
        """Publish the poll's results, and whether the source `is_connected`."""
        engine = self._engine
        if len(engine.shard):
            try:
                self._reload_inventory(engine.shard.names, self.settings)
            except InputError as error:
                log.warning("keeping the previous inventory: %s", error)
        self._force_overdue_incidents()
        if self._has_new_results:
            self._has_new_results = False
            self._view.model, feed = engine.settings, self._create_feed()
            engine.retire_idle_series(feed)
            self._view.set_groups(engine.groups)
            if len(self._capacities) > 2 * len(engine.shard):  # of retired series
                names = self._capacities.keys() & engine.shard.names
                self._capacities = {name: self._capacities[name] for name in names}
            report = feed.publish_report()
            self._metrics.update(
                _SOURCE_NAME, 0, report.summary, report.regimes, engine.shard.nbytes
            )
        self._view.feed.connected = is_connected

    def commit(self, checkpoint: dict[str, Any]) -> None:
        """Store the engine and the source's `checkpoint` in one file."""
        if self._state_directory:
            self._engine.notes |= {"checkpoint": checkpoint, "capacities": self._capacities}
            self._state_directory.commit(self._engine)

    def _create_feed(self) -> LocalFeed:
        capacities = self._capacities | self._file_capacities
        blocking = self._settings.kafka.grade_of_service
        return LocalFeed(self._view, f"{_SOURCE_NAME}/0", self._engine, capacities, blocking)

    def _force_overdue_incidents(self) -> None:
        """Stop waiting for the series that have not reported within the timeout."""
        pending_time, now = self._engine.pending_time, time.monotonic()
        if pending_time is None or pending_time != self._pending[0]:
            self._pending = pending_time, now
        elif now - self._pending[1] > self._settings.kafka.incident_timeout_seconds:
            self._engine.force_incidents(pending_time, self._create_feed())
            self._has_new_results = True

    def _reload_inventory(self, names: Sequence[str], model: ModelSettings) -> None:
        """Read the inventory's files if they, or the number of series in `names`, have changed."""
        versions = len(names), [*map(_get_file_version, self._settings.inventory_files)]
        if versions == self._file_versions:
            return
        self._file_versions = versions
        settings, known_names = self._settings.reload(), set(names)
        capacities, capacity_warning = load_matched_capacities(
            settings.kafka.capacity_file, settings.files, model, known_names
        )
        groups, group_warning = None, ""
        if path := settings.viewer.groups:
            groups, group_warning = match_groups(
                read_groups(path), known_names, model.measures, str(path)
            )
        for warning in filter(None, [capacity_warning, group_warning]):
            log.warning(warning)
        self._engine.apply_settings(
            self.settings.model_copy(update={"events": settings.model.events})
        )
        if settings.model.changes != self.settings.changes:
            self._engine.replace_changes(settings.model.changes)
        self._engine.track_incidents(groups)
        self._view.set_groups(self._engine.groups)
        self._file_capacities, self._has_new_results = capacities, len(self._engine.shard) > 0


def _get_file_version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
