"""A real Prometheus gives what the same traffic gives as a file."""

import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster, Prometheus, cross_validate
from busyhour.consumers.sources.prometheus import source as prometheus_source
from busyhour.consumers.sources.prometheus.settings import PrometheusSettings, parse_queries
from busyhour.consumers.sources.prometheus.source import PrometheusSource
from busyhour.stream.settings import ModelSettings
from tests.support.broker import find_free_port
from tests.support.cli import run_cli
from tests.support.prometheus import PrometheusServer

START, STEP, STEP_COUNT = 1_743_984_000, 300, 12 * 24 * 9
TIMES = START + STEP * np.arange(STEP_COUNT)
UNTIL = datetime.fromtimestamp(START + STEP * STEP_COUNT, UTC).isoformat()
PORTS = [(router, port) for router in ("a", "b") for port in ("eth0", "eth1", "eth2")]
IDS = [f"{router}/{port}" for router, port in PORTS]
_NOISE = np.random.default_rng(0).normal(0, 3, (len(PORTS), STEP_COUNT))
RATES = (100 + 60 * np.sin(TIMES * np.pi / 43_200) + _NOISE).round() * np.arange(1, 7)[:, None]
RATES[:3, -60:-24] = 0  # an outage of the router a
RATES[4, -19:-14] = 0  # too short for an hourly alarm
LOADS = RATES * np.pi  # with every bit of the mantissa in use
LOADS[5, 1000:1003] = LOADS[5, 1500:1540] = np.nan  # no sample


def iter_samples():
    for (router, port), rates, loads in zip(PORTS, RATES, LOADS, strict=True):
        labels = f'{{instance="{router}",port="{port}"}}'
        counts = np.cumsum([10**9, *rates * STEP])
        for time, load in zip(TIMES, loads, strict=True):
            if load >= 0:
                yield f"load{labels}", time, load
        # Scraped every 15 minutes, at a time that a look-back of five minutes would miss.
        yield from ((f"slow{labels}", TIMES[n] - 400, rates[n]) for n in range(0, STEP_COUNT, 3))
        yield from ((f"octets{labels}", START + STEP * n, count) for n, count in enumerate(counts))
        yield f'speed{{instance="{router}",port="{port}",job="x"}}', TIMES[-1], 500
    for alias, times in ("old", TIMES[-120:-54]), ("new", TIMES[-55:]):
        yield from ((f'link{{port="a",alias="{alias}"}}', time, 3) for time in times)
    yield from (("odd", time, value) for time, value in zip(TIMES[-36:], ODD_VALUES, strict=True))


ODD_VALUES = [5] * 9 + ["NaN", -7, "+Inf"] + ["NaN"] * 12 + ["+Inf"] * 12


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    # Fewer samples than the history has, so that the source must shorten its pages.
    with PrometheusServer(directory, iter_samples(), "--query.max-samples=5000") as server:
        yield server


def build_frame(values, times=TIMES):
    table = {"series_id": np.repeat(IDS, len(times)), "timestamp": np.tile(times, len(IDS))}
    return pl.DataFrame(table | {"value": values.ravel()}).drop_nans()


@pytest.fixture
def run_both(server, tmp_path, monkeypatch):
    """Returns a command's table from Prometheus and from a file of the frame `traffic`."""
    monkeypatch.chdir(tmp_path)
    routers, ports = zip(*PORTS, strict=True)
    inventory = {"series_id": IDS, "instance": routers, "port": ports, "capacity": 500}
    pl.DataFrame(inventory).write_csv("ports.csv")

    def run_command(command, query, traffic, query_flags=(), file_flags=()):
        traffic.write_csv("traffic.csv")
        source = "--prometheus", server.url, "--query", query, "--until", UNTIL
        run_cli(command, *source, "--history-days", 10, *query_flags, "--out", "actual.parquet")
        file_flags = "--measure-type", "rate", *file_flags
        run_cli(command, "traffic.csv", *file_flags, "--out", "expected.parquet")
        expected = pl.read_parquet("expected.parquet")
        assert len(expected)
        return pl.read_parquet("actual.parquet"), expected

    return run_command


@pytest.mark.parametrize(
    ("command", "query_flags", "file_flags"),
    [
        ("forecast", (), ()),
        ("totals", (), ("--groups", "ports.csv")),
        ("peaks", ("--capacity-query", "speed"), ("--capacity-file", "ports.csv")),
        ("alarms", (), ("--groups", "ports.csv")),
        ("incidents", (), ("--groups", "ports.csv")),
        ("backtest", (), ("--groups", "ports.csv")),
        ("cluster", (), ()),
    ],
)
def test_command_equals_the_file(run_both, command, query_flags, file_flags):
    tables = run_both(command, "load", build_frame(LOADS), query_flags, file_flags)
    assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize("query", ["octets", "rate(octets[599s]) # a comment"])
def test_counter_matches_a_file_of_its_rates(run_both, query):
    assert_frame_equal(*run_both("forecast", query, build_frame(RATES)), rel_tol=0.01)


def test_step_is_inferred_from_a_slow_scrape(run_both):
    traffic = build_frame(RATES[:, ::3], TIMES[::3])
    tables = run_both("alarms", "slow", traffic, file_flags=("--groups", "ports.csv"))
    assert_frame_equal(*tables, check_exact=True)


def test_python_equals_the_frame(server):
    query, frame = Prometheus(server.url, "load", until=UNTIL, history_days=10), build_frame(LOADS)
    frame = frame.with_columns(pl.from_epoch("timestamp").dt.replace_time_zone("UTC"))
    expected = cross_validate(frame, 2, measure_type="rate")
    assert_frame_equal(cross_validate(query, 2), expected, check_exact=True)
    alarms = Forecaster().update(query).alarms().filter(series_id=IDS[4])
    assert alarms["raised"].dt.epoch("s").to_list() == [TIMES[-18]]


def test_large_history_is_fetched_as_hours_except_for_alarms(run_both, monkeypatch):
    monkeypatch.setattr(prometheus_source, "_MAX_STEP_RECORDS", RATES.size // 2)
    hourly = build_frame(RATES.reshape(len(IDS), -1, 12).mean(axis=2), TIMES[::12])
    assert_frame_equal(*run_both("forecast", "octets", hourly), rel_tol=0.01)
    tables = run_both("alarms", "load", build_frame(LOADS), (), ("--groups", "ports.csv"))
    assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize(("size_multiple", "expected_minutes"), [(0.5, [60, 5]), (1.5, [5])])
def test_roll_up_depends_on_the_retained_history(
    server, monkeypatch, size_multiple, expected_minutes
):
    monkeypatch.setattr(prometheus_source, "_MAX_STEP_RECORDS", size_multiple * RATES.size)
    settings = PrometheusSettings(url=server.url, query="octets", until=UNTIL, history_days=30)
    traffic = PrometheusSource(settings).read(ModelSettings())
    assert traffic.report.interval_minutes == expected_minutes[0]
    pages = list(PrometheusSource(settings).poll(ModelSettings()))
    assert [*dict.fromkeys(page.report.interval_minutes for page in pages)] == expected_minutes
    total = sum(page.value.sum() * page.report.interval_minutes for page in pages)
    assert total == pytest.approx(5 * RATES.sum(), rel=1e-9)


def test_named_queries_are_measures_in_python(server):
    query = Prometheus(server.url, ["a=load", "b=2 * load"], until=UNTIL, history_days=2)
    forecasts = Forecaster().update(query).forecast(["a/eth0/a", "b/eth1/b"], horizon=1)
    assert forecasts["forecast"][1] == pytest.approx(2 * LOADS[4, :12].mean(), rel=0.2)


@pytest.mark.filterwarnings("ignore:Rejected 14 with a value outside")
@pytest.mark.parametrize(("settings", "record_count"), [({}, 9), ({"interval_minutes": 60}, 1)])
def test_invalid_steps_are_gaps(server, settings, record_count):
    query = Prometheus(server.url, "odd", until=UNTIL, history_days=1)
    forecaster = Forecaster(**settings).update(query)
    assert forecaster.reading.record_count == record_count
    assert forecaster.forecast()["forecast"][0] == pytest.approx(5, rel=1e-3)


def test_edited_label_and_missing_id_label_do_not_stop_the_other_series(server):
    query = Prometheus(server.url, "link or odd", until=UNTIL, history_days=1)
    with pytest.warns(UserWarning, match="a later value for the same series"):
        forecaster = Forecaster().update(query, id_column="port")
    assert (forecaster.reading.series_count, forecaster.reading.record_count) == (1, 120)
    assert "Omitted 1 series" in forecaster.reading.describe()


def test_polls_yield_each_step_once_across_checkpoints(server):
    checkpoint, frames = {}, []
    for step_count in range(STEP_COUNT - 40, STEP_COUNT + 1, 8):
        until = datetime.fromtimestamp(START + STEP * step_count, UTC)
        settings = PrometheusSettings(url=server.url, query="octets", until=until, history_days=1)
        source = PrometheusSource(settings, hourly_history=False)
        source.checkpoint = checkpoint
        frames += [traffic.to_frame() for traffic in source.poll(ModelSettings())]
        checkpoint = source.checkpoint
    values = pl.concat(frames).filter(series_id="b/eth2")["value"]
    assert len(values) > 12 * 24
    np.testing.assert_allclose(values, RATES[-1, -len(values) :], rtol=1e-9)


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("/wrong", "load", "check the URL's path"),
        (None, "load", "cannot reach Prometheus"),
        ("", "load{", "parse error"),
        ("", "nothing", "has no series in the last day"),
        ("", "load", "6 series, over the limit of 5"),
    ],
)
def test_error_is_one_line_with_exit_code_2(server, path, query, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("BUSYHOUR_PROMETHEUS__MAX_SERIES", "5")
    url = f"http://127.0.0.1:{find_free_port()}" if path is None else server.url + path
    flags = "--prometheus", url, "--query", query, "--until", UNTIL, "--out", tmp_path / "out.csv"
    (line,) = run_cli("forecast", *flags, exits=2).splitlines()
    assert cause in line


@pytest.mark.parametrize(("status", "cause"), [(307, "redirects to"), (401, "rejects the cred")])
def test_token_reaches_only_the_configured_url(status, cause, tmp_path, monkeypatch):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.headers["Authorization"], self.headers["X-Tenant"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    (tmp_path / "token").write_text("s3cret\n")
    monkeypatch.setenv("BUSYHOUR_PROMETHEUS__TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("BUSYHOUR_PROMETHEUS__HEADERS", '{"X-Tenant": "north"}')
    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        flags = "--prometheus", f"http://127.0.0.1:{mock.server_port}", "--query", "load"
        stderr = run_cli("forecast", *flags, "--out", tmp_path / "out.csv", exits=2)
        mock.shutdown()
    assert requests == [("/api/v1/query_range", "Bearer s3cret", "north")]
    assert cause in stderr
    assert "s3cret" not in stderr


@pytest.mark.parametrize("query", ['x{a="b"}', "x == 1", "x>=1", 'sum by (a) (x{a=~"b"})'])
def test_promql_with_an_equals_sign_is_not_a_named_query(query):
    assert parse_queries((query,)) == {"": query}
    assert parse_queries((f"in={query}",)) == {"in": query}
