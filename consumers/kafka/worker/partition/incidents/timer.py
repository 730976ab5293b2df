"""Decides by the wall clock when to stop awaiting evidence. It changes no stored state."""

import time
from collections import deque

from busyhour.consumers.kafka.worker.partition.incidents.processor import EvidenceProcessor
from busyhour.consumers.schema.evidence_message import EvidenceMessage, TimeoutMessage
from busyhour.stream.records import NEVER
from busyhour.stream.time.hours import SECONDS_PER_HOUR

# An hour that ended longer ago than this is part of a backfill.
_LIVE_SECONDS = 2 * SECONDS_PER_HOUR


def build_flush_message() -> TimeoutMessage:
    """Return the message that ends every wait."""
    return TimeoutMessage(_get_max_due_time(), flush_alarms=True)


def _get_max_due_time() -> int:
    """Return the end of an hour that starts now. A later hour has only false timestamps."""
    return int(time.time()) + SECONDS_PER_HOUR


class EvidenceTimer:
    """Finds the steps that have waited for `timeout_seconds`.

    An hour's wait starts when most series of any shard have reported it. Without that condition,
    one series with a fast clock would make all other series late.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        # Each of these pairs is an event time, and the monotonic time at which it was observed.
        self._reached_times: deque[tuple[int, float]] = deque()
        self._first_times: dict[str, tuple[int, float]] = {}
        self._alarm_wait: tuple[int, float] | None = None

    def record_message(self, message: EvidenceMessage) -> None:
        """Record the progress that the shard of `message` has made."""
        if message.first_time < NEVER:
            # A worker learns one shard's history at a time, so each is progress for the next.
            first_time = message.first_time if message.history_index is None else -NEVER
            self._first_times[message.shard] = first_time, time.monotonic()

    def find_timeout(self, processor: EvidenceProcessor) -> TimeoutMessage | None:
        """Return the message to log if any output of `processor` is overdue."""
        now, reached_times = time.monotonic(), self._reached_times
        due, cutoff = processor.monitor.pending_time, now - self._timeout_seconds
        reached_time = min(processor.reached_time, _get_max_due_time())
        while reached_times and reached_times[0][0] < (NEVER if due is None else due):
            reached_times.popleft()
        if due is not None and due <= reached_time:
            self._alarm_wait = None
            if not reached_times or reached_times[-1][0] < reached_time:
                reached_times.append((reached_time, now))
            overdue_times = [reached for reached, since in reached_times if since <= cutoff]
            if overdue_times and due > time.time() - _LIVE_SECONDS:
                return TimeoutMessage(overdue_times[-1])
            if overdue_times and not self._is_catching_up(processor, due, cutoff):
                return TimeoutMessage(due)
            return None
        reached_times.clear()
        if due is None or not processor.monitor.has_pending_alarms:
            self._alarm_wait = None
        elif self._alarm_wait is None or self._alarm_wait[0] != due:
            self._alarm_wait = due, now
        elif self._alarm_wait[1] <= cutoff:
            self._alarm_wait = None
            return TimeoutMessage(flush_alarms=True)
        return None

    def _is_catching_up(self, processor: EvidenceProcessor, due: int, cutoff: float) -> bool:
        """Return whether an awaited shard has sent an hour before `due` since `cutoff`."""
        lagging_shards = processor.monitor.get_lagging_shards()
        return any(
            first_time < due and sent_at > cutoff and shard not in lagging_shards
            for shard, (first_time, sent_at) in self._first_times.items()
        )
