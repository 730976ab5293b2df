"""Each fault gives one incident, with its own scope, severity and figures."""

import numpy as np
import pytest

from tests.support.incidents import (
    CELL_COUNT,
    FAULT_HOUR,
    GROUPS,
    describe_incidents,
    detect_incidents,
    make_network_traffic,
    to_time,
)
from tests.support.traffic import make_daily_traffic

FAULT = slice(FAULT_HOUR, FAULT_HOUR + 6)


def make_faulty_traffic(*faults):
    matrix = make_network_traffic()
    for cells, factor in faults:
        matrix[FAULT, cells] *= factor
    return matrix


def test_normal_traffic_has_no_incident():
    assert detect_incidents(make_network_traffic()) == ([], [])


@pytest.mark.parametrize(
    ("cells", "factor", "expected", "groups"),
    [
        (slice(4, 5), 0, ("drop", "s4", "minor"), {"site=1", "hub=0", "band=1"}),
        (slice(3, 6), 0, ("drop", "site=1", "critical"), {"site=1", "hub=0"}),
        (slice(3, 6), 0.5, ("drop", "site=1", "minor"), {"site=1", "hub=0"}),
        (slice(3, 6), np.nan, ("silent", "site=1", "major"), {"site=1", "hub=0"}),
        (slice(3, 6), 3, ("rise", "site=1", "minor"), {"site=1", "hub=0"}),
        (slice(12, 24), 0, ("drop", "hub=1", "critical"), {"hub=1"}),
        (slice(2, None, 3), 0, ("drop", "band=2", "critical"), {"band=2"}),
        (slice(None), 0.5, ("drop", "all", "major"), set()),
    ],
)
def test_fault_gives_one_incident_named_for_its_scope(cells, factor, expected, groups):
    (incident,), alarms = detect_incidents(make_faulty_traffic((cells, factor)))
    assert describe_incidents([incident]) == [expected]
    assert (incident.start, incident.end) == (to_time(0), to_time(6))
    assert set(incident.groups) == groups
    assert incident.series_count == incident.cell_count == len(range(CELL_COUNT)[cells])
    assert {alarm.incident for alarm in alarms} == {incident.incident}


def test_shallow_wide_loss_is_found_before_any_alarm():
    (incident,), alarms = detect_incidents(make_faulty_traffic((slice(12, 24), 0.78)))
    assert (incident.incident, incident.raised) == ("drop-hub=1-2024-01-23T16Z", to_time(0))
    assert all(alarm.raised > incident.raised for alarm in alarms)


def test_unrelated_faults_in_one_hour_stay_apart():
    matrix = make_faulty_traffic((slice(0, 3), 0), (slice(12, 24), 0.6), ([7, 31], 0))
    scopes = [incident.scope for incident in detect_incidents(matrix)[0]]
    assert sorted(scopes) == ["hub=1", "s31", "s7", "site=0"]


def test_network_is_not_named_while_five_of_its_twelve_sites_are_normal():
    sites = {name: groups[:1] for name, groups in GROUPS.items()}
    incidents, _ = detect_incidents(make_faulty_traffic((slice(21), 0)), sites)
    assert [incident.scope for incident in incidents] == [f"site={site}" for site in range(7)]


def test_without_groups_the_scopes_are_cells_and_the_network():
    incidents, _ = detect_incidents(make_faulty_traffic(([7, 31], 0)), None)
    assert [incident.scope for incident in incidents] == ["s31", "s7"]
    incidents, _ = detect_incidents(make_faulty_traffic((slice(None), 0)), None)
    assert describe_incidents(incidents) == [("drop", "all", "critical")]


def test_only_cell_of_a_network_is_its_own_scope():
    incidents, _ = detect_incidents(make_faulty_traffic((0, 0))[:, :1], None)
    assert [incident.scope for incident in incidents] == ["s0"]


def test_level_that_names_few_cells_does_not_hide_a_hub():
    groups = GROUPS | {"s12": (*GROUPS["s12"], "customer=stadium")}
    incidents, _ = detect_incidents(make_faulty_traffic((slice(12, 24), 0.7)), groups)
    assert [incident.scope for incident in incidents] == ["hub=1"]


def test_dead_site_in_a_degraded_hub_is_a_fault_of_its_own():
    matrix = make_faulty_traffic((slice(12, 24), 0.6))
    matrix[FAULT_HOUR + 2 : FAULT_HOUR + 4, 12:15] = 0
    hub, site = detect_incidents(matrix)[0]
    assert (hub.scope, hub.end, hub.parent) == ("hub=1", to_time(6), None)
    assert (site.scope, site.severity, site.start) == ("site=4", "critical", to_time(2))
    assert site.parent is None


def test_wider_fault_takes_over_with_parent():
    matrix = make_faulty_traffic((slice(12, 15), 0))
    matrix[FAULT_HOUR + 2 : FAULT.stop, 15:24] = 0
    (site, hub), alarms = detect_incidents(matrix)
    assert (site.scope, site.parent, site.end) == ("site=4", hub.incident, to_time(3))
    assert (hub.scope, hub.parent, hub.cell_count) == ("hub=1", None, 12)
    assert [alarm.incident for alarm in alarms if alarm.series_id == "s12"] == [
        site.incident,
        hub.incident,
    ]


@pytest.mark.parametrize("delay", [0, 1])
def test_dead_cell_and_the_neighbours_that_took_its_traffic_are_one_incident(delay):
    matrix = make_faulty_traffic(([3, 5], 2))
    matrix[FAULT, 4] *= [0.9] * delay + [0] * (6 - delay)
    incidents, alarms = detect_incidents(matrix)
    (incident,) = [incident for incident in incidents if not incident.parent]
    assert (incident.scope, incident.kind, incident.neighbour_count) == ("s4", "drop", 2)
    closings = {alarm.series_id: alarm.incident for alarm in alarms if alarm.end}
    assert closings == dict.fromkeys(["s3", "s4", "s5"], incident.incident)


@pytest.mark.parametrize(("cells", "factor"), [([4], 0.3), ([3, 4, 5], 0.3), ([3, 4, 5], np.nan)])
def test_figures_match_independent_sums(cells, factor):
    matrix = make_faulty_traffic((cells, factor))
    noiseless = make_daily_traffic(len(matrix), CELL_COUNT)[1]
    (incident,), _ = detect_incidents(matrix)
    assert incident.actual == pytest.approx(np.nansum(matrix[FAULT, cells]), rel=1e-5)
    assert incident.expected == pytest.approx(noiseless[FAULT, cells].sum(), rel=0.05)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e15])
def test_dead_cell_pages_by_its_share_of_traffic_in_any_unit(unit):
    matrix = make_faulty_traffic(([4, 20], 0))
    matrix[:, 4] *= 20
    incidents, _ = detect_incidents(matrix * unit)
    assert describe_incidents(incidents) == [("drop", "s20", "minor"), ("drop", "s4", "major")]


@pytest.mark.parametrize("kind", ["stuck", "rescaled"])
def test_faulty_feed_is_one_incident(kind):
    matrix = make_network_traffic(48)
    matrix[FAULT_HOUR:] = matrix[FAULT_HOUR - 1] if kind == "stuck" else matrix[FAULT_HOUR:] * 1000
    incidents, alarms = detect_incidents(matrix)
    assert describe_incidents(incidents) == [(kind, "all", "major")]
    assert len({alarm.series_id for alarm in alarms}) == CELL_COUNT


def test_planned_work_is_no_incident():
    window = {"start": "2024-01-23T16:00Z", "end": "2024-01-23T22:00Z"}
    events = [{"name": "swap", "kind": "maintenance", "series": ["s3", "s4", "s5"], **window}]
    matrix = make_faulty_traffic((slice(3, 6), 0), (slice(6, 9), 0))
    assert [incident.scope for incident in detect_incidents(matrix, events=events)[0]] == ["site=2"]


MEASURES = {
    "dl": {"measure_type": "volume"},
    "drops": {"measure_type": "error"},
    "success": {"measure_type": "quality"},
}


def detect_with_measures(*faults):
    """Apply `faults` of (measure, cells, factor, first hour) to three measures of each cell."""
    matrices = {name: make_network_traffic(seed=seed) for seed, name in enumerate(MEASURES)}
    for measure, cells, factor, hour in faults:
        matrices[measure][FAULT_HOUR + hour : FAULT.stop, cells] *= factor
    names = [f"s{cell}/{measure}" for measure in MEASURES for cell in range(CELL_COUNT)]
    return detect_incidents(np.hstack([*matrices.values()]), names=names, measures=MEASURES)


@pytest.mark.parametrize(("cells", "scope"), [([4], "s4"), ([3, 4, 5], "site=1")])
@pytest.mark.parametrize("traffic_delay", [0, 2])
def test_measures_of_a_scope_make_one_incident_with_the_figures_of_traffic(
    cells, scope, traffic_delay
):
    traffic_fault = "dl", cells, 0, traffic_delay
    (incident,), alarms = detect_with_measures(
        traffic_fault, ("drops", cells, 5, 0), ("success", cells, 0.2, 0)
    )
    (traffic_only,), _ = detect_with_measures(traffic_fault)
    assert (incident.scope, incident.kind, incident.measure) == (scope, "drop", "dl")
    assert (incident.series_count, incident.cell_count) == (3 * len(cells), len(cells))
    assert (incident.expected, incident.actual) == (traffic_only.expected, 0)
    assert incident.severity == traffic_only.severity
    assert {alarm.incident for alarm in alarms} == {incident.incident}


@pytest.mark.parametrize(("measure", "factor"), [("drops", 1.3), ("success", 0.75)])
def test_pooled_fault_of_another_measure_is_no_traffic_lost(measure, factor):
    (incident,), _ = detect_with_measures((measure, slice(12, 24), factor, 0))
    assert (incident.scope, incident.measure, incident.series_count) == ("hub=1", measure, 12)
    assert (incident.raised, incident.expected, incident.actual) == (to_time(0), 0, 0)


def test_dead_site_stays_open_while_it_is_half_repaired():
    matrix = make_faulty_traffic((slice(3, 6), 0.3))
    matrix[FAULT_HOUR : FAULT_HOUR + 2, 3:6] = 0
    (incident,), _ = detect_incidents(matrix)
    assert (incident.severity, incident.end) == ("critical", to_time(6))


def test_cell_that_stays_dead_after_its_hub_recovers_gets_an_incident():
    matrix = make_faulty_traffic((slice(12), 0))
    matrix[FAULT_HOUR:, 4] = 0
    incidents, _ = detect_incidents(matrix)
    (still_open,) = [incident for incident in incidents if incident.end is None]
    assert (incidents[0].scope, incidents[0].end) == ("hub=0", to_time(6))
    assert (still_open.scope, still_open.severity) == ("s4", "minor")


@pytest.mark.parametrize("hour", range(0, 24, 6))
def test_dead_site_of_noisy_cells_is_named_at_any_hour(hour):
    matrix = make_daily_traffic(FAULT_HOUR + hour + 2, CELL_COUNT, noise=0.6)[0]
    matrix[-2:, 3:6] = 0
    incidents = [i for i in detect_incidents(matrix)[0] if "site=1" in i.groups and i.end is None]
    assert describe_incidents(incidents) == [("drop", "site=1", "critical")]


def test_dead_site_is_no_reason_to_name_a_network_that_is_slightly_low():
    matrix = make_network_traffic(1)
    matrix[:-1] *= np.random.default_rng(0).lognormal(0, 0.1, (FAULT_HOUR, 1))
    matrix[-1] *= 0.8  # two standard deviations of the network's common noise
    matrix[-1, 3:6] = 0
    incidents, _ = detect_incidents(matrix)
    assert [incident.scope for incident in incidents if incident.raised == to_time(0)] == ["site=1"]
