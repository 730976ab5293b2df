"""The incident monitor: the one object that an engine and a Kafka task both drive."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.errors import InputError
from busyhour.stream.records import NEVER, Alarm, Evidence, Incident
from busyhour.stream.results.groups import Groups
from busyhour.stream.results.incidents.barrier import Barrier, get_hour_number
from busyhour.stream.results.incidents.tracking.tracker import IncidentTracker
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays, add_prefix, select_prefix
from busyhour.stream.time.hours import SECONDS_PER_HOUR

STATE_VERSION = 1


@dataclass(frozen=True)
class MonitorUpdate:
    """The output of `IncidentMonitor.advance`. Both lists are in event-time order."""

    incidents: list[Incident] = field(default_factory=list)
    """The incidents that opened, closed, or changed in more than their traffic."""
    alarms: list[Alarm] = field(default_factory=list)
    """Every alarm event that was added, exactly once, with its `incident` filled in."""


class IncidentMonitor:
    """Turns the evidence of any number of shards into incidents.

    Call `add_evidence` with each item of a `ProcessResult.evidence`, and then `advance`. The output
    depends only on the sequence of calls and, unless a step is forced, only on each shard's
    sequence of records.

    Args:
        settings: The model's settings.
        groups: The groups of each cell or series, by prefixed id. Every series is also in `all`.
    """

    def __init__(self, settings: ModelSettings, groups: Groups | None = None) -> None:
        self._settings, self._groups = settings, groups or {}
        self._barrier = Barrier(settings.interval_seconds)
        self._tracker = IncidentTracker(settings, self._groups)
        self._series_indices: dict[str, tuple[Sequence[str], NDArray[np.int32]]] = {}

    def add_shards(self, shards: Iterable[str]) -> None:
        """Await `shards`, by name, before their first evidence. Known names are ignored."""
        for shard in shards:
            self._barrier.add_shard(shard)

    def add_evidence(self, evidence: Evidence, shard: str = "", prefix: str = "") -> None:
        """Buffer a shard's evidence. Rows of an hour that is already complete are discarded.

        Args:
            evidence: From `ProcessResult.evidence` or `decode_evidence`. For a shard with alarms
                that this monitor has not seen, add `Shard.list_open_alarms()` first.
            shard: The shard's name, before `evidence.shard`. A new shard is awaited from now on.
            prefix: Is prepended to each series id, also in the output.
        """
        shard += evidence.shard
        names, indices = self._series_indices.get(shard, (None, None))
        if indices is None or names is not evidence.names:
            indices = np.zeros(0, np.int32)
        if new_names := evidence.names[len(indices) :]:
            new_indices = self._tracker.add_series([prefix + name for name in new_names])
            indices = np.concatenate([indices, new_indices])
        self._series_indices[shard] = evidence.names, indices
        if prefix:
            alarms = [replace(a, series_id=prefix + a.series_id) for a in evidence.alarms]
            evidence = replace(evidence, alarms=alarms)
        shard_index = self._barrier.add_shard(shard)
        self._barrier.add_evidence(shard_index, evidence, indices, self._tracker.series_count)

    def advance(self, force_until: int = -NEVER, stop_at: int = NEVER) -> MonitorUpdate:
        """Process the buffered steps that every awaited shard has completed.

        A shard completes an hour when all its active series have reported it, or when its watermark
        passes it. An alarm event within an hour waits only for a later record in each shard.

        Args:
            force_until: Also process the steps that are due up to this time: `pending_time` after a
                timeout, or NEVER at the end of the input. A shard with no row in a forced hour is
                not awaited until it catches up, and its series count as unknown, not as silent.
            stop_at: Process no step that is due after this time.
        """
        update, barrier, tracker = MonitorUpdate(), self._barrier, self._tracker
        for key, step in barrier.release_steps(force_until, stop_at):
            if step.relisted_shards:
                tracker.discard_alarms(barrier.find_series(step.relisted_shards), step.alarms)
            if key.is_hour:
                hour = get_hour_number(key.due) - 1
                unknown_series = barrier.find_lagging_series()
                incidents, alarms = tracker.process_hour(
                    hour, step.batches, step.alarms, unknown_series
                )
            else:
                time = key.due - self._settings.interval_seconds
                incidents, alarms = tracker.process_early_alarms(time, step.alarms)
            update.incidents.extend(incidents)
            update.alarms.extend(alarms)
        return update

    def flush_alarms(self) -> MonitorUpdate:
        """Process the buffered alarm events now, without completing the hours that they await."""
        update, barrier, tracker = MonitorUpdate(), self._barrier, self._tracker
        for key, step in barrier.release_alarms():
            if step.relisted_shards:
                tracker.discard_alarms(barrier.find_series(step.relisted_shards), step.alarms)
            duration = SECONDS_PER_HOUR if key.is_hour else self._settings.interval_seconds
            incidents, alarms = tracker.process_early_alarms(key.due - duration, step.alarms)
            update.incidents.extend(incidents)
            update.alarms.extend(alarms)
        return update

    @property
    def has_pending_alarms(self) -> bool:
        """Whether any alarm event is buffered."""
        return self._barrier.has_pending_alarms

    @property
    def pending_time(self) -> int | None:
        """When the earliest buffered step is due: the end of its hour or record; else None."""
        return self._barrier.pending_time

    def get_lagging_shards(self) -> list[str]:
        """Return the shards that had no row in a forced hour, and have not caught up."""
        return self._barrier.get_lagging_shards()

    def get_open_incidents(self) -> list[Incident]:
        """Return the open incidents in the order raised, with their traffic up to the last step."""
        return self._tracker.get_open_incidents()

    def get_alarm_incident(self, alarm: Alarm) -> str | None:
        """Return the current incident of the open `alarm`, whose `series_id` has its prefix.

        After a takeover, that is the parent. It is None while the alarm's opening is buffered.
        """
        return self._tracker.get_alarm_incident(alarm)

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Replace each series id with `map_name(id)`, as `Shard.rename_series` does."""
        arrays = self._tracker.export_state(map_name)
        self._tracker = IncidentTracker(self._settings, self._groups, arrays)
        self._barrier.rename_alarms(map_name)
        self._series_indices.clear()

    def export_state(self) -> NamedArrays:
        """Return the state, with the buffered steps, as views valid until the next call."""
        return (
            {"version": np.array([STATE_VERSION])}
            | add_prefix("barrier", self._barrier.export_state())
            | add_prefix("tracker", self._tracker.export_state())
        )

    @classmethod
    def restore_state(
        cls, settings: ModelSettings, groups: Groups | None, arrays: NamedArrays
    ) -> Self:
        """Create a monitor from a copy of exported state.

        Args:
            settings: The model's settings.
            groups: They may differ from the stored state's. Groups are matched by name, and open
                incidents keep their scope and series.
            arrays: The result of `export_state`.
        """
        if (version := int(arrays["version"][0])) > STATE_VERSION:
            raise InputError(
                f"the incident state has version {version} and this release reads up to "
                f"{STATE_VERSION}: upgrade Busyhour to the release that wrote it"
            )
        monitor = cls(settings, groups)
        monitor._barrier.restore_state(select_prefix("barrier", arrays))
        monitor._tracker = IncidentTracker(
            settings, monitor._groups, select_prefix("tracker", arrays)
        )
        return monitor
