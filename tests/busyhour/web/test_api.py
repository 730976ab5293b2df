import pytest

from tests.support.viewer import SPECIAL_CHARACTER_IDS, get_validated_json, make_updates, make_view


def list_series_ids(client, **parameters):
    return [
        row["series_id"] for row in get_validated_json(client, "series", **parameters)["series"]
    ]


def test_network_has_counts_total_and_accuracy(client):
    network = get_validated_json(client, "network")
    counts = {"series": 5, "at_risk": 1, "anomalous": 1, "anomalous_today": 2, "silent": 1}
    assert counts.items() <= network.items()
    assert network["clock"] == "2025-04-08T05:00:00Z"
    assert [hour["actual"] for hour in network["hours"][-26:-23]] == [50, 40, None]
    assert [hour["forecast"] for hour in network["hours"][-24:-4]] == [
        5 * n for n in range(130, 150)
    ]
    assert network["accuracy"][0] == {
        "horizon": 1, "error": 0.1, "baseline_error": 0.2, "coverage": 0.8,
    }  # fmt: skip


def test_total_estimates_members_missing_from_the_newest_hour(create_client):
    view = make_view(make_updates(["a", "b"], 0), make_updates(["a"], 1))
    hours = get_validated_json(create_client(view), "network")["hours"]
    assert hours[-25]["actual"] == 10 + 101
    assert [hour["forecast"] for hour in hours[-24:-1]] == [2 * n for n in range(102, 125)]
    assert hours[-1]["forecast"] == 125 + 101


def test_one_series_far_ahead_does_not_move_the_watermark(create_client):
    view = make_view(make_updates(["a", "b"], 0), make_updates(["ahead"], 1000))
    network = get_validated_json(create_client(view), "network")
    assert (network["series"], network["clock"]) == (3, "2025-04-07T00:00:00Z")


def test_series_orders_rank_the_most_urgent_first(client):
    assert list_series_ids(client, order="risk")[:2] == ["full", "tight"]
    assert list_series_ids(client, order="anomaly") == ["idle", "roomy"]
    assert list_series_ids(client, order="silence") == ["gone"]
    assert list_series_ids(client, order="load", offset=4) == ["gone"]


def test_search_ignores_case_and_puts_the_exact_id_first(create_client):
    client = create_client(make_view(make_updates(["Cell-10", "cell-1", "other"], 0)))
    assert list_series_ids(client, search="CELL-1") == ["cell-1", "Cell-10"]
    assert list_series_ids(client, search=".*") == []


def test_forecast_has_past_and_future_hours(client):
    cell = get_validated_json(client, "forecast", series_id="full", past_hours=3)
    assert [hour["actual"] for hour in cell["hours"]] == [10] * 3 + [None] * 24
    assert [hour["forecast"] for hour in cell["hours"]] == list(range(127, 154))
    assert all(hour["lower"] < hour["forecast"] < hour["upper"] for hour in cell["hours"])
    assert (cell["busy_hour"], cell["busy_load"]) == ("2025-04-09T05:00:00Z", 153)
    assert (cell["at_risk"], cell["regime_name"]) == (True, "regime 0")
    assert get_validated_json(client, "forecast", series_id="gone")["silent_hours"] == 4


def test_half_hour_phase_is_preserved(create_client):
    client = create_client(make_view(make_updates(["a"], 0, minutes=30)))
    for response in (
        get_validated_json(client, "network"),
        get_validated_json(client, "forecast", series_id="a"),
    ):
        assert {hour["timestamp"][13:] for hour in response["hours"]} == {":30:00Z"}


def test_ids_with_special_characters_are_served(create_client):
    client = create_client(make_view(make_updates(SPECIAL_CHARACTER_IDS, 0)))
    for name in SPECIAL_CHARACTER_IDS:
        assert get_validated_json(client, "forecast", series_id=name)["series_id"] == name
        assert list_series_ids(client, search=name) == [name]


def test_regimes_are_listed_by_name(client):
    assert [regime["name"] for regime in get_validated_json(client, "regimes")["regimes"]] == [
        "regime 0",
        "regime 1",
    ]


def test_empty_view_serves_empty_responses(create_client):
    client = create_client(make_view())
    assert get_validated_json(client, "network")["clock"] is None
    assert [list_series_ids(client, order=order, search="a") for order in ("risk", "anomaly")] == [
        [],
        [],
    ]
    assert [
        get_validated_json(client, path)["total"] for path in ("alarms", "incidents", "groups")
    ] == [0, 0, 0]
    assert client.get("/api/v1/totals").status_code == 404
    assert client.get("/metrics").status_code == 200


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("forecast?series_id=nobody", 404),
        ("regimes?shard=other/1", 404),
        ("totals?group=site=Z", 404),
        ("forecast", 422),
        ("series?limit=1001", 422),
        ("series?order=colour", 422),
        ("series?search=" + "x" * 2000, 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_is_rejected_with_a_detail(client, path, status):
    response = client.get(f"/api/v1/{path}")
    assert (response.status_code, bool(response.json()["detail"])) == (status, True)
