"""The update of open incidents: it adds each hour's traffic, and closes those that have ended."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray
from busyhour.algorithms.kernels.jit import jit_kernel_no_alloc
from busyhour.stream.records import Alarm
from busyhour.stream.results.groups import NETWORK_GROUP
from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.lifecycle import Lifecycle, TrackedIncident
from busyhour.stream.results.incidents.tracking.network import Network
from busyhour.stream.results.incidents.tracking.pools import KIND_BITS, NO_INCIDENT
from busyhour.stream.time.hours import SECONDS_PER_HOUR


class _OwnedSums(NamedTuple):
    """The newest hour, summed over the series that an incident owns in its leading measure."""

    weighted_shift: float
    precision: float
    expected: float
    actual: float
    series_count: float
    symptom_count: float
    alarm_count: float
    """This also counts the alarms in its other measures."""


_SUMS = np.dtype([(name, "f8") for name in _OwnedSums._fields])


@jit_kernel_no_alloc
def _sum_owned_series(
    series: StructuredArray,
    series_pools: NDArray[np.int32],
    numbers: Int64Array,
    network_pools: Int64Array,
    kind_bits: Int64Array,
    sums: StructuredArray,
) -> None:
    """Fill `sums` for the sorted incident `numbers`, given each one's pool of `all` and kind."""
    for index in range(len(series)):
        state = series[index]
        if state.owner == NO_INCIDENT or not state.is_active:
            continue
        row, last_row = 0, len(numbers) - 1
        while row < last_row:
            middle = (row + last_row) // 2
            row, last_row = (
                (middle + 1, last_row) if numbers[middle] < state.owner else (row, middle)
            )
        total = sums[row]
        if series_pools[index, 0] != network_pools[row]:
            total.alarm_count += state.alarms != 0
            continue
        total.weighted_shift += state.weighted_shift[0]
        total.precision += state.precision[0]
        total.expected += state.expected[0]
        total.actual += state.actual[0]
        total.series_count += 1
        total.symptom_count += (state.alarms | state.symptoms) & kind_bits[
            row
        ] != 0 or state.is_unknown
        total.alarm_count += state.alarms & kind_bits[row] != 0


class RecoveryDetector:
    """Updates the open incidents of `lifecycle` from the current step of `network`."""

    def __init__(self, network: Network, lifecycle: Lifecycle) -> None:
        self._network, self._lifecycle = network, lifecycle

    def update_incidents(self, closings: dict[str, list[Alarm]]) -> None:
        """Add the hour to each open incident, or close it. `closings` are by incident id."""
        for incident, sums in self._sum_incidents():
            if not incident.fault.is_pooled:
                has_ended = self._close_incident_if_recovered(incident, sums, closings, True)
                if not has_ended:
                    self._add_hour(incident, sums)
            elif sums.series_count:
                self._test_recovery(incident, sums)
            else:
                self._lifecycle.close_incident(incident, self._network.step_start)

    def close_unalarmed_incidents(self, closings: dict[str, list[Alarm]]) -> None:
        """Close the incidents that `closings`, by incident id, leave with too few alarms."""
        for incident, sums in self._sum_incidents():
            if incident.incident_id in closings and not incident.fault.is_pooled:
                is_early = not self._network.is_hour_step
                self._close_incident_if_recovered(incident, sums, closings, is_early)

    def _sum_incidents(self) -> Iterable[tuple[TrackedIncident, _OwnedSums]]:
        network, open_incidents = self._network, self._lifecycle.registry.open
        if not open_incidents:
            return ()
        incidents = list(open_incidents.values())
        pools = {
            name: network.topology.get_pool(NETWORK_GROUP, name)
            for name in {incident.fault.measure.name for incident in incidents}
        }
        sums = np.zeros(len(incidents), _SUMS)
        _sum_owned_series(
            network.series,
            network.topology.series_pools,
            np.array(list(open_incidents)),
            np.array([pools[incident.fault.measure.name] for incident in incidents]),
            np.array([KIND_BITS[incident.fault.kind] for incident in incidents]),
            sums,
        )
        return zip(incidents, map(_OwnedSums._make, sums.tolist()), strict=True)

    def _close_incident_if_recovered(
        self,
        incident: TrackedIncident,
        sums: _OwnedSums,
        closings: dict[str, list[Alarm]],
        lacks_hour: bool,
    ) -> bool:
        """Close `incident` if it has no alarm, or most of its group is back. Return whether so.

        `lacks_hour` is whether its traffic does not include the current hour yet.
        """
        fault = incident.fault
        if sums.alarm_count and (fault.size == 1 or 2 * sums.symptom_count >= sums.series_count):
            return False
        alarms = closings.get(incident.incident_id, [])
        get_measure = self._network.topology.get_series_measure
        matching = [
            alarm
            for alarm in alarms
            if (alarm.kind, alarm.start) == (fault.kind, fault.start)
            and get_measure(alarm.series_id) == fault.measure.name
        ]
        end = max((alarm.end or 0 for alarm in alarms), default=self._network.step_start)
        if len(matching) >= max(sums.series_count, 1):  # their sums stop at the recovery
            fault.expected = sum(alarm.expected for alarm in matching)
            fault.actual = sum(alarm.actual for alarm in matching)
        elif lacks_hour:
            self._add_partial_hour(incident, sums, end)
        self._lifecycle.close_incident(incident, end)
        return True

    def _add_partial_hour(self, incident: TrackedIncident, sums: _OwnedSums, end: int) -> None:
        """Add the traffic of `incident` from the start of the current hour until `end`."""
        network, fault = self._network, incident.fault
        if network.is_hour_step:
            if end > network.step_start:
                self._add_hour(incident, sums)
        elif fault.kind == "silent":  # the hour has no rows yet, so `sums` are of the one before
            hour_start = network.open_hour_start
            duration = min(max(end - max(fault.start, hour_start), 0), SECONDS_PER_HOUR)
            earlier_hours = fault.expected if fault.start < hour_start else 0.0
            fault.expected = earlier_hours + sums.expected * duration / SECONDS_PER_HOUR

    def _add_hour(self, incident: TrackedIncident, sums: _OwnedSums) -> None:
        fault, hour_start = incident.fault, self._network.step_start
        if fault.start >= hour_start:  # it opened within this hour, with the traffic until then
            fault.expected = fault.actual = 0.0
        fault.expected += sums.expected
        fault.actual += sums.actual

    def _test_recovery(self, incident: TrackedIncident, sums: _OwnedSums) -> None:
        """Advance a CUSUM of the log-likelihood ratio of normal traffic to the fault."""
        network, fault = self._network, incident.fault
        pool = network.topology.get_pool(fault.scope, fault.measure.name)
        inflation = float(network.calibrations["quantiles"][pool, 0]) / tuning.TAIL_Z_SCORE
        gap = max(fault.shift, -tuning.MAX_RECOVERY_GAP)
        step = (gap * sums.precision / 2 - sums.weighted_shift) * gap / inflation**2
        if not incident.recovery:
            incident.recovery_start = network.step_start
            incident.recovery_expected, incident.recovery_actual = fault.expected, fault.actual
        incident.recovery = max(incident.recovery + step, 0.0)
        if incident.recovery > tuning.RECOVERY_THRESHOLD:
            fault.expected, fault.actual = incident.recovery_expected, incident.recovery_actual
            self._lifecycle.close_incident(incident, incident.recovery_start)
        else:
            self._add_hour(incident, sums)
