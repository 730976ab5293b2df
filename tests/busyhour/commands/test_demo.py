import re
import signal
import subprocess

import httpx
import numpy as np
import pytest

from busyhour.demo import Demo
from busyhour.stream.results.incidents.ranking import IS_OPEN
from tests.support.viewer import BUSYHOUR_COMMAND, make_view, run_in_background

CELLS, DAYS = 500, 28


@pytest.fixture(scope="module")
def demo_run():
    """The default demo's network, and the flags that its viewer showed after each hour."""
    view = make_view()
    demo = Demo(view, CELLS, DAYS)
    demo.learn_history(lambda hours: None)
    assert view.store.names == demo.network.names
    statuses = {}
    for _ in range(96):
        with view.read(fresh=True) as status:
            statuses[demo.hour - 1] = status
        demo.simulate_hour()
    return demo.network, statuses


def test_outage_is_flagged_in_its_first_hour(demo_run):
    network, statuses = demo_run
    assert not statuses[network.outage_hour - 1].anomalous[network.outage_cells].any()
    assert (statuses[network.outage_hour].anomaly[network.outage_cells] <= -1).all()


def test_outage_and_dead_cell_are_one_incident_each(demo_run):
    network, statuses = demo_run
    incidents = statuses[network.outage_hour + 4].incidents.filter(IS_OPEN)
    rows = incidents.select("scope", "severity", "alarms", "neighbour_count").rows()
    assert rows[0] == ("site=S003", "critical", 3, 0)
    assert incidents.filter(scope="home-0020")["neighbour_count"].item() in (1, 2)
    assert not {"home-0015", "home-0025"} & set(incidents["scope"])


def test_growing_cell_is_flagged_a_day_before_it_is_first_overloaded(demo_run):
    network, statuses = demo_run
    cell = network.growing_cell
    overloaded = np.flatnonzero(
        network.generate_traffic(0, max(statuses))[:, cell] > network.capacity[cell]
    )
    assert statuses[overloaded[0] - 24].at_risk[cell]
    assert statuses[max(statuses)].get_ranking("risk")[0] == cell


def test_flags_are_rare(demo_run):
    _, statuses = demo_run
    assert np.mean([status.anomalous for status in statuses.values()]) < 0.005
    assert np.mean([status.at_risk for status in statuses.values()]) < 0.05


def test_silent_cell_is_reported(demo_run):
    network, statuses = demo_run
    hour = network.outage_hour
    assert np.flatnonzero(statuses[hour].silent).tolist() == network.get_silent_cells(hour) != []


def test_demo_reports_simulated_traffic_and_exits():
    options = ["--cells", "20", "--pace", "0", "--hours", "6", "--listen", "127.0.0.1:0"]
    process = subprocess.run(
        [*BUSYHOUR_COMMAND, "demo", *options], capture_output=True, text=True, check=True
    )
    assert process.stderr.startswith("This network is simulated")
    assert "Mon 17:00  critical incident: site=S003, drop" in process.stderr
    actual, last_week = map(float, re.findall(r"([\d.]+)%", process.stderr.splitlines()[-1]))
    assert actual < last_week


def test_command_serves_until_it_is_stopped():
    options = ["--cells", "20", "--days", "2", "--listen", "127.0.0.1:0"]
    with run_in_background(
        *BUSYHOUR_COMMAND, "demo", *options, stderr=subprocess.PIPE, text=True
    ) as demo:
        url = next(line for line in demo.stderr if "http://" in line).split()[-1]
        next(line for line in demo.stderr if "Ctrl-C" in line)
        network = httpx.get(f"{url}/api/v1/network").json()
        assert (network["simulated"], network["series"]) == (True, 20)
        demo.send_signal(signal.SIGTERM)
        assert demo.wait(30) == 0
