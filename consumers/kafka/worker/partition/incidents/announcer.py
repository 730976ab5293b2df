"""Turns the incident monitor's updates into messages, each of which is written once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Literal, NamedTuple

import msgspec

from busyhour.consumers.kafka.messages import (
    KeyedMessages,
    encode_alarm_incidents,
    encode_alarms,
    encode_incident_update,
    encode_incidents,
)
from busyhour.stream.records import Alarm, Evidence, Incident
from busyhour.stream.results.alarms import AlarmKey, get_alarm_key
from busyhour.stream.results.incidents.monitor import IncidentMonitor, MonitorUpdate

# For each message that is read. A wider fault takes several transactions.
_MAX_OUTPUT_COUNT = 2000
_MAX_OUTPUT_BYTES = 1024 * 1024

Destination = Literal["incidents", "alarms", "history"]


class Output(NamedTuple):
    """A message to write."""

    destination: Destination
    key: bytes
    value: bytes
    raised_kind: str = ""
    """The kind of the alarm that it opens, if any."""


class AnnouncerState(msgspec.Struct):
    """The state of an `Announcer`. Field names are stored keys. Series ids are prefixed."""

    is_muted: bool = True
    severities: dict[str, str] = {}
    """The last announced severity of each open incident."""
    open_alarms: dict[AlarmKey, Alarm] = {}
    announced_alarms: set[AlarmKey] = set()
    """The alarms whose opening has been written, and whose closing has not."""
    shards: dict[str, str] = {}
    """The shard of each series that has an open or a buffered alarm."""
    outputs: list[Output] = []


class Announcer:
    """Queues the messages for incident and alarm events. It is muted until `unmute` is called.

    Args:
        state: Is modified in place.
        source: Distinguishes this group's incidents from others on the same history topic.
    """

    def __init__(self, state: AnnouncerState, source: str) -> None:
        self.state, self._source = state, source

    def register_alarms(
        self, evidence: Evidence, shard: str, prefix: str, is_announced: bool
    ) -> None:
        """Record the origin of alarm events, when they enter the monitor.

        Args:
            evidence: Has the events.
            shard: The name of their shard.
            prefix: The prefix of its series ids.
            is_announced: Whether their openings are already on the alarms topic.
        """
        state, shard = self.state, shard + evidence.shard
        keys = {(alarm.raised, prefix + alarm.series_id, alarm.kind) for alarm in evidence.alarms}
        if evidence.resets_alarms:
            state.open_alarms = {
                key: alarm
                for key, alarm in state.open_alarms.items()
                if key in keys or state.shards[alarm.series_id] != shard
            }
        state.shards |= {series_id: shard for _, series_id, _ in keys}
        if is_announced:
            state.announced_alarms |= keys

    def add_update(self, update: MonitorUpdate, is_history: bool) -> None:
        """Queue the events of `update`. If it `is_history`, viewers get them even while muted."""
        state, alarms = self.state, []
        for alarm in update.alarms:
            key = get_alarm_key(alarm)
            is_announced = key in state.announced_alarms
            if alarm.end is None:
                state.open_alarms[key] = alarm
                if not (state.is_muted or is_announced):
                    state.announced_alarms.add(key)
                    alarms.append(alarm)
            else:
                state.open_alarms.pop(key, None)
                state.announced_alarms.discard(key)
                if is_announced or not state.is_muted:
                    alarms.append(alarm)
        if not state.is_muted:
            self._announce_incidents(update.incidents)
        self._announce_alarms(alarms)
        is_visible = is_history or not state.is_muted
        if is_visible:
            self._queue_messages(
                "history", encode_incident_update(update.incidents, self._source, None)
            )
        self._queue_messages(
            "history", encode_alarm_incidents(update.alarms if is_visible else alarms)
        )

    def unmute(self, monitor: IncidentMonitor) -> None:
        """Announce the incidents and alarms that are open in `monitor`, and all later events."""
        self.state.is_muted = False
        alarms = sorted(self._get_open_alarms(monitor), key=get_alarm_key)
        self.add_update(MonitorUpdate(monitor.get_open_incidents(), alarms), False)

    def list_open_incidents(self, monitor: IncidentMonitor) -> None:
        """Queue the figures of the open incidents of `monitor`, and each open alarm's incident."""
        incidents = monitor.get_open_incidents()
        self._queue_messages(
            "history", encode_incident_update(incidents, self._source, len(incidents))
        )
        self._queue_messages("history", encode_alarm_incidents(self._get_open_alarms(monitor)))
        if not monitor.has_pending_alarms:
            state = self.state
            state.shards = {name: state.shards[name] for _, name, _ in state.open_alarms}

    def pop_outputs(self) -> list[Output]:
        """Remove and return the oldest queued messages, up to a limit on their count and size."""
        queue, count, byte_count = self.state.outputs, 0, 0
        while count < min(len(queue), _MAX_OUTPUT_COUNT) and byte_count < _MAX_OUTPUT_BYTES:
            byte_count += len(queue[count].value)
            count += 1
        outputs = queue[:count]
        del queue[:count]
        return outputs

    def _get_open_alarms(self, monitor: IncidentMonitor) -> list[Alarm]:
        return [
            alarm
            if (incident := monitor.get_alarm_incident(alarm)) in (None, alarm.incident)
            else replace(alarm, incident=incident or "")
            for alarm in self.state.open_alarms.values()
        ]

    def _announce_incidents(self, incidents: Iterable[Incident]) -> None:
        severities = self.state.severities
        for incident in incidents:
            previous_severity = severities.pop(incident.incident, None)
            if incident.end is None:
                severities[incident.incident] = incident.severity
            if incident.end is not None or incident.severity != previous_severity:
                self._queue_messages("incidents", encode_incidents([incident]))

    def _announce_alarms(self, alarms: Sequence[Alarm]) -> None:
        for alarm in alarms:
            partition_name = self.state.shards[alarm.series_id].partition("#")[0]
            (key,), (value,) = encode_alarms([alarm], partition_name)
            raised_kind = alarm.kind if alarm.end is None else ""
            self.state.outputs.append(Output("alarms", key, value, raised_kind))

    def _queue_messages(self, destination: Destination, messages: KeyedMessages) -> None:
        self.state.outputs += map(Output, repeat(destination), *messages)
