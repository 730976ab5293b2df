"""`serve --follow` and `publish --follow`, on a directory and on a real Prometheus."""

import random
import signal
import subprocess
from contextlib import contextmanager
from datetime import datetime

import httpx
import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from polars.testing import assert_frame_equal

from busyhour import Forecaster, InputError
from busyhour.commands.shared.sources import build_polled_source
from busyhour.consumers.follow import Follower
from busyhour.consumers.kafka.publish import FollowingPublisher, Publisher
from busyhour.consumers.sources.prometheus import source as prometheus_source
from busyhour.consumers.state_directory import lock_state_directory
from busyhour.consumers.viewer.view import View
from busyhour.live import LiveService
from busyhour.settings import load_settings
from busyhour.web.app import create_app
from busyhour.web.server import serve_in_background
from tests.deploy.servers import is_url_ready, run_prometheus
from tests.support.broker import find_free_port, wait_until
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame
from tests.support.prometheus import PrometheusServer
from tests.support.viewer import BUSYHOUR_COMMAND, get_validated_json, run_in_background

TIME, ID = pl.col("timestamp"), pl.col("series_id")
CLEAN = simulate_frame(cells=6, days=11)
HOURS = CLEAN["timestamp"].unique().sort()
CELLS = CLEAN["series_id"].unique().sort().to_list()
SITES = pl.DataFrame({"series_id": CELLS, "site": [*"AAABBB"]})
HISTORY_END = HOURS[-14]
IS_DOWN = ID.is_in(CELLS[:3]) & TIME.is_between(HOURS[-12], HOURS[-9])
IS_DOWN |= ID.is_in(CELLS[3:]) & (HOURS[-3] <= TIME)
TRAFFIC = CLEAN.with_columns(pl.col("value") * ~IS_DOWN)
LIVE_HOURS = HOURS.filter(HOURS >= HISTORY_END)


class Killed(BaseException):
    pass


@contextmanager
def open_follower(files, state, **sections):
    """Yield a follower that the test polls by hand, and its view."""
    settings = load_settings(**sections)
    source, view = build_polled_source(files, settings), View(settings.viewer)
    source.poll_seconds = 0
    with lock_state_directory(state) as directory:
        service = LiveService(view, settings, directory)
        yield Follower(source, service), view


@contextmanager
def start_service(files, state, **sections):
    """Yield a follower that the test polls by hand, and a client of its viewer."""
    with open_follower(files, state, **sections) as (follower, view):
        yield follower, TestClient(create_app(view), "http://127.0.0.1:8050")


def read_results(state):
    forecaster = Forecaster.load(state)
    return forecaster.forecast(), forecaster.alarms(), forecaster.incidents()


def assert_same_results(actual, expected):
    for actual_table, expected_table in zip(actual, expected, strict=True):
        assert len(expected_table)
        assert_frame_equal(actual_table, expected_table, check_exact=True)


def write_hour(directory, hour):
    TRAFFIC.filter(timestamp=hour).write_csv(directory / f"{hour:%d-%H}.csv")


@pytest.fixture
def exports(tmp_path, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.follow._COMMIT_COOLDOWN_MULTIPLIER", 0)
    monkeypatch.chdir(tmp_path)
    SITES.write_csv("sites.csv")
    (directory := tmp_path / "exports").mkdir()
    TRAFFIC.filter(TIME < HISTORY_END).write_csv(directory / "history.csv")
    return directory


def test_killed_process_reaches_the_results_of_the_whole_file(exports, tmp_path):
    generator, address = random.Random(0), f"127.0.0.1:{find_free_port()}"
    command = *BUSYHOUR_COMMAND, "serve", exports, "--follow", "--state", "state"
    command += "--groups", "sites.csv", "--listen", address

    def fetch_clock():
        try:
            clock = httpx.get(f"http://{address}/api/v1/network").json()["clock"]
        except httpx.TransportError:
            return None
        return clock and datetime.fromisoformat(clock)

    for hours in np.array_split(LIVE_HOURS.to_list(), 3):
        with run_in_background(*command, stderr=subprocess.DEVNULL) as process:
            wait_until(fetch_clock)
            for hour in hours:
                write_hour(exports, hour)
            target = hours[-1] if hours[-1] == HOURS[-1] else generator.choice(hours)
            wait_until(lambda target=target: fetch_clock() >= target)
            if target == HOURS[-1]:
                metrics = httpx.get(f"http://{address}/metrics").text
                assert 'scope="site=B"' in metrics
                assert "busyhour_regimes{" in metrics
                process.send_signal(signal.SIGTERM)
                assert process.wait() == 0
    expected = Forecaster(groups=SITES).update(TRAFFIC)
    assert_same_results(
        read_results(tmp_path / "state"),
        (expected.forecast(), expected.alarms(), expected.incidents()),
    )


def test_restarted_page_keeps_history_and_reloads_the_inventory(exports, tmp_path, caplog):
    (capacities := tmp_path / "capacity.csv").write_text(f"series_id,capacity\n{CELLS[0]},5\n")
    sections = {"viewer": {"groups": "sites.csv"}, "kafka": {"capacity_file": capacities}}
    with start_service([exports], tmp_path / "state", **sections) as (follower, client):
        for hour in LIVE_HOURS[:-1]:
            follower.poll()
            write_hour(exports, hour)
        follower.poll()
        before = [get_validated_json(client, path) for path in ("alarms", "incidents")]
        assert {row["scope"] for row in before[1]["incidents"]} >= {"site=A", "site=B"}
    with start_service([exports], tmp_path / "state", **sections) as (follower, client):
        follower.poll()
        assert [get_validated_json(client, path) for path in ("alarms", "incidents")] == before
        capacities.write_text("series_id,capacity\nbroken\n,,,x\n")
        follower.poll()
        assert "keeping the previous inventory" in caplog.text
        capacities.write_text(f"series_id,capacity\n{CELLS[0]},7\n")
        SITES.with_columns(region=pl.lit("R")).write_csv("sites.csv")
        follower.poll()
        write_hour(exports, HOURS[-1])
        follower.poll()
        row = get_validated_json(client, "forecast", series_id=CELLS[0])
        assert (row["capacity"], row["groups"]) == (7, ["site=A", "region=R"])
        assert sum(hour["actual"] is not None for hour in row["hours"]) == 168


def test_kills_and_a_prometheus_restart_change_no_result(exports, tmp_path, monkeypatch):
    samples = (
        (f'load{{cell="{cell}",site="{site}"}}', int(time.timestamp()) + 900 * quarter, value)
        for cell, site in SITES.iter_rows()
        for _, time, value in TRAFFIC.filter(series_id=cell).sort(TIME).iter_rows()
        for quarter in range(4)
    )
    clock = {}
    monkeypatch.setattr(
        prometheus_source.PrometheusSource, "_get_end_time", lambda *_: clock["now"]
    )
    first_time, last_time = (int(time.timestamp()) for time in (HISTORY_END, HOURS[-1]))
    times, generator = range(first_time, last_time + 3600, 900), random.Random(0)

    def inject_random_kills(method):
        def call_or_kill(*arguments, **keywords):
            if generator.random() < 0.15:
                raise Killed
            return method(*arguments, **keywords)

        return call_or_kill

    with PrometheusServer(tmp_path, samples) as server:
        sections = {"prometheus": {"url": server.url, "query": "load", "step_seconds": 900}}
        sections["prometheus"]["history_days"] = 12
        for state in "expected", "actual":
            with start_service([], tmp_path / state, **sections) as (follower, _):
                for clock["now"] in times if state == "expected" else times[:1]:
                    follower.poll()
        for name in "finish_poll", "commit":
            monkeypatch.setattr(LiveService, name, inject_random_kills(getattr(LiveService, name)))
        remaining_times, kill_count = list(times), 0
        while remaining_times:
            try:
                with start_service([], tmp_path / "actual", **sections) as (follower, client):
                    while remaining_times:
                        clock["now"] = remaining_times[0]
                        follower.poll()
                        del remaining_times[0]
            except Killed:
                kill_count += 1
        assert kill_count > 5
        monkeypatch.undo()
        monkeypatch.setattr(
            prometheus_source.PrometheusSource, "_get_end_time", lambda *_: clock["now"]
        )
        server.stop()
        with start_service([], tmp_path / "actual", **sections) as (follower, client):
            follower.poll()
            assert not get_validated_json(client, "network")["connected"]
            server.start()
            follower.poll()
            network = get_validated_json(client, "network")
            assert (network["connected"], network["silent"]) == (True, 0)
    assert_same_results(read_results(tmp_path / "actual"), read_results(tmp_path / "expected"))


def test_publish_resumes_from_its_checkpoint(exports, broker, tmp_path):
    settings, topic = load_settings(kafka={"brokers": broker.address}), broker.create_topic()
    for hour in LIVE_HOURS[:2]:
        source = build_polled_source([exports], settings)
        source.poll_seconds = 0
        with Publisher(settings.kafka, topic) as publisher:
            follower = Follower(source, FollowingPublisher(publisher, settings.model, tmp_path, id))
            follower.poll()
            write_hour(exports, hour)
            follower.poll()
    expected = TRAFFIC.filter(LIVE_HOURS[1] >= TIME).sort(TIME, ID)
    assert [message["value"] for message in broker.read_json(topic)] == expected["value"].to_list()


def test_first_start_with_an_invalid_source_exits_with_status_2(exports):
    listen = "--follow", "--listen", "127.0.0.1:0"
    query = "--prometheus", f"http://127.0.0.1:{find_free_port()}", "--query", "load"
    assert "cannot reach Prometheus" in run_cli("serve", *listen, *query, exits=2)
    assert "one directory" in run_cli("serve", exports / "history.csv", *listen, exits=2)


def test_failed_send_is_not_committed(exports, tmp_path):
    class DenyingPublisher:
        def send_traffic(self, traffic):
            raise InputError("not authorised")

    settings = load_settings()
    (tmp_path / "publish.json").write_text(stored := '{"checkpoint": {}, "model": {}}')
    source = build_polled_source([exports], settings)
    source.poll_seconds = 0
    follower = Follower(
        source, FollowingPublisher(DenyingPublisher(), settings.model, tmp_path, id)
    )
    with pytest.raises(InputError, match="not authorised"):
        follower.poll()
    assert (tmp_path / "publish.json").read_text() == stored


def test_outage_in_prometheus_pages_within_three_steps(tmp_path, monkeypatch):
    step, outage_start = 300, int(HOURS[-12].timestamp()) + 600
    generator, clock = np.random.default_rng(0), {"now": outage_start - step}
    samples = []
    for cell, site in SITES.iter_rows():
        hourly = CLEAN.filter(series_id=cell).sort(TIME)["value"].to_numpy()
        values = np.repeat(hourly, 12) * generator.normal(1, 0.05, 12 * len(hourly))
        times = int(HOURS[0].timestamp()) + step * np.arange(len(values))
        values[(times >= outage_start) & (site == "A")] = 0
        selector = f'load{{cell="{cell}",site="{site}"}}'
        samples += [(selector, time, value) for time, value in zip(times, values, strict=True)]
    monkeypatch.setattr(
        prometheus_source.PrometheusSource, "_get_end_time", lambda *_: clock["now"]
    )
    (monitor_directory := tmp_path / "monitor").mkdir()
    viewer, monitor = (f"127.0.0.1:{find_free_port()}" for _ in range(2))

    def query_monitor(query):
        response = httpx.get(f"http://{monitor}/api/v1/query", params={"query": query})
        return [series["metric"] for series in response.json()["data"]["result"]]

    with PrometheusServer(tmp_path, samples) as server:
        source = {"url": server.url, "query": "load", "history_days": 12}
        sections = {"prometheus": source, "viewer": {"listen": viewer}}
        with (
            open_follower([], tmp_path / "state", **sections) as (follower, view),
            serve_in_background(view),
            run_prometheus(monitor_directory, monitor, None, viewer),
        ):
            follower.poll()
            wait_until(lambda: is_url_ready(f"http://{monitor}/-/ready"))
            wait_until(lambda: query_monitor("busyhour_viewer_connected == 1"))
            assert not query_monitor("busyhour_incident_severity")
            for _ in range(3):
                clock["now"] += step
                follower.poll()
            incident = httpx.get(f"http://{viewer}/api/v1/incidents").json()["incidents"][0]
            assert (incident["scope"], incident["severity"]) == ("site=A", "critical")
            wait_until(lambda: query_monitor('ALERTS{alertstate="firing"}'))
            (alert,) = query_monitor('ALERTS{alertstate="firing"}')
            expected = {"alertname": "BusyhourIncident", "incident": incident["incident"]}
            assert alert.items() >= (expected | {"site": "A", "severity": "critical"}).items()
