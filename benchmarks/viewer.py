"""The demo, the JSON API, remote read and the page, at 10, 1,000 and 100,000 series.

Requests go over loopback to a viewer that holds a week of each series, in sites and regions, with
an alarm for one in five. Timings are the minimum wall time of a few runs, since they include the
client and the browser.
"""

import subprocess
import sys
import time
from dataclasses import replace

import httpx
import orjson

from benchmarks.timing import measure_min_seconds
from busyhour.consumers.kafka.messages import encode_forecasts
from busyhour.consumers.viewer.decode import decode_forecasts
from busyhour.simulator import Network
from busyhour.web.server import serve_in_background
from tests.support.viewer import (
    BUSYHOUR_COMMAND,
    encode_read_request,
    launch_chromium,
    make_alarm,
    make_forecasts,
    make_incident,
    make_updates,
    make_view,
)

SIZES = (10, 1_000, 100_000)
HOURS_PER_WEEK = 168
DEMO_DAYS = 2


def measure_wall_seconds(job, rounds=5, setup=lambda: None):
    """Return the minimum wall seconds of `job` over `rounds` runs, each after `setup`."""
    best = float("inf")
    for _ in range(rounds):
        setup()
        start = time.perf_counter()
        job()
        best = min(best, time.perf_counter() - start)
    return best


def time_demo(cells):
    """Return the wall seconds of `busyhour demo` on `cells` series."""
    options = f"--cells {cells} --days {DEMO_DAYS} --hours 0 --listen 127.0.0.1:0".split()
    command = [*BUSYHOUR_COMMAND, "demo", *options]
    rounds = 1 if cells > 10_000 else 2
    return measure_wall_seconds(
        lambda: subprocess.run(command, check=True, capture_output=True), rounds
    )


def build_week_view(network):
    """Return a view of one week of `network`, and a function that adds the next hour to it."""
    day = network.generate_traffic(0, 24)
    first = make_updates(network.names, 0, network.capacity, forecast=day.T)
    view = make_view(groups=network.groups)
    hours = iter(range(10**6))

    def add_hour():
        hour, latest_fields = next(hours), first.latest_fields.copy()
        latest_fields["origin"] += 3600 * hour
        latest_fields["actual"] = day[hour % 24]
        latest_fields["anomaly"][hour::500] = 2
        view.add_updates(replace(first, latest_fields=latest_fields))

    for _ in range(HOURS_PER_WEEK):
        add_hour()
    alarmed_series = enumerate(network.names[::5])
    view.add_alarms([make_alarm(name, 20 + n % 140, 22 + n % 140) for n, name in alarmed_series])
    view.add_incidents([make_incident("all", hour, hour + 2) for hour in range(20, 160)])
    return view, add_hour


def time_requests(url, view, add_hour, cell):
    """Return the seconds of each request to `url`, before and after `add_hour` updates `view`.

    Single-series requests select the series `cell`.
    """
    client = httpx.Client(base_url=url)

    def make_get_job(path):
        return lambda: client.get(path).raise_for_status()

    def make_read_job(*matchers):
        body = encode_read_request(HOURS_PER_WEEK - 72, HOURS_PER_WEEK + 24, *matchers)
        return lambda: client.post("/api/v1/read", content=body).raise_for_status()

    def advance_hour():
        add_hour()
        time.sleep(1.5e-5 * len(view.store))  # until the cached network status expires

    jobs = {
        "API: the network": make_get_job("/api/v1/network"),
        "API: 50 by risk": make_get_job("/api/v1/series?order=risk"),
        "API: 1,000 by load": make_get_job("/api/v1/series?limit=1000"),
        "API: search": make_get_job("/api/v1/series?search=office-00"),
        "API: incidents": make_get_job("/api/v1/incidents?limit=10"),
        "API: alarms": make_get_job("/api/v1/alarms"),
        "API: groups": make_get_job("/api/v1/groups"),
        "API: a region's cells": make_get_job("/api/v1/series?group=region=North"),
        "API: a region's total": make_get_job("/api/v1/totals?group=region=North"),
        "API: the network's total": make_get_job("/api/v1/totals"),
        "API: one series": make_get_job(f"/api/v1/forecast?series_id={cell}"),
        "remote read: one series": make_read_job("__name__ = busyhour_forecast", f"key = {cell}"),
        "remote read: a tenth, to 1,000": make_read_job(
            "__name__ = busyhour_forecast", "series =~ .*-0*[0-9]{0,3}0"
        ),
        "remote read: another metric": make_read_job("__name__ = up"),
        "/metrics": make_get_job("/metrics"),
    }
    seconds = {name: measure_wall_seconds(job) for name, job in jobs.items()}
    for name in [name for name in jobs if not name.startswith("remote read")]:
        seconds[f"{name}, after a new hour"] = measure_wall_seconds(jobs[name], 3, advance_hour)
    return seconds


def time_page(browser, url, cell):
    """Return the seconds for `browser` to render the page at `url` and to search for `cell`."""

    def time_page_load(selector):
        with browser.new_page() as page:
            page.goto(url, wait_until="commit")
            predicate = "s => document.querySelector(s) && performance.now() / 1000"
            return page.wait_for_function(predicate, arg=selector).json_value()

    seconds = {
        "page: the first chart": min(time_page_load("#cell-chart .trace") for _ in range(3)),
        "page: all charts": min(time_page_load("#total-chart .trace") for _ in range(3)),
    }
    with browser.new_page() as page:
        page.goto(url)
        page.wait_for_selector("#accuracy-chart .trace", state="attached")

        def wait_until_selected(expected):
            test = "([id, is]) => (document.getElementById('cell-name').textContent === id) === is"
            page.wait_for_function(test, arg=[cell, expected])

        def search_series(text):
            page.fill("#search", text)
            wait_until_selected(text == cell)

        seconds["page: search and open"] = measure_wall_seconds(
            lambda: search_series(cell), 3, lambda: search_series("office")
        )
    return seconds


def time_ingestion(network):
    """Return the CPU seconds to ingest an hour of `network`'s messages, and only to parse them."""
    forecasts = make_forecasts(network.names, 0, forecast=network.generate_traffic(0, 24).T)
    _, values = encode_forecasts(forecasts, "traffic/0", 80, network.capacity)
    view = make_view()

    def ingest_messages():
        for start in range(0, len(values), 10_000):
            view.add_updates(*decode_forecasts(values[start : start + 10_000])[0])

    return measure_min_seconds(ingest_messages, lambda: all(map(orjson.loads, values)))


def run_benchmark():
    """Print all timings, and return the ingestion and page scaling ratios."""
    seconds = {}
    with launch_chromium() as browser:
        for size in SIZES:
            network = Network(size, seed=size)
            view, add_hour = build_week_view(network)
            cell = network.names[-2]
            with serve_in_background(view) as url:
                seconds[size] = time_requests(url, view, add_hour, cell)
                seconds[size] |= time_page(browser, url, cell)
            ingestion, parsing = time_ingestion(network)
            seconds[size]["ingesting an hour's messages"] = ingestion
            seconds[size][f"demo, {DEMO_DAYS} days"] = time_demo(size)
    print(f"{'milliseconds':44}", *(f"{size:>9,}" for size in SIZES), file=sys.stderr)
    for name in seconds[SIZES[0]]:
        cells = (f"{1000 * seconds[size][name]:9,.1f}" for size in SIZES)
        print(f"{name:44}", *cells, file=sys.stderr)
    small, large = seconds[SIZES[0]], seconds[SIZES[-1]]
    return {
        "viewer_ingestion_vs_parsing": parsing / ingestion,
        "page_100000_vs_10": small["page: all charts"] / large["page: all charts"],
    }


if __name__ == "__main__":
    print(run_benchmark())
