"""Views filled without a model, a browser, and real Prometheus, for tests and benchmarks."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import cramjam
import numpy as np
import pytest
from scipy.stats import norm

from busyhour.consumers.viewer.settings import ViewerSettings
from busyhour.consumers.viewer.updates import build_updates
from busyhour.consumers.viewer.view import ShardReport, View
from busyhour.simulator import DEFAULT_START
from busyhour.stream.records import PEAK_PROBABILITIES, Alarm, Forecasts, Incident
from busyhour.stream.summary import RegimeSummary, ShardSummary
from busyhour.web import prompb
from busyhour.web.api import schemas

SPECIAL_CHARACTER_IDS = [
    "<img src=x onerror=alert(1)>",
    'a"} or up{b="',
    "back\\slash/and?more&=#%20",
    "Città 基站 🗼",
    "two\nlines",
    ".*",
]


def require_program(program):
    if not (path := shutil.which(program)):
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail(f"{program} is not installed")
    return path


def hour_to_timestamp(hour):
    return DEFAULT_START + 3600 * hour


def make_forecasts(
    names, hour, actual=10.0, forecast=None, anomaly=0.0, revision=0, horizon=24, minutes=0
):
    """Return a row for each name. By default, hour h is forecast as 100 + h, with a 10% band."""
    count = len(names)
    if forecast is None:
        forecast = 100 + hour + np.arange(1, horizon + 1)
    curve = np.broadcast_to(forecast, (count, horizon)).astype(np.float32)
    day = curve[:, np.minimum(np.arange(24), horizon - 1)]
    quantile_factors = 1 + 0.1 * norm.ppf(PEAK_PROBABILITIES) / norm.ppf(0.9)

    def make_column(value, dtype):
        return np.broadcast_to(value, count).astype(dtype)

    return Forecasts(
        names=names,
        series=np.arange(count, dtype=np.int32),
        origin=make_column(hour_to_timestamp(hour) + 60 * minutes, np.int64),
        actual=make_column(actual, np.float64),
        forecast=curve,
        lower=curve * np.float32(0.9),
        upper=curve * np.float32(1.1),
        mean=curve,
        further_bands=np.zeros((count, 0, horizon), np.float32),
        next_day=np.stack([day, day * np.float32(1.1)], axis=1),
        peak_quantiles=(day.max(axis=1, keepdims=True) * quantile_factors).astype(np.float32),
        down=make_column(False, bool),
        regime=make_column(0, np.int32),
        source=make_column(0, np.uint8),
        revision=make_column(revision, np.int32),
        anomaly=make_column(anomaly, np.float32),
        expected=make_column(np.nan, np.float32),
        last_week=make_column(np.nan, np.float32),
        busy_parts=np.tile(np.float32([90, 20, -5]), (count, 1)),
    )


def make_updates(names, hour, capacity=np.nan, provisional=False, **overrides):
    capacities = np.broadcast_to(capacity, len(names)).astype(np.float64)
    result = build_updates("traffic/0", make_forecasts(names, hour, **overrides), 80, capacities)
    result.latest_fields["provisional"] = provisional
    return result


def make_alarm(name, raised, end=None, kind="drop", expected=100.0, actual=10.0, closed_by=None):
    """Return an alarm that started an hour before the hour `raised`."""
    times = hour_to_timestamp(raised - 1), hour_to_timestamp(raised), end and hour_to_timestamp(end)
    return Alarm(name, kind, *times, expected, actual, f"{kind}-{raised}", closed_by)


def make_incident(scope, raised, end=None, kind="drop", expected=100.0, actual=10.0, **overrides):
    """Return the incident of `make_alarm` with these arguments. One of a group is critical."""
    alarm, is_group = make_alarm(scope, raised, end, kind), "=" in scope or scope == "all"
    incident = Incident(
        alarm.incident, scope, kind, "critical" if is_group else "minor", alarm.start, alarm.raised,
        alarm.end, 1 + is_group, expected, actual, None, (scope,) * ("=" in scope), 1 + is_group,
    )  # fmt: skip
    return replace(incident, **overrides)


def add_cell_faults(view, *alarms):
    """Add `alarms` to `view`, each with a minor incident of its cell."""
    view.add_alarms(alarms)
    view.add_incidents([
        Incident(
            alarm.incident, alarm.series_id, alarm.kind, "minor", alarm.start, alarm.raised,
            alarm.end, 1, alarm.expected, alarm.actual, None,
        )
        for alarm in alarms
    ])  # fmt: skip


def make_shard_report(series=3, regimes=(0, 1), **overrides):
    summary = ShardSummary(
        series=series, clock=hour_to_timestamp(0), records=9, hours_closed=9, series_retired=0,
        leaves=5, threshold=0.5, regimes=len(regimes), fuzzifier=1.3, validity={"xie_beni": 0.2},
        feature_weights={"noise": 1.5, "load now": 0.5}, refreshes=1, reclusterings=1, drifts=0,
        refresh_seconds=0.1, error=[0.1] * 24, baseline_error=[0.2] * 24, coverage=[0.8] * 24,
    )  # fmt: skip
    day = [1 + hour / 24 for hour in range(24)]
    regime_summaries = [
        RegimeSummary(n, f"regime {n}", 0.5, 1, day, {"noise": 1.0}) for n in regimes
    ]
    return ShardReport(replace(summary, **overrides), regime_summaries)


def make_view(*batches, groups=None, **settings):
    view = View(ViewerSettings(listen="127.0.0.1:0", **settings), groups)
    view.feed.connected, view.feed.loading = True, False
    for batch in batches:
        view.add_updates(batch)
    view.set_report("traffic/0", make_shard_report())
    return view


def get_validated_json(client, path, **parameters):
    """Return the response, validated against the schema that the API publishes."""
    schema_by_path = {
        "network": schemas.Network,
        "series": schemas.SeriesList,
        "forecast": schemas.Timeline,
        "regimes": schemas.Regimes,
        "alarms": schemas.AlarmList,
        "incidents": schemas.IncidentList,
        "groups": schemas.GroupList,
        "totals": schemas.Total,
    }
    response = client.get(f"/api/v1/{path}", params=parameters)
    assert response.status_code == 200, response.text
    schema_by_path[path].model_validate_json(response.content, strict=True)
    return response.json()


def encode_read_request(first, last, *matchers):
    """The body of a remote read of the hours `first` to `last`. A matcher is "name op value"."""
    request = prompb.ReadRequest()
    query = request.queries.add(
        start_ms=1000 * hour_to_timestamp(first), end_ms=1000 * hour_to_timestamp(last)
    )
    for name, operator, value in (matcher.split(" ", 2) for matcher in matchers):
        query.matchers.add(type=["=", "!=", "=~", "!~"].index(operator), name=name, value=value)
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    path = require_program("chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextmanager
def run_in_background(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


BUSYHOUR_COMMAND = sys.executable, "-m", "busyhour"
