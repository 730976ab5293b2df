"""Scope selection: it opens an incident for the widest group whose members share a fault."""

import math
from itertools import starmap
from statistics import median_low

import numpy as np

from busyhour.stream.records import Alarm
from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.faults import Fault, is_much_deeper
from busyhour.stream.results.incidents.tracking.lifecycle import Lifecycle, TrackedIncident
from busyhour.stream.results.incidents.tracking.network import Network
from busyhour.stream.results.incidents.tracking.pools import KIND_BITS, NO_INCIDENT
from busyhour.stream.results.incidents.tracking.topology import Indices
from busyhour.stream.time.hours import SECONDS_PER_HOUR


class ScopeSelector:
    """Tests the groups of `network`, and opens their incidents in `lifecycle`."""

    def __init__(self, network: Network, lifecycle: Lifecycle) -> None:
        self._network, self._lifecycle = network, lifecycle

    def open_pooled_incidents(self, kind: str, alarms: dict[int, Alarm]) -> None:
        """Open an incident for each group with pooled evidence of a `kind`: `drop` or `rise`.

        `alarms` are the new ones of that kind, by series. Their groups need less evidence.
        """
        network, is_rise = self._network, int(kind == "rise")
        for pool in network.topology.sort_pools(self._find_candidates(is_rise, alarms)):
            members, pool_hour = network.topology.get_members(pool), network.pool_hours[pool]
            hour_shift = network.get_pool_shift(pool)
            fault = self._build_fault(pool, kind, hour_shift)
            owner = self._lifecycle.find_explanation(fault, members)
            if owner and owner.fault.measure.name == fault.measure.name:
                continue
            # A longer window would understate a deep loss that began in this hour.
            window = 0 if is_much_deeper(hour_shift, 0) else int(pool_hour["windows"][is_rise])
            if not pool_hour["is_rare_outage"]:  # otherwise there is nothing to vote on
                fault.shift = network.estimate_shared_shift(members, window, 1 if is_rise else -1)
            if math.isnan(fault.shift):
                continue
            if owner:
                self._join_incident(owner, members)
                continue
            fault.is_pooled, fault.start = True, self._estimate_start(members, fault.shift)
            # Alarms from before this hour, as in a restored shard, know more than the history.
            late = {
                i: a
                for i in members.tolist()
                if (a := alarms.get(i)) and a.raised < network.step_start
            }
            if 2 * len(late) > len(members):
                fault.start = median_low(alarm.start for alarm in late.values())
            self._open_incident(fault, pool, members, late)

    def _find_candidates(self, is_rise: int, alarms: dict[int, Alarm]) -> Indices:
        """Return the triggered pools, and those with some evidence around them or `alarms`.

        A much deeper loss is a fault of its own, and so is no reason to test a wider pool.
        """
        network, topology = self._network, self._network.topology
        scores, sizes = network.pool_hours["scores"][:, is_rise], topology.pool_sizes
        is_harmful = (network.calibrations["harmful_sign"] > 0) == is_rise
        triggered = np.flatnonzero(network.pool_hours["is_triggered"] & is_harmful)
        first_members = [topology.get_members(pool)[0] for pool in triggered.tolist()]
        inner_sizes = np.concatenate([sizes[triggered], np.ones(len(alarms))])
        around = topology.series_pools[[*first_members, *alarms]]
        is_candidate = scores[around] > tuning.WIDEN_Z_SCORE
        is_candidate &= sizes[around] > inner_sizes[:, None]
        is_candidate[: len(triggered)] &= network.owners[first_members, None] == NO_INCIDENT
        inner_shifts = [
            *map(network.get_pool_shift, triggered.tolist()),
            *starmap(network.get_alarm_shift, alarms.items()),
        ]
        widened = [
            pool
            for row, pool in zip(is_candidate.nonzero()[0], around[is_candidate], strict=True)
            if not is_much_deeper(inner_shifts[row], network.get_pool_shift(pool))
        ]
        return np.concatenate([triggered, np.array(widened, np.int64)])

    def _estimate_start(self, members: Indices, shift: float) -> int:
        """Return the likeliest time in the history at which `members` changed by `shift`."""
        network = self._network
        gains = shift * network.sum_history("weighted_shift", members)
        gains -= shift**2 / 2 * network.sum_history("precision", members)
        return network.step_start - SECONDS_PER_HOUR * int(gains.cumsum().argmax())

    def widen_alarms(self, kind: str, alarms: dict[int, Alarm]) -> None:
        """Open an incident for each group nearly all of whose series have a symptom of `kind`.

        Only the groups of the series in `alarms`, which are new and of that kind, are tested.
        """
        network, topology = self._network, self._network.topology
        states = network.series
        bits = KIND_BITS[kind]
        if network.is_hour_step and kind in ("drop", "rise"):
            # Where the hour has a record, pooled evidence has already tested a partial change.
            alarm_bits = np.where(states["precision"][:, 0] > 0, 0, states["alarms"])
        else:
            alarm_bits = states["alarms"]
        has_symptom = ((states["symptoms"] | alarm_bits) & bits > 0) & states["is_active"]
        candidates = topology.series_pools[list(alarms)].ravel()
        sizes = topology.pool_sizes[candidates]
        counts = np.bincount(
            topology.series_pools[has_symptom].ravel(), minlength=len(topology.pool_sizes)
        )
        is_shared = (counts[candidates] >= tuning.MIN_SYMPTOM_SHARE * sizes) | (sizes == 1)
        for pool in topology.sort_pools(candidates[is_shared]):
            members = topology.get_members(pool)
            members = members[has_symptom[members]] if len(members) > 1 else members
            shifts = {
                i: network.get_alarm_shift(i, alarms[i]) for i in members.tolist() if i in alarms
            }
            if not shifts:
                continue
            fault = self._build_fault(pool, kind, median_low(shifts.values()))
            if owner := self._lifecycle.find_explanation(fault, members):
                self._join_incident(owner, members)
            else:
                fault.start = median_low(alarms[series].start for series in shifts)
                self._open_incident(fault, pool, members, alarms)

    def _build_fault(self, pool: int, kind: str, shift: float) -> Fault:
        topology = self._network.topology
        group, measure = topology.pool_keys[pool]
        size = int(topology.pool_sizes[pool])
        return Fault(group, size, True, kind, topology.get_measure(measure), shift)

    def _join_incident(self, incident: TrackedIncident, members: Indices) -> None:
        self._lifecycle.assign_series(
            incident, members[self._network.owners[members] == NO_INCIDENT]
        )

    def _open_incident(
        self, fault: Fault, pool: int, members: Indices, alarms: dict[int, Alarm]
    ) -> None:
        """Open an incident, with the traffic of its series' `alarms`, or else of their history."""
        network = self._network
        groups = network.topology.find_common_groups(network.topology.get_members(pool))
        if not (incident := self._lifecycle.open_incident(fault, members, groups)):
            return
        owned = members[network.owners[members] == incident.number].tolist()
        matching = {i: alarms[i] for i in owned if i in alarms and alarms[i].start == fault.start}
        fault.expected = sum(alarm.expected for alarm in matching.values())
        fault.actual = sum(alarm.actual for alarm in matching.values())
        if network.is_hour_step:
            others = np.array([series for series in owned if series not in matching], np.int64)
            hour_count = max(math.ceil((network.step_end - fault.start) / SECONDS_PER_HOUR), 1)
            fault.expected += float(network.sum_history("expected", others)[:hour_count].sum())
            fault.actual += float(network.sum_history("actual", others)[:hour_count].sum())
