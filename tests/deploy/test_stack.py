"""Runs Kafka, a feed, a worker, the viewer and Prometheus, and sends Grafana's queries."""

import json
import math
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest

from tests.deploy.servers import DEPLOY, TOKEN, is_url_ready, run_prometheus
from tests.support.broker import find_free_port, make_unique_name, wait_until
from tests.support.viewer import (
    BUSYHOUR_COMMAND,
    SPECIAL_CHARACTER_IDS,
    require_program,
    run_in_background,
)

DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/*.json")
}
CELLS, DAYS = 12, 10
SITE_CELLS = ["site-a", "site-b", "site-c"]


def generate_fault_messages(now):
    """Yield keyed messages up to the Unix time `now`.

    They cover ids that need escaping; one overloaded, one zero-traffic and one silent cell; and a
    site with no traffic.
    """
    for hours_ago in range(24 * DAYS, 0, -1):
        names = [*SPECIAL_CHARACTER_IDS, *SITE_CELLS, "full", "down", "silent"]
        for number, name in enumerate(names):
            is_down = name in ("down", *SITE_CELLS) and hours_ago == 1
            value = 0 if is_down else 100 + (7 * hours_ago + number) % 5
            record = {
                "series_id": name,
                "timestamp": (now // 3600 - hours_ago) * 3600,
                "value": value,
            }
            if name != "silent" or hours_ago > 5:
                yield name, record | {"capacity": 90 if name == "full" else 500}


class Prometheus:
    """A client of the Prometheus HTTP API at `address`."""

    def __init__(self, address):
        self._client = httpx.Client(base_url=f"http://{address}/api/v1", timeout=60)

    def call_api(self, path, **parameters):
        """Return the data from GET `path` with `parameters`, and fail on an error or a warning."""
        response = self._client.get(path, params=parameters).json()
        # With remote read, Prometheus gives this warning for every look-up of label values.
        warnings = set(response.get("warnings", [])) - {"not implemented"}
        assert (response["status"], warnings) == ("success", set()), (parameters, response)
        return response["data"]

    def query_scalar(self, query):
        """Return the first value of the instant `query`, or 0 if it has none."""
        results = self.call_api("query", query=query)["result"]
        return float(results[0]["value"][1]) if results else 0

    def resolve_variables(self, dashboard):
        """Return the first option of each query variable of `dashboard`, by name."""
        variables, (_, end) = {}, get_time_range(dashboard)
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                variables[variable["name"]] = self._list_options(variable, variables, end)[0]
        return variables

    def _list_options(self, variable, variables, end):
        if scalar := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
            return self.call_api("query", query=scalar[1], time=end)["result"][1:]
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        parameters = {"match[]": interpolate_variables(selector, variables)}
        return self.call_api(f"label/{label}/values", **parameters)

    def query_target(self, dashboard, panel, target, variables):
        """Run the query `target` of `panel` in `dashboard`, with `variables` substituted.

        Return a mapping from timestamp to value for each series.
        """
        query = interpolate_variables(target["expr"], variables)
        start, end = get_time_range(dashboard)
        if target.get("instant"):
            data = self.call_api("query", query=query, time=end)
            results = [[series["value"]] for series in data["result"]]
        else:
            step = parse_seconds(panel.get("interval", "1s"))
            start = max(start, end - 1000 * step) // step * step
            steps = {"start": start, "end": end // step * step, "step": step}
            data = self.call_api("query_range", query=query, **steps)
            results = [series["values"] for series in data["result"]]
        return [
            {timestamp: float(value) for timestamp, value in samples if value != "NaN"}
            for samples in results
        ]


def get_time_range(dashboard):
    """Return the start and end of the default range of `dashboard`, as Unix times."""
    return [time.time() + parse_seconds(dashboard["time"][edge]) for edge in ("from", "to")]


def parse_seconds(text):
    """Return the seconds in a duration or relative time `text`, such as "5m" or "now-3d"."""
    amount = text.removeprefix("now") or "0s"
    return int(amount[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[amount[-1]]


def interpolate_variables(query, variables):
    """Substitute `variables` into `query` as Grafana does."""

    def format_variable(match):
        return quote(variables[match[1]], safe="") if match[2] else variables[match[1]]

    query = query.replace("$__rate_interval", "5m")
    return re.sub(r"\$\{?(\w+)(:percentencode\})?", format_variable, query)


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    worker, viewer, prometheus = (f"127.0.0.1:{find_free_port()}" for _ in range(3))
    groups = directory / "groups.csv"
    groups.write_text("series_id,site\n" + "".join(f"{name},A17\n" for name in SITE_CELLS))
    topic, output = broker.create_topic(2), make_unique_name("forecasts")
    kafka = "--brokers", broker.address

    with ExitStack() as processes:

        def start_process(*command, **options):
            return processes.enter_context(run_in_background(*command, **options))

        processes.enter_context(run_prometheus(directory, prometheus, worker, viewer))
        serve = start_process(
            *BUSYHOUR_COMMAND, "serve", *kafka, "--output-topic", output, "--listen", viewer,
            env=os.environ | {"BUSYHOUR_VIEWER__TOKEN": TOKEN},
        )  # fmt: skip
        start_process(
            *BUSYHOUR_COMMAND, "run", *kafka, "--topic", topic,
            "--output-topic", output, "--listen", worker, "--groups", groups,
        )  # fmt: skip
        wait_until(lambda: is_url_ready(f"http://{worker}/readyz"), 300)
        wait_until(lambda: is_url_ready(f"http://{prometheus}/-/ready"))
        client = Prometheus(prometheus)
        # A rate needs a sample from before the traffic.
        wait_until(lambda: client.query_scalar("count(up == 1)") == 2)

        # The current hour must not change during the tests.
        wait_until(lambda: time.time() % 3600 < 3500, 120)
        broker.send(topic, [("bad", b"not JSON"), *generate_fault_messages(int(time.time()))])
        feed = "--topic", topic, "--cells", str(CELLS), "--days", str(DAYS), "--once"
        subprocess.run([*BUSYHOUR_COMMAND, "simulate", *kafka, *feed], check=True)
        record_count = len(broker.read(topic)) - 1
        wait_until(
            lambda: client.query_scalar("busyhour_viewer_messages_total") >= record_count, 300
        )
        wait_until(lambda: client.query_scalar("sum(busyhour_observations_total)") >= record_count)
        wait_until(lambda: client.query_scalar("busyhour_forecasts_total") >= record_count)
        wait_until(lambda: client.query_scalar("busyhour_incident_severity"))
        # Range queries end on a whole second, which must follow the scrape of the final counts.
        range_end = math.ceil(time.time())
        wait_until(lambda: time.time() >= range_end)
        latest_messages = {message["series_id"]: message for message in broker.read_json(output)}
        yield SimpleNamespace(
            prometheus=client,
            worker=worker,
            viewer=viewer,
            serve=serve,
            latest_messages=latest_messages,
        )


def request_viewer(stack, path, **parameters):
    """GET `path` with `parameters` from the viewer of `stack`, authenticated."""
    headers = {"authorization": f"Bearer {TOKEN}"}
    return httpx.get(f"http://{stack.viewer}{path}", params=parameters, headers=headers)


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_every_variable_and_query_returns_data(stack, name):
    dashboard = DASHBOARDS[name]
    variables = stack.prometheus.resolve_variables(dashboard)
    empty = [
        target["expr"]
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if not any(stack.prometheus.query_target(dashboard, panel, target, variables))
    ]
    assert empty == []


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
@pytest.mark.parametrize("start", ["now-1h", "now+2d"])
def test_instant_panels_query_current_time_when_range_ends_in_future(stack, name, start):
    """Prometheus is given absolute times, and Grafana then ignores a panel's time override."""
    dashboard = DASHBOARDS[name] | {"time": {"from": start, "to": "now+7d"}}
    variables = stack.prometheus.resolve_variables(dashboard)
    assert abs(float(variables["present"]) - time.time()) < 60
    for panel in dashboard["panels"]:
        for target in filter(lambda target: target.get("instant"), panel["targets"]):
            results = stack.prometheus.query_target(dashboard, panel, target, variables)
            assert any(results), target["expr"]


@pytest.mark.parametrize(
    "pattern", [r"\Qback\slash\E.*", r"\w+", r"\146ull", "[[a-z]+", "(?i)FULL|do.*", "x{"]
)
def test_regex_matcher_agrees_with_prometheus(stack, pattern):
    """Prometheus applies the same expression itself, to every series, in `label_replace`."""

    def query_matching_series(query):
        results = stack.prometheus.call_api("query", query=query)["result"]
        return {series["metric"]["series"] for series in results if "hit" in series["metric"]}

    def match_series(matcher, regex):
        traffic = f"last_over_time(busyhour_traffic{{{matcher}}}[1d])"
        return query_matching_series(f'label_replace({traffic}, "hit", "1", "series", `{regex}`)')

    assert match_series(f"series=~`{pattern}`", "(?s).*") == match_series("", pattern)


def test_suspended_viewer_blocks_no_other_query_or_alert(stack):
    groups = stack.prometheus.call_api("rules")["groups"]
    queries = ["up", *(rule["query"] for group in groups for rule in group["rules"])]
    stack.serve.send_signal(signal.SIGSTOP)
    try:
        for query in queries:
            # A remote-read timeout would return a warning, which fails the call.
            stack.prometheus.call_api("query", query=query)
    finally:
        stack.serve.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("cell", ["home-0000", *SPECIAL_CHARACTER_IDS])
def test_forecast_panel_equals_forecast_message(stack, cell):
    message = stack.latest_messages[cell]
    dashboard = DASHBOARDS["network"]
    (panel,) = (panel for panel in dashboard["panels"] if panel["title"] == "Forecast for $series")
    curves = {
        target["legendFormat"]: stack.prometheus.query_target(
            dashboard, panel, target, {"series": cell}
        )
        for target in panel["targets"]
    }
    (actual,) = curves["Actual"]
    assert (len(actual), actual[max(actual)]) == (72, message["actual"])
    for legend in "Forecast", "Lower", "Upper":
        (curve,) = curves[legend]
        future = {timestamp: value for timestamp, value in curve.items() if timestamp > max(actual)}
        assert list(future.values()) == message[legend.lower()]
        assert (len(future), min(future) + 3600 > time.time()) == (24, True)


def test_alert_rules_select_existing_metrics_and_fire_for_faulty_cells(stack):
    groups = stack.prometheus.call_api("rules")["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    for rule in rules:
        for selector in re.findall(r"(?<!:)busyhour_\w+(?:\{.*?\})?", rule["query"]):
            assert stack.prometheus.query_scalar(f"count({selector})"), selector

    def list_active_alerts():
        alerts = stack.prometheus.call_api("alerts")["alerts"]
        return {(alert["labels"]["alertname"], alert["labels"].get("series")) for alert in alerts}

    cells = {"MayFill": "full", "FillsSoon": "full", "TrafficDropped": "down", "Silent": "silent"}
    wait_until(
        lambda: (
            list_active_alerts() >= {(f"BusyhourCell{kind}", cell) for kind, cell in cells.items()}
        ),
        30,
    )
    assert not {name for name, _ in list_active_alerts()} & {
        "BusyhourForecastsStale",
        "BusyhourNoWorker",
    }
    dropped = [cell for name, cell in list_active_alerts() if name == "BusyhourCellTrafficDropped"]
    assert not set(dropped) & set(SITE_CELLS)


def test_promtool_accepts_live_metrics(stack):
    for response in request_viewer(stack, "/metrics"), httpx.get(f"http://{stack.worker}/metrics"):
        body = response.raise_for_status().content
        subprocess.run([require_program("promtool"), "check", "metrics"], input=body, check=True)


def test_viewer_lists_every_shard_and_exits_cleanly(stack):
    network = request_viewer(stack, "/api/v1/network").json()
    assert network["series"] == CELLS + len(SPECIAL_CHARACTER_IDS) + len(SITE_CELLS) + 3
    assert len(network["shards"]) == 2
    assert request_viewer(stack, "/api/v1/regimes").json()["regimes"]
    assert httpx.get(f"http://{stack.viewer}/api/v1/network").status_code == 401
    stack.serve.send_signal(signal.SIGTERM)
    assert stack.serve.wait(30) == 0
