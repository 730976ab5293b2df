"""A small network for incident tests: 36 cells on 12 sites, 3 hubs and 3 bands."""

from dataclasses import replace

import numpy as np

from busyhour.stream.records import NEVER
from busyhour.stream.results.incidents.monitor import IncidentMonitor
from tests.support.traffic import (
    MONDAY,
    SECONDS_PER_HOUR,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
)

CELL_COUNT = 36
FAULT_HOUR = 15 * 24 + 16
GROUPS = {
    f"s{cell}": (f"site={cell // 3}", f"hub={cell // 12}", f"band={cell % 3}")
    for cell in range(CELL_COUNT)
}


def make_network_traffic(hours_after=24, seed=0):
    """Return a matrix with no fault that ends `hours_after` FAULT_HOUR. `seed` sets its noise."""
    return make_daily_traffic(FAULT_HOUR + hours_after, CELL_COUNT, seed=seed)[0]


def to_time(hours):
    """Return the Unix time that is `hours` after FAULT_HOUR."""
    return MONDAY + round((FAULT_HOUR + hours) * SECONDS_PER_HOUR)


def compute_evidence(matrix, names=None, **settings):
    """Return the evidence of `matrix`, whose columns have `names`, and the shard's `settings`."""
    records, shard = records_from_matrix(matrix), make_shard(**settings)
    records = replace(records, names=names or records.names)
    (evidence,) = shard.process_records(records, NEVER).evidence
    return evidence, shard.settings


def select_evidence(evidence, row_mask, alarm_mask):
    """Return the rows of `evidence` in `row_mask`, and its alarm events in `alarm_mask`."""
    new_indices = np.concatenate([[0], np.cumsum(row_mask)])
    selected = np.flatnonzero(alarm_mask).tolist()
    positions = [evidence.alarm_positions[index] for index in selected]
    return replace(
        evidence,
        rows=evidence.rows[row_mask],
        alarms=[evidence.alarms[index] for index in selected],
        alarm_positions=[p._replace(row_index=int(new_indices[p.row_index])) for p in positions],
    )


def slice_evidence(evidence, first, stop):
    """Return the rows of `evidence` from index `first` up to `stop`, with their alarm events."""
    indices = np.arange(len(evidence.rows))
    alarm_mask = [first <= position.row_index < stop for position in evidence.alarm_positions]
    return select_evidence(evidence, (indices >= first) & (indices < stop), alarm_mask)


def get_final_states(updates, monitor):
    """Return the last state of each incident in `updates` and `monitor`, in the order raised."""
    states = [*(i for update in updates for i in update.incidents), *monitor.get_open_incidents()]
    return list({incident.incident: incident for incident in states}.values())


def detect_incidents(matrix, groups=GROUPS, names=None, **settings):
    """Return the incidents and the alarm events of `matrix` under `groups`.

    `names` and `settings` are as in `compute_evidence`.
    """
    evidence, model = compute_evidence(matrix, names, **settings)
    monitor = IncidentMonitor(model, groups)
    monitor.add_evidence(evidence)
    update = monitor.advance(NEVER)
    return get_final_states([update], monitor), update.alarms


def describe_incidents(incidents):
    """Return the kind, scope and severity of each of `incidents`, sorted."""
    return sorted((incident.kind, incident.scope, incident.severity) for incident in incidents)
