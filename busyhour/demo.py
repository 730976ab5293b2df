"""The demo: a simulated network, through the engine, into a view."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from busyhour.consumers.engine import Engine
from busyhour.consumers.viewer.local_feed import LocalFeed
from busyhour.consumers.viewer.view import View
from busyhour.simulator import Network
from busyhour.stream.results.incidents.ranking import IS_OPEN
from busyhour.stream.settings import ModelSettings

_SHARD_NAME = "simulated/0"
_HOURS_BEFORE_OUTAGE = 4
_MAX_LISTED_NAMES = 3


class Demo:
    """A simulated network whose first outage is a few hours away.

    Args:
        view: Receives the results.
        cells: The number of cells.
        days: The days of history before the outage.
    """

    def __init__(self, view: View, cells: int, days: int) -> None:
        self.network = Network(cells, incident_day=days, recurring_faults=True)
        self.hour = self.network.outage_hour - _HOURS_BEFORE_OUTAGE
        """The next hour to simulate."""
        self._view = view
        view.groups = view.groups or self.network.groups
        self._engine = Engine(ModelSettings(events=self.network.events))
        capacities = dict(zip(self.network.names, self.network.capacity.tolist(), strict=True))
        self._feed = LocalFeed(view, _SHARD_NAME, self._engine, capacities)
        self._previous_incidents: set[str] = set()
        self._previous_at_risk: set[str] = set()

    def learn_history(self, on_progress: Callable[[float], None]) -> None:
        """Process the history, calling `on_progress` with each batch's number of hours."""
        emit_since = self.network.to_timestamp(self.hour - self._view.settings.history_hours)
        for records in self.network.iter_batches(0, self.hour):
            self._engine.process_records(records, self._feed, emit_since)
            on_progress(len(records) / len(self.network))
        self._feed.publish_report()

    def simulate_hour(self) -> None:
        """Process the next hour."""
        self._engine.process_records(self.network.generate_records(self.hour), self._feed, None)
        self.hour += 1
        self._feed.publish_report()

    def report_new_faults(self) -> list[str]:
        """Return a line for each new or changed incident, and one for the cells newly at risk."""
        with self._view.read(fresh=True) as status:
            incidents = status.incidents.filter(IS_OPEN)
            at_risk = {self._view.store.names[slot] for slot in np.flatnonzero(status.at_risk)}
        descriptions = [_describe_incident(row) for row in incidents.iter_rows(named=True)]
        lines = [text for text in descriptions if text not in self._previous_incidents]
        if new_names := sorted(at_risk - self._previous_at_risk):
            text = ", ".join(new_names[:_MAX_LISTED_NAMES])
            if len(new_names) > _MAX_LISTED_NAMES:
                text += f" and {len(new_names) - _MAX_LISTED_NAMES:,} more"
            lines.append(f"may exceed capacity within a day: {text}")
        self._previous_incidents, self._previous_at_risk = set(descriptions), at_risk
        timestamp = datetime.fromtimestamp(self.network.to_timestamp(self.hour - 1), UTC)
        return [f"{timestamp:%a %H:%M}  {line}" for line in lines]

    def format_summary(self) -> str:
        """Return the record count and the running forecast error as text."""
        summary = self._engine.shard.get_summary()
        error, baseline = np.mean(summary.error), np.mean(summary.baseline_error)
        text = f"{summary.records:,} records, {summary.regimes} regimes."
        if np.isfinite(error):
            comparison = f", against {baseline:.1%} for last week's value" if baseline >= 0 else ""
            text += f" Error over the next 24 hours: {error:.1%}{comparison}."
        return text


def _describe_incident(incident: dict[str, Any]) -> str:
    text = f"{incident['severity']} incident: {incident['scope']}, {incident['kind']}"
    if neighbour_count := incident["neighbour_count"]:
        text += f"; its traffic moved to {neighbour_count} of its neighbours"
    return text
