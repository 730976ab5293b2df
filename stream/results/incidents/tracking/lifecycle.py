"""The open incidents: which series each one owns, and how they open, take over and close.

A series has at most one owner, so no loss is counted in two open incidents.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
import numpy as np

from busyhour.stream.records import SEVERITIES, Incident
from busyhour.stream.results.incidents.tracking.faults import Fault, is_much_deeper
from busyhour.stream.results.incidents.tracking.network import Network
from busyhour.stream.results.incidents.tracking.pools import NO_INCIDENT
from busyhour.stream.results.incidents.tracking.severity import compute_major_loss, compute_severity
from busyhour.stream.results.incidents.tracking.topology import Indices
from busyhour.stream.time.hours import SECONDS_PER_DAY


@dataclass(slots=True)
class TrackedIncident:
    """An incident's internal state."""

    number: int
    incident_id: str
    fault: Fault
    """That of its leading measure, which gives its kind, traffic and recovery."""
    start: int
    raised: int
    groups: tuple[str, ...]
    members: set[int] = field(default_factory=set)
    """Every series that it has owned."""
    neighbours: set[str] = field(default_factory=set)
    cell_count: int = 0
    severity: int = 0
    end: int | None = None
    parent: str | None = None
    recovery: float = 0.0
    """The log-likelihood ratio of a recovery at `recovery_start`."""
    recovery_start: int = 0
    recovery_expected: float = 0.0
    """The fault's traffic until `recovery_start`."""
    recovery_actual: float = 0.0

    def to_incident(self) -> Incident:
        """Return the public record."""
        fault = self.fault
        expected, actual = (
            float(f"{traffic * fault.measure.is_traffic:.7g}")
            for traffic in (fault.expected, fault.actual)
        )
        return Incident(
            incident=self.incident_id,
            scope=fault.scope,
            kind=fault.kind,
            severity=SEVERITIES[self.severity],
            start=self.start,
            raised=self.raised,
            end=self.end,
            series_count=len(self.members),
            expected=expected,
            actual=actual,
            parent=self.parent,
            groups=self.groups,
            cell_count=self.cell_count,
            neighbour_count=len(self.neighbours),
            measure=fault.measure.name,
        )


class IncidentRegistry(msgspec.Struct):
    """The stored state of the incidents, by number."""

    open: dict[int, TrackedIncident] = {}
    closed: dict[int, tuple[str, int]] = {}
    """The id and the closing time of those that closed in the last day, oldest first."""
    last_number: int = NO_INCIDENT


class Lifecycle:
    """Opens and closes the incidents in `registry`, and maintains their owners in `network`.

    Attributes:
        changed: The incidents that the current step has changed, by number.
    """

    def __init__(self, network: Network, registry: IncidentRegistry) -> None:
        self._network, self.registry = network, registry
        self.changed: dict[int, TrackedIncident] = {}
        self._used_ids = {incident.incident_id for incident in registry.open.values()}
        self._used_ids |= {incident_id for incident_id, _ in registry.closed.values()}

    def get_owner(self, series: int) -> TrackedIncident | None:
        """Return the owner of `series` or, if it has none, of another measure of its cell."""
        owners = self._network.owners
        for index in series, *self._network.topology.get_cell_series(series):
            if owners[index] != NO_INCIDENT:
                return self.registry.open[int(owners[index])]
        return None

    def find_explanation(self, fault: Fault, members: Indices) -> TrackedIncident | None:
        """Return the open incident that accounts for `fault` in most of `members`, if any does."""
        if self._network.has_measures:
            owners = filter(None, map(self.get_owner, members.tolist()))
            counts = Counter(owner.number for owner in owners)
        else:
            counts = Counter(self._network.owners[members].tolist())
        explaining = [
            (count, number)
            for number, count in counts.items()
            if (owner := self.registry.open.get(number))
            and owner.fault.covers(fault)
            and not fault.supersedes(owner.fault)
        ]
        if 2 * sum(count for count, _ in explaining) <= len(members):
            return None
        return self.registry.open[max(explaining)[1]]

    def assign_series(self, incident: TrackedIncident, members: Indices) -> None:
        """Make `incident` the owner of `members`."""
        network, series_count = self._network, len(incident.members)
        network.outer_owners[members] = network.owners[members]
        network.owners[members] = incident.number
        incident.members.update(members.tolist())
        if len(incident.members) > series_count:
            incident.cell_count = len({network.topology.cells[i] for i in incident.members})
            self.changed[incident.number] = incident

    def open_incident(
        self, fault: Fault, members: Indices, groups: tuple[str, ...]
    ) -> TrackedIncident | None:
        """Open an incident for `fault`, and take over the narrower ones that are part of it.

        Return None if narrower faults of their own account for `members`.

        Args:
            fault: The new fault. The caller adds the traffic of the incident's `members` to it.
            members: The series that share it.
            groups: The groups that contain its scope.
        """
        network, overlapping = self._network, self._find_overlapping(members)
        narrower = [other for other in overlapping if not other.fault.covers(fault)]
        children = [other for other in narrower if fault.takes_over(other.fault)]
        child_numbers = {child.number for child in children}
        separate = {
            other.number
            for other in narrower
            if other.number not in child_numbers
            and (other.fault.is_harmful or not fault.is_harmful)
        }
        is_separate = np.array([owner in separate for owner in network.owners[members].tolist()])
        # A shallow shift may be that of those faults alone, and would then reopen every hour.
        is_shallow = fault.is_pooled and not is_much_deeper(fault.shift, 0)
        if is_separate.mean() >= (0.5 if is_shallow else 1):
            return None
        incident = self._lead_same_scope(fault, overlapping) or self._create_incident(fault, groups)
        self.assign_series(incident, members[~is_separate])
        network.outer_owners[members[is_separate]] = incident.number
        for child in children:
            if child.fault.measure.name != fault.measure.name:
                self.assign_series(incident, self.find_owned_series(child))
            self.close_incident(child, network.step_end, parent=incident)
        for other in overlapping:
            is_replaced = other.fault.scope == fault.scope and other is not incident
            if other.end is None and (is_replaced or not len(self.find_owned_series(other))):
                self.close_incident(other, network.step_start)
        return incident

    def _find_overlapping(self, members: Indices) -> list[TrackedIncident]:
        """Return the owners of the cells of `members`, in the order raised."""
        if self._network.has_measures:
            get_cell_series = self._network.topology.get_cell_series
            members = np.array([i for member in members.tolist() for i in get_cell_series(member)])
        numbers = set(self._network.owners[members].tolist()) - {NO_INCIDENT}
        return [self.registry.open[number] for number in sorted(numbers)]

    def _lead_same_scope(
        self, fault: Fault, overlapping: list[TrackedIncident]
    ) -> TrackedIncident | None:
        """Make `fault` lead its scope's incident in another measure, if there is one."""
        for other in overlapping:
            if other.fault.scope == fault.scope and other.fault.measure.name != fault.measure.name:
                other.fault, other.recovery = fault, 0.0
                self.changed[other.number] = other
                return other
        return None

    def _create_incident(self, fault: Fault, groups: tuple[str, ...]) -> TrackedIncident:
        raised = self._network.step_start
        incident_id = name = (
            f"{fault.kind}-{fault.scope}-{datetime.fromtimestamp(raised, UTC):%Y-%m-%dT%HZ}"
        )
        duplicate_count = 1
        while incident_id in self._used_ids:
            duplicate_count += 1
            incident_id = f"{name}-{duplicate_count}"
        self._used_ids.add(incident_id)
        number = self.registry.last_number = self.registry.last_number + 1
        incident = TrackedIncident(number, incident_id, fault, fault.start, raised, groups)
        self.registry.open[number] = self.changed[number] = incident
        return incident

    def find_owned_series(self, incident: TrackedIncident) -> Indices:
        """Return the series that `incident` owns now."""
        members = np.fromiter(incident.members, np.int64, len(incident.members))
        return members.compress(self._network.owners[members] == incident.number)

    def close_incident(
        self, incident: TrackedIncident, end: int, parent: TrackedIncident | None = None
    ) -> None:
        """Close `incident` at `end`, and release its series. `parent` is what took it over."""
        network, registry = self._network, self.registry
        released = self.find_owned_series(incident)
        incident.end = max(end, incident.raised)
        incident.parent = parent.incident_id if parent else None
        del registry.open[incident.number]
        registry.closed[incident.number] = incident.incident_id, network.step_start
        self.changed[incident.number] = incident
        network.release_series(released, incident.end)
        for series, number in zip(
            released.tolist(), network.outer_owners[released].tolist(), strict=True
        ):
            if outer := registry.open.get(number):
                network.owners[series] = number
                if series not in outer.members:
                    self.assign_series(outer, np.array([series]))
        network.outer_owners[released] = NO_INCIDENT

    def pop_changed_incidents(self) -> list[Incident]:
        """Raise the open incidents' severities, and return those that the step has changed."""
        major_losses: dict[str, float] = {}
        for incident in self.registry.open.values():
            if (measure := incident.fault.measure.name) not in major_losses:
                major_losses[measure] = compute_major_loss(*self._network.get_size(measure))
            severity = compute_severity(incident.fault, incident.cell_count, major_losses[measure])
            if severity > incident.severity:
                incident.severity, self.changed[incident.number] = severity, incident
        changed, self.changed = self.changed, {}
        return [changed[number].to_incident() for number in sorted(changed)]

    def evict_closed_incidents(self) -> None:
        """Discard the ids of the incidents that closed over a day ago."""
        closed, evicted = self.registry.closed, []
        for number, (_, closed_at) in closed.items():
            if closed_at > self._network.step_start - SECONDS_PER_DAY:
                break
            evicted.append(number)
        for number in evicted:
            self._used_ids.discard(closed.pop(number)[0])
