"""The incidents of one shard in this process: a monitor, its groups, and what has closed."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, Self

from busyhour.stream.records import NEVER, Evidence, Incident
from busyhour.stream.results.groups import Groups
from busyhour.stream.results.incidents.monitor import IncidentMonitor, MonitorUpdate
from busyhour.stream.results.incidents.storage import decode_json, encode_json
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays, add_prefix, select_prefix

MAX_STORED_INCIDENTS = 100_000


class _ClosedIncident(NamedTuple):
    incident: Incident
    closed_at: int
    """A time within the input that closed it."""


class IncidentHistory:
    """Drives a monitor, and retains the closed incidents.

    Args:
        settings: The model's settings.
        groups: The groups of each cell or series.
        max_closed_count: How many closed incidents to retain; None for all.

    Attributes:
        monitor: Has the open incidents.
        groups: The monitor's groups.
    """

    def __init__(
        self, settings: ModelSettings, groups: Groups, max_closed_count: int | None
    ) -> None:
        self.monitor, self.groups = IncidentMonitor(settings, groups), groups
        self._max_closed_count = max_closed_count
        self._closed: dict[str, _ClosedIncident] = {}

    def process_evidence(
        self, evidence: Iterable[Evidence], input_time: int, force_until: int = -NEVER
    ) -> MonitorUpdate:
        """Add evidence to the monitor, and advance it.

        Args:
            evidence: That of one batch.
            input_time: A time within the batch.
            force_until: As in `IncidentMonitor.advance`.
        """
        for chunk in evidence:
            self.monitor.add_evidence(chunk)
        update, closed = self.monitor.advance(force_until), self._closed
        for incident in update.incidents:
            if incident.end is not None:
                closed[incident.incident] = _ClosedIncident(incident, input_time)
        if self._max_closed_count is not None and len(closed) > self._max_closed_count:
            for oldest in list(islice(closed, len(closed) - self._max_closed_count)):
                del closed[oldest]
        return update

    def get_incidents(self, input_start: int = -NEVER) -> list[Incident]:
        """Return the incidents, except those closed by input from before `input_start`."""
        closed = [incident for incident, time in self._closed.values() if time >= input_start]
        return [*closed, *self.monitor.get_open_incidents()]

    def copy(self, settings: ModelSettings, groups: Groups | None = None) -> Self:
        """Return a copy that continues under `settings` and, if given, other `groups`."""
        history = type(self)(settings, {}, self._max_closed_count)
        history.groups, history._closed = (
            self.groups if groups is None else groups,
            self._closed.copy(),
        )
        history.monitor = IncidentMonitor.restore_state(
            settings, history.groups, self.monitor.export_state()
        )
        return history

    def export_state(self) -> NamedArrays:
        """Return the state as named arrays, with the last MAX_STORED_INCIDENTS closed incidents."""
        return add_prefix("monitor", self.monitor.export_state()) | {
            "groups": encode_json(dict(self.groups)),
            "closed": encode_json(list(self._closed.values())[-MAX_STORED_INCIDENTS:]),
        }

    @classmethod
    def restore_state(
        cls, settings: ModelSettings, arrays: NamedArrays, max_closed_count: int | None
    ) -> Self:
        """Create a history from `arrays`, given `settings` and `max_closed_count`."""
        history = cls(settings, {}, max_closed_count)
        history.groups = decode_json(arrays["groups"], dict[str, tuple[str, ...]])
        history.monitor = IncidentMonitor.restore_state(
            settings, history.groups, select_prefix("monitor", arrays)
        )
        closings = decode_json(arrays["closed"], list[_ClosedIncident])
        history._closed = {closing.incident.incident: closing for closing in closings}
        return history
