"""Faults through Kafka, a worker, the viewer, Prometheus and Alertmanager, to a webhook."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import polars as pl
import pytest

from busyhour.simulator import Network
from tests.deploy.servers import TOKEN, is_url_ready, run_alertmanager, run_prometheus
from tests.support.broker import find_free_port, make_unique_name, wait_until
from tests.support.kafka_harness import format_hour, make_message
from tests.support.viewer import BUSYHOUR_COMMAND, require_program, run_in_background

NETWORK = Network(144, incidents=False)
GROUPS = pl.DataFrame(
    {
        "series_id": name,
        "site": f"S{index // 3}",
        "hub": f"H{index // 9}",
        "region": f"R{index // 36}",
    }
    for index, name in enumerate(NETWORK.names)
)
FAULT_HOUR = 24 * 10 + 10
CELL_A, CELL_B = NETWORK.names[110], NETWORK.names[130]


@contextmanager
def run_webhook(notifications):
    """Yield the URL of a server that appends each request's JSON body to `notifications`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class PagingStack:
    """The addresses of the servers, the feed's position, and the webhook's notifications."""

    def __init__(self, broker):
        self.broker, self.topic = broker, broker.create_topic(4)
        self.worker, self.viewer, self.prometheus, self.alertmanager = (
            f"127.0.0.1:{find_free_port()}" for _ in range(4)
        )
        self.notifications, self._next_hour = [], 0

    def send_hours(self, hour_count, factors=()):
        """Send the next `hour_count` hours, with each scope in `factors` scaled by its entry."""
        traffic = NETWORK.generate_traffic(self._next_hour, hour_count)
        for scope, factor in dict(factors).items():
            level, _, value = scope.rpartition("=")
            traffic[:, (GROUPS[level or "series_id"] == value).to_numpy()] *= factor
        messages = (
            make_message(name, hour, value)
            for hour, values in enumerate(traffic.tolist(), self._next_hour)
            for name, value in zip(NETWORK.names, values, strict=True)
        )
        self.broker.send(self.topic, messages)
        self._next_hour += hour_count

    def fetch_incidents(self):
        """Return the viewer's incidents that were raised from FAULT_HOUR on."""
        url, headers = (
            f"http://{self.viewer}/api/v1/incidents",
            {"authorization": f"Bearer {TOKEN}"},
        )
        incidents = httpx.get(url, params={"limit": 1000}, headers=headers).json()["incidents"]
        return [row for row in incidents if row["raised"] >= format_hour(FAULT_HOUR)]

    def get_notified_labels(self, status):
        """Return the labels of the notifications with `status`, sorted by scope."""
        alerts = [body["alerts"] for body in self.notifications if body["status"] == status]
        return sorted((alert["labels"] for (alert,) in alerts), key=lambda labels: labels["scope"])

    def run_amtool(self, *arguments):
        """Return the JSON output of amtool with `arguments`."""
        options = f"--alertmanager.url=http://{self.alertmanager}", "--output=json"
        return subprocess.check_output([require_program("amtool"), *options, *arguments], text=True)


@pytest.fixture
def stack(broker, tmp_path):
    stack = PagingStack(broker)
    GROUPS.write_csv(groups := tmp_path / "groups.csv")
    options = "--brokers", broker.address, "--output-topic", make_unique_name("forecasts")
    with ExitStack() as servers:
        webhook_url = servers.enter_context(run_webhook(stack.notifications))
        stack.send_hours(FAULT_HOUR)
        for server in (
            run_in_background(
                *BUSYHOUR_COMMAND, "run", *options, "--topic", stack.topic, "--groups", groups,
                "--listen", stack.worker,
            ),
            run_in_background(
                *BUSYHOUR_COMMAND, "serve", *options, "--groups", groups, "--listen", stack.viewer,
                env=os.environ | {"BUSYHOUR_VIEWER__TOKEN": TOKEN},
            ),
            run_alertmanager(tmp_path, stack.alertmanager, webhook_url),
            run_prometheus(
                tmp_path, stack.prometheus, stack.worker, stack.viewer, stack.alertmanager
            ),
        ):  # fmt: skip
            servers.enter_context(server)
        api = f"http://{stack.prometheus}/api/v1/alertmanagers"
        wait_until(lambda: is_url_ready(f"http://{stack.viewer}/readyz"))
        wait_until(lambda: is_url_ready(f"http://{stack.alertmanager}/-/ready"))
        wait_until(
            lambda: is_url_ready(api) and httpx.get(api).json()["data"]["activeAlertmanagers"]
        )
        yield stack


def test_five_faults_give_five_incidents_and_each_page_fires_and_resolves_once(stack):
    stack.send_hours(2, {"site=S1": 0, "hub=H5": 0, "region=R2": 0.15, CELL_A: 0, CELL_B: 0})
    wait_until(lambda: len(stack.notifications) >= 3)
    stack.send_hours(6)
    wait_until(lambda: len(stack.notifications) >= 6)
    incidents = [
        row for row in stack.fetch_incidents() if row["raised"] < format_hour(FAULT_HOUR + 2)
    ]
    assert sorted((row["scope"], row["severity"]) for row in incidents) == sorted([
        ("site=S1", "critical"), ("hub=H5", "critical"), ("region=R2", "major"),
        (CELL_A, "minor"), (CELL_B, "minor"),
    ])  # fmt: skip
    incident_ids = {row["scope"]: row["incident"] for row in incidents}
    expected = [
        {"alertname": "BusyhourIncident", "cluster": "north", "incident": incident_ids[scope]}
        | {"scope": scope, "severity": severity}
        | levels
        for scope, severity, levels in (
            ("hub=H5", "critical", {"hub": "H5", "region": "R1"}),
            ("region=R2", "major", {"region": "R2"}),
            ("site=S1", "critical", {"site": "S1", "hub": "H0", "region": "R0"}),
        )
    ]
    assert stack.get_notified_labels("firing") == stack.get_notified_labels("resolved") == expected

    # Two more sites fail. The one with no silence shows when a notification is due.
    stack.notifications.clear()
    stack.run_amtool("silence", "add", "site=S7", "--author=test", "--comment=planned work")
    stack.send_hours(2, {"site=S7": 0, "site=S20": 0})
    wait_until(lambda: "site=S7" in stack.run_amtool("alert", "query", "--silenced"))
    wait_until(lambda: stack.notifications)
    stack.send_hours(6)
    wait_until(lambda: stack.get_notified_labels("resolved"))
    assert [(body["status"], body["commonLabels"]["scope"]) for body in stack.notifications] == [
        ("firing", "site=S20"),
        ("resolved", "site=S20"),
    ]
