"""Incidents and alarms as a function of the evidence topic's messages, however they are batched."""

import logging
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel, field_validator

from busyhour.consumers.kafka.worker.partition.incidents.announcer import (
    Announcer,
    AnnouncerState,
    Output,
)
from busyhour.consumers.kafka.worker.partition.incidents.backlog import (
    Backlog,
    Location,
    MessageFetcher,
)
from busyhour.consumers.schema.evidence_message import EvidenceMessage, LogMessage
from busyhour.stream.errors import InputError
from busyhour.stream.records import NEVER
from busyhour.stream.results.incidents.codec import decode_evidence
from busyhour.stream.results.incidents.monitor import IncidentMonitor, MonitorUpdate
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays, add_prefix, select_prefix
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

log = logging.getLogger(__name__)

# A shard whose watermark is this far past the earliest pending step stays in the backlog.
_MAX_LEAD_SECONDS = 2 * SECONDS_PER_HOUR
_MAX_MESSAGES_PER_RUN = 16

LOG_DECODER: msgspec.msgpack.Decoder[LogMessage] = msgspec.msgpack.Decoder(LogMessage)


class IncidentConfig(BaseModel, frozen=True):
    """The settings that the output depends on. A replay uses those of its snapshot."""

    model: ModelSettings
    groups: dict[str, tuple[str, ...]]
    shards: list[str]
    emit_since: int | None

    @field_validator("model", mode="before")
    @classmethod
    def _drop_unknown_settings(cls, model: Any) -> Any:
        """Ignore the stored settings that this release does not have."""
        if not isinstance(model, dict):
            return model
        return {name: model[name] for name in model.keys() & ModelSettings.model_fields.keys()}


class _ShardProgress(msgspec.Struct):
    reached_time: int = -NEVER
    """That of its newest message."""
    added_watermark: int = -NEVER
    """The watermark of its last row in the monitor."""
    history_count: int = 0
    is_in_history: bool = False


class _State(msgspec.Struct):
    """Field names are stored keys."""

    announcer: AnnouncerState = msgspec.field(default_factory=AnnouncerState)
    backlog: dict[str, list[Location]] = {}
    shards: dict[str, _ShardProgress] = {}
    muted_time: int | None = None
    """The due time of the last step that was processed while muted."""
    history_end: int = -NEVER
    force_until: int = -NEVER
    flush_alarms: bool = False
    has_work: bool = False
    is_flushed: bool = False


class EvidenceProcessor:
    """Merges the shards' evidence by event time, and runs the incident monitor on it.

    Args:
        config: The settings.
        fetch_messages: Reads earlier messages of the evidence topic again.
        arrays: The result of `export_state`; None for a new group.
    """

    def __init__(
        self,
        config: IncidentConfig,
        fetch_messages: MessageFetcher,
        arrays: NamedArrays | None = None,
    ) -> None:
        self.config, self.row_count, self._has_stepped = config, 0, False
        if arrays is None:
            self._state, self.monitor = _State(), IncidentMonitor(config.model, config.groups)
        else:
            self._state = msgspec.msgpack.decode(arrays["objects"].tobytes(), type=_State)
            monitor_arrays = select_prefix("monitor", arrays)
            self.monitor = IncidentMonitor.restore_state(
                config.model, config.groups, monitor_arrays
            )
        self.monitor.add_shards(config.shards)
        self._fetch_messages = fetch_messages
        self._backlog = Backlog(self._state.backlog, fetch_messages)
        self._announcer = Announcer(self._state.announcer, config.shards[0])

    @property
    def reached_time(self) -> int:
        """The end of the latest hour that most series of any shard have reported."""
        return max((shard.reached_time for shard in self._state.shards.values()), default=-NEVER)

    @property
    def has_work(self) -> bool:
        """Whether a limit on one message's work was reached, so that it needs another message."""
        return self._state.has_work or bool(self._state.announcer.outputs)

    @property
    def has_pending_output(self) -> bool:
        """Whether there is work left, or a timeout could release any output."""
        due = self.monitor.pending_time
        is_waiting = due is not None and (
            due <= self.reached_time or self.monitor.has_pending_alarms
        )
        return self.has_work or (is_waiting and not self._state.is_flushed)

    def process_message(self, message: LogMessage, offset: int, value: bytes) -> list[Output]:
        """Process `message`, decoded from `value` at `offset`, and return the messages to write."""
        state = self._state
        if isinstance(message, EvidenceMessage):
            progress = state.shards.setdefault(message.shard, _ShardProgress())
            if message.history_index in (None, progress.history_count):  # and not a repetition
                progress.history_count += message.history_index is not None
                progress.reached_time, state.is_flushed = message.reached_time, False
                self._backlog.append_message(message.shard, offset, value)
        else:
            state.force_until = max(state.force_until, min(message.force_until, self.reached_time))
            state.flush_alarms |= message.flush_alarms
            state.is_flushed |= message.flush_alarms and message.force_until > -NEVER
        state.has_work = bool(state.announcer.outputs) or self._run_monitor()
        if self._has_stepped and not state.announcer.is_muted:
            self._announcer.list_open_incidents(self.monitor)
        self._has_stepped = False
        return self._announcer.pop_outputs()

    def discard_backlog(self) -> None:
        """Discard the locations of queued messages, because their topic was deleted."""
        self._backlog = Backlog({}, self._fetch_messages)

    def export_state(self) -> NamedArrays:
        """Return the state, as views that are valid until the next message."""
        state = msgspec.structs.replace(self._state, backlog=self._backlog.export_queues())
        objects = np.frombuffer(msgspec.msgpack.encode(state), np.uint8)
        return {"objects": objects} | add_prefix("monitor", self.monitor.export_state())

    def _run_monitor(self) -> bool:
        """Add queued evidence and apply the timeouts. Return whether work may be left."""
        state, added_count = self._state, 0
        while True:
            due = self.monitor.pending_time
            if (shard := self._find_next_shard(NEVER if due is None else due)) is not None:
                if (added_count := added_count + 1) > _MAX_MESSAGES_PER_RUN:
                    return True
                self._add_evidence(shard)
                self._advance_monitor()
            elif due is not None and due <= state.force_until:
                self._advance_monitor(force_until=due)
            else:
                break
        if state.flush_alarms and self.monitor.has_pending_alarms:
            self._add_update(self.monitor.flush_alarms())
        state.force_until, state.flush_alarms = -NEVER, False
        return False

    def _find_next_shard(self, due: int) -> str | None:
        """Return the shard with queued evidence that is furthest behind, if it is near `due`."""
        progress = self._state.shards
        watermark, shard = min(
            ((progress[shard].added_watermark, shard) for shard in self._backlog.get_shards()),
            default=(NEVER, None),
        )
        return shard if watermark - _MAX_LEAD_SECONDS < due else None

    def _add_evidence(self, shard: str) -> None:
        """Move the oldest queued message of `shard` into the monitor."""
        if (value := self._backlog.pop_message(shard)) is None:
            return
        state, message = self._state, msgspec.msgpack.decode(value, type=EvidenceMessage)
        progress, is_history = state.shards[shard], message.history_index is not None
        if is_history and not state.announcer.is_muted:
            return  # a shard that joins a running group; it lists its open alarms afterwards
        if progress.is_in_history and not is_history:
            state.history_end = max(state.history_end, message.reached_time)
        progress.is_in_history = is_history
        try:
            evidence = decode_evidence(message.payload)
        except InputError as error:
            log.warning("skipping evidence: %s", error, extra={"shard": shard})
            return
        self._announcer.register_alarms(evidence, shard, message.prefix, message.is_announced)
        self.monitor.add_evidence(evidence, shard, message.prefix)
        if len(rows := evidence.rows):
            self.row_count += len(rows)
        if len(rows) and not message.is_partial:
            progress.added_watermark = EPOCH + int(rows["watermark"][-1]) * SECONDS_PER_HOUR

    def _advance_monitor(self, force_until: int = -NEVER) -> None:
        """Process the complete steps: one at a time while muted, to find when to unmute."""
        state = self._state
        while True:
            self._unmute_if_due()
            if (due := self.monitor.pending_time) is None:
                return
            stop_at = due if state.announcer.is_muted else NEVER
            self._add_update(self.monitor.advance(force_until, stop_at))
            if self.monitor.pending_time == due:
                return
            self._has_stepped = True
            if state.announcer.is_muted:
                state.muted_time = due

    def _add_update(self, update: MonitorUpdate) -> None:
        if update.incidents or update.alarms:
            self._has_stepped = True
            is_history = self._state.announcer.is_muted and self._is_in_history()
            self._announcer.add_update(update, is_history)

    def _is_in_history(self) -> bool:
        state, lagging_shards = self._state, self.monitor.get_lagging_shards()
        return (state.muted_time or -NEVER) < state.history_end or any(
            progress.is_in_history and shard not in lagging_shards
            for shard, progress in state.shards.items()
        )

    def _unmute_if_due(self) -> None:
        state, emit_since = self._state, self.config.emit_since or -NEVER
        if not state.announcer.is_muted or state.muted_time is None:
            return
        if state.muted_time >= emit_since and not self._is_in_history():
            self._announcer.unmute(self.monitor)
            self._has_stepped = True
