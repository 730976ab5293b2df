"""The loop that keeps reading a source, for `serve --follow` and `publish --follow`."""

import logging
import time
from collections.abc import Iterator
from threading import Event
from typing import Any, Protocol

from busyhour.consumers.sources.interface import PolledSource
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, format_message
from busyhour.stream.settings import ModelSettings
from busyhour.stream.state.container import SnapshotError

log = logging.getLogger(__name__)

_COMMIT_COOLDOWN_MULTIPLIER = 20  # commits take at most a twentieth of the time


class TrafficConsumer(Protocol):
    """What a followed source feeds."""

    @property
    def settings(self) -> ModelSettings:
        """The settings under which to read the next traffic."""

    @property
    def checkpoint(self) -> dict[str, Any] | None:
        """The checkpoint that an earlier run committed, if any."""

    def add_traffic(self, traffic: Traffic) -> None:
        """Process `traffic`. If this raises InputError, nothing has changed."""

    def finish_poll(self, is_connected: bool) -> None:
        """End a poll, which reached the source if `is_connected`."""

    def commit(self, checkpoint: dict[str, Any]) -> None:
        """Store the source's `checkpoint` atomically with the effect of the traffic before it."""


class Follower:
    """Feeds `consumer` from `source`.

    A restart reads again what followed the last commit, so a commit may lag without any loss.
    In a first run, an error before any traffic is raised, since it is probably a wrong setting.
    """

    def __init__(self, source: PolledSource, consumer: TrafficConsumer) -> None:
        self._source, self._consumer = source, consumer
        self._has_started = consumer.checkpoint is not None
        if consumer.checkpoint is not None:
            source.checkpoint = consumer.checkpoint
        self._committed, self._next_commit_at = source.checkpoint, 0.0
        self._last_error = ""
        self._last_notes: set[str] = set()

    def run(self, stop: Event) -> None:
        """Poll until `stop` is set, and then commit."""
        while not stop.is_set():
            self.poll(stop)
            stop.wait(self._source.poll_seconds)
        self._next_commit_at = 0
        self._commit_if_due()

    def poll(self, stop: Event | None = None) -> None:
        """Read all that is new, or until `stop` is set. An unavailable source is logged once."""
        for traffic in self._iter_available_traffic():
            self._add_traffic(traffic)
            self._commit_if_due()
            if stop and stop.is_set():
                return
        self._consumer.finish_poll(is_connected=not self._last_error)
        self._commit_if_due()

    def _iter_available_traffic(self) -> Iterator[Traffic]:
        try:
            yield from self._source.poll(self._consumer.settings)
        except InputError as error:
            if not self._has_started:
                raise
            if str(error) != self._last_error:
                log.warning("waiting for the source: %s", error)
            self._last_error = str(error)
        else:
            if self._last_error:
                log.info("the source is available again")
            self._last_error = ""

    def _add_traffic(self, traffic: Traffic) -> None:
        """Any other error ends the run with no commit, so that a restart loses nothing."""
        try:
            self._consumer.add_traffic(traffic)
        except SnapshotError as error:  # it contradicts the stored description of a measure
            if not (self._has_started and self._source.has_independent_traffic):
                raise
            log.warning("skipped %s: %s", traffic.report.sources[0], error)
        self._has_started = True
        notes = {format_message(note): note for note in traffic.report.notes}
        notes |= {line: line for line in traffic.report.format_problems()}
        for text in notes.keys() - self._last_notes:
            log.info(notes[text])
        self._last_notes = set(notes)

    def _commit_if_due(self) -> None:
        checkpoint, started_at = self._source.checkpoint, time.monotonic()
        if (
            self._has_started
            and checkpoint != self._committed
            and started_at >= self._next_commit_at
        ):
            self._consumer.commit(checkpoint)
            self._committed, duration = checkpoint, time.monotonic() - started_at
            self._next_commit_at = started_at + _COMMIT_COOLDOWN_MULTIPLIER * duration
