"""The wire format itself is checked by real Prometheus, in tests/deploy/test_stack.py."""

from urllib.parse import quote

import cramjam
import pytest

from busyhour.web import prompb, remote_read
from tests.support.viewer import (
    SPECIAL_CHARACTER_IDS,
    encode_read_request,
    hour_to_timestamp,
    make_shard_report,
    make_updates,
    make_view,
)


def read_samples(client, *query):
    """The values of each hour, by metric and series."""
    response = client.post("/api/v1/read", content=encode_read_request(*query))
    assert response.status_code == 200, response.text
    body = bytes(cramjam.snappy.decompress_raw(response.content))
    values_by_series = {}
    for series in prompb.ReadResponse.FromString(body).results[0].timeseries:
        labels = {label.name: label.value for label in series.labels}
        assert list(labels) == sorted(labels)
        name = labels.get("series") or labels.get("group") or labels.get("measure")
        values_by_series[labels["__name__"], name] = {
            (sample.timestamp / 1000 - hour_to_timestamp(0)) / 3600: sample.value
            for sample in series.samples
        }
    return values_by_series


def test_forecast_covers_past_and_future_hours(client):
    values_by_series = read_samples(
        client, 28, 99, "__name__ = busyhour_forecast", "series = full", "job = busyhour"
    )
    assert values_by_series == {
        ("busyhour_forecast", "full"): {hour: 100 + hour for hour in range(28, 54)}
    }


def test_series_ahead_of_the_watermark_keeps_its_forecast(create_client):
    client = create_client(make_view(make_updates(["a", "b"], 0), make_updates(["alone"], 100)))
    (curve,) = read_samples(
        client, 0, 999, "__name__ = busyhour_forecast", "series = alone"
    ).values()
    assert list(curve) == list(range(101, 125))


def test_network_total_is_served(client):
    assert read_samples(client, 29, 30, "__name__ =~ busyhour_network_(traffic|forecast)") == {
        ("busyhour_network_traffic", None): {29: 40},
        ("busyhour_network_forecast", None): {30: 650},
    }


def test_group_total_is_served_with_its_band(client):
    values_by_series = read_samples(
        client, 29, 30, "__name__ =~ busyhour_group_.*", "group = site=A"
    )
    values = {
        metric.removeprefix("busyhour_group_"): hours
        for (metric, _), hours in values_by_series.items()
    }
    assert (values["traffic"], values["forecast"]) == ({29: 20}, {30: 260})
    assert (
        0.9 * 260 <= values["forecast_lower"][30] < 260 < values["forecast_upper"][30] <= 1.1 * 260
    )
    assert {name for _, name in read_samples(client, 0, 99, "group =~ s.*")} == {"site=A", "site=B"}


def test_each_measure_has_a_network_total(create_client):
    view = make_view(make_updates(["a/dl", "b/dl", "a/prb"], 0, actual=[1, 2, 50]))
    view.set_report("traffic/0", make_shard_report(measures=("dl", "prb")))
    assert read_samples(create_client(view), 0, 0, "__name__ = busyhour_network_traffic") == {
        ("busyhour_network_traffic", "dl"): {0: 3},
        ("busyhour_network_traffic", "prb"): {0: 50},
    }


@pytest.mark.parametrize(
    ("matchers", "names"),
    [
        (["series =~ .*o.*"], {"roomy", "gone"}),
        (["series =~ o"], set()),
        ([r"series =~ \Qfull\E|\Qr.omy"], {"full"}),
        (["series =~ (?i)FU.*"], {"full"}),
        ([r"series =~ [^\s\S]"], set()),
        (["series =~ full", "site =~ "], {"full"}),
        (["series !~ .*o.*", "series != full"], {"tight", "idle"}),
        (["series = full", "key = idle"], set()),
        (["series = full", "site = "], {"full"}),
        (["site = north"], set()),
        (["job = other"], set()),
    ],
)
def test_matchers_follow_prometheus_semantics(client, matchers, names):
    values_by_series = read_samples(client, 0, 99, "__name__ = busyhour_traffic", *matchers)
    assert {name for _, name in values_by_series} == names


def test_special_character_ids_match_by_series_or_key(create_client):
    client = create_client(make_view(make_updates(SPECIAL_CHARACTER_IDS, 0, actual=0.1)))
    for name in SPECIAL_CHARACTER_IDS:
        for matcher in f"series = {name}", f"key = {quote(name, safe='')}":
            values_by_series = read_samples(client, 0, 0, "__name__ = busyhour_traffic", matcher)
            assert values_by_series == {("busyhour_traffic", name): {0: 0.1}}


def test_unrelated_query_does_not_take_the_view_lock(client, view):
    with view.read():
        assert read_samples(client, 0, 99, "__name__ = up", "job =~ .+") == {}


def test_unbounded_range_is_clipped_to_the_history(client):
    values_by_series = read_samples(
        client, -(10**9), 10**9, "__name__ = busyhour_traffic", "series = full"
    )
    assert len(values_by_series["busyhour_traffic", "full"]) == 30


def test_oversized_response_is_rejected(create_client):
    names = [str(n) for n in range(remote_read.MAX_SERIES + 1)]
    body = encode_read_request(0, 1, "__name__ = busyhour_traffic")
    response = create_client(make_view(make_updates(names, 0))).post("/api/v1/read", content=body)
    assert (response.status_code, "narrow" in response.text) == (400, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"not snappy", "not a snappy"),
        (bytes(cramjam.snappy.compress_raw(b"\xff" * 9)), "not a snappy"),
        (bytes(cramjam.snappy.compress_raw(bytes(2**23))), "unpacks to more"),
        (bytes(2**21), "larger than"),
        (encode_read_request(0, 1, *["series != a"] * 200), "queries and matchers"),
        (encode_read_request(0, 1, "series =~ ("), "regular expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_is_rejected_with_its_cause(client, body, cause):
    response = client.post("/api/v1/read", content=body)
    assert (response.is_client_error, cause in response.text) == (True, True)
