from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from busyhour.reports.peak_summary import format_peak_summary
from busyhour.stream.results.alarms import build_alarm_table, get_alarm_key
from busyhour.stream.results.peaks import build_peak_table
from busyhour.stream.settings import ModelSettings
from tests.support.viewer import (
    add_cell_faults,
    get_validated_json,
    make_alarm,
    make_forecasts,
    make_incident,
    make_shard_report,
    make_updates,
    make_view,
)


def get_column(rows, name):
    return [row[name] for row in rows]


def test_incidents_list_open_first_and_name_the_affected_group(client):
    still_open, _, ended = get_validated_json(client, "incidents")["incidents"]
    assert (still_open["worst"], still_open["end"], still_open["group"]) == ("idle", None, None)
    assert (ended["worst"], ended["cells"], ended["group"]) == ("roomy", 2, "site=A")
    assert (ended["expected"], ended["end"]) == (500, "2025-04-07T13:00:00Z")
    members = get_validated_json(client, "alarms", incident=ended["incident"])["alarms"]
    assert get_column(members, "series_id") == ["roomy", "tight"]
    assert [
        get_validated_json(client, path, open=True)["total"] for path in ("alarms", "incidents")
    ] == [2, 2]


def fetch_incidents(client, **parameters):
    return get_validated_json(client, "incidents", **parameters)["incidents"]


def test_incident_without_alarms_is_served_with_its_own_figures(create_client):
    groups = dict.fromkeys("ab", ("region=N",))
    view = make_view(make_updates(list("ab"), 9, forecast=np.array([[1], [9]])), groups=groups)
    view.add_incidents([make_incident("region=N", 8, severity="major", expected=80, actual=60)])
    assert fetch_incidents(create_client(view)) == [{
        "incident": "drop-8", "scope": "region=N", "kind": "drop", "severity": "major",
        "start": "2025-04-07T07:00:00Z", "raised": "2025-04-07T08:00:00Z", "end": None,
        "series_count": 2, "expected": 80, "actual": 60, "parent": None, "groups": ["region=N"],
        "neighbour_count": 0, "measure": "", "is_traffic": True, "alarms": 0, "open": 0,
        "cells": 2, "worst": "b", "group": "region=N", "cells_in_group": 2,
    }]  # fmt: skip


def test_alarm_follows_its_incident_into_the_parent(client, view):
    view.add_incidents([make_incident("idle", 29, 30, parent="drop-30"), make_incident("all", 30)])
    view.assign_alarms({get_alarm_key(make_alarm("idle", 29)): "drop-30"})
    view.add_alarms([make_alarm("idle", 29, expected=200)])
    with view.read(fresh=True):
        pass
    (alarm,) = fetch_alarms(client, incident="drop-30")
    assert (alarm["series_id"], alarm["expected"]) == ("idle", 200)
    assert get_column(fetch_incidents(client, scope="idle"), "alarms") == [0]


def test_open_incident_stays_at_any_age_until_a_full_listing_omits_it(create_client):
    view = make_view(make_updates(["a"], 900), history_hours=24)
    listed, unlisted = make_incident("all", 2), make_incident("a", 3)
    view.add_alarms([make_alarm("a", 2, 5)])
    view.add_incidents([listed, unlisted])
    assert get_column(fetch_incidents(create_client(view)), "alarms") == [1, 0]
    view.add_incidents([make_incident("of another group", 4)], "other/0", 1)
    view.add_incidents([listed], open_count=1)
    assert get_column(fetch_incidents(create_client(view)), "scope") == ["all", "of another group"]


def fetch_alarms(client, **parameters):
    return get_validated_json(client, "alarms", **parameters)["alarms"]


@pytest.mark.parametrize("order", [1, -1])
def test_alarm_figures_are_the_shards_and_a_closing_is_final(create_client, order):
    view = make_view(*(make_updates(["a"], hour, actual=1, anomaly=-2) for hour in range(5)))
    client = create_client(view)
    for expected in 60, 75:
        view.add_alarms([make_alarm("a", 2, expected=expected)])
        with view.read(fresh=True):
            pass
        assert get_column(fetch_alarms(client), "expected") == [expected]
    for alarm in [make_alarm("a", 2), make_alarm("a", 2, 5, expected=7)][::order]:
        view.add_alarms([alarm])
    assert get_column(fetch_alarms(create_client(view)), "expected") == [7]


def test_api_ranks_open_first_then_losses_before_larger_rises(create_client):
    alarms = [
        make_alarm("closed", 1, 3, expected=9000),
        make_alarm("rise", 2, kind="rise", actual=5000),
        make_alarm("small", 3),
        make_alarm("large", 4, expected=300),
    ]
    view = make_view(make_updates([alarm.series_id for alarm in alarms], 4))
    add_cell_faults(view, *alarms)
    client, expected = create_client(view), ["large", "small", "rise", "closed"]
    assert get_column(fetch_alarms(client), "series_id") == expected
    assert get_column(get_validated_json(client, "incidents")["incidents"], "worst") == expected
    raised_order = get_column(fetch_alarms(client, order="raised"), "series_id")
    assert raised_order == build_alarm_table(alarms)["series_id"].to_list()


def test_series_is_silent_only_while_a_silent_alarm_is_open(create_client):
    view = make_view(make_updates(["a", "b", "late", "stopped"], 0), make_updates(["a", "b"], 9))
    view.add_alarms([make_alarm("stopped", 3, kind="silent")])
    rows = get_validated_json(create_client(view), "series", order="silence")["series"]
    assert [(row["series_id"], row["silent_hours"]) for row in rows] == [("stopped", 9)]


@pytest.mark.parametrize(("lag_hours", "expected"), [(0, 1), (5, 1), (6, 0)])
def test_api_and_command_count_a_series_at_risk_until_its_busy_hour(
    create_client, lag_hours, expected
):
    curve = np.where(np.arange(1, 25) == 5, 200, 150)
    chunks = [make_forecasts(["a", "b"], lag_hours), make_forecasts(["full"], 0, forecast=curve)]
    capacities = {"a": 1e6, "b": 1e6, "full": 100}
    view = make_view(
        make_updates(["a", "b"], lag_hours, 1e6), make_updates(["full"], 0, 100, forecast=curve)
    )
    assert get_validated_json(create_client(view), "network")["at_risk"] == expected
    peaks = pl.concat(build_peak_table(chunk, [80], capacities) for chunk in chunks)
    assert format_peak_summary(peaks, 80, ModelSettings(), 0.25).startswith(f"{expected} of ")


def test_open_alarm_is_dropped_by_a_full_listing_or_a_change_of_shard(create_client):
    moved = replace(make_updates(["moved"], 30), shard="traffic/1")
    view = make_view(make_updates(["listed", "unlisted"], 30), moved)
    view.add_alarms([make_alarm("listed", 20), make_alarm("unlisted", 20)], "traffic/0")
    view.add_alarms([make_alarm("listed", 20), make_alarm("moved", 20)], "traffic/0", 2)
    assert get_column(fetch_alarms(create_client(view)), "series_id") == ["listed"]


def test_ended_incident_is_unchanged_until_it_expires_as_a_whole(create_client):
    groups = dict.fromkeys("ab", ("site=A",))
    view = make_view(make_updates(list("abcd"), 12), groups=groups, history_hours=24)
    view.add_alarms([make_alarm("a", 2, 5), make_alarm("b", 2, 12)])
    view.add_incidents([make_incident("site=A", 2, 12)])
    client, incidents = create_client(view), {}
    for hour in 12, 35, 36:
        view.add_updates(make_updates(list("bcd"), hour))
        with view.read(fresh=True):
            pass
        incidents[hour] = get_validated_json(client, "incidents")["incidents"]
    assert (incidents[12][0]["group"], incidents[12][0]["alarms"]) == ("site=A", 2)
    assert (incidents[35], incidents[36]) == (incidents[12], [])
    assert fetch_alarms(client) == []


def test_day_ahead_total_is_complete_or_null_with_a_member_silent_for_30_hours(create_client):
    names = [f"cell-{number}" for number in range(10)]
    batches = (make_updates(names[hour >= 220 :], hour, forecast=10) for hour in range(250))
    hours = get_validated_json(create_client(make_view(*batches)), "totals")["hours"]
    assert set(get_column(hours, "day_ahead")) == {None, 100}


def test_restarted_viewer_has_the_same_totals_after_an_evicted_series_returns(create_client):
    batches = [
        make_updates(["a", "b", "returned"][: 2 if 100 <= hour < 290 else 3], hour, actual=hour)
        for hour in range(300)
    ]
    running = make_view()
    for batch in batches:
        running.add_updates(batch)
        if batch.latest_fields["origin"][0] % (20 * 3600) == 0:
            get_validated_json(create_client(running), "totals")
    restarted = make_view(*reversed(batches))
    expected = get_validated_json(create_client(restarted), "totals")
    assert get_validated_json(create_client(running), "totals") == expected


def test_group_means_sum_members_across_shards(create_client):
    rng, groups = np.random.default_rng(0), {f"c{n}": (f"site={n % 3}",) for n in range(12)}
    names, curves = list(groups), rng.uniform(1, 9, (12, 24))
    halves = [make_updates(names[half::2], 0, forecast=curves[half::2]) for half in range(2)]
    client = create_client(
        make_view(halves[0], replace(halves[1], shard="traffic/1"), groups=groups)
    )
    sites = get_validated_json(client, "groups")["groups"]
    for site in sites:
        members = curves[int(site["group"][-1]) :: 3].sum(axis=0)
        hours = get_validated_json(client, "totals", group=site["group"], past_hours=0)["hours"]
        np.testing.assert_allclose([site["mean"], get_column(hours, "mean")], [members] * 2, 1e-6)
    assert get_column(sites, "mean") == sorted(get_column(sites, "mean"), key=max, reverse=True)
    network_hours = get_validated_json(client, "totals", past_hours=0)["hours"]
    np.testing.assert_allclose(get_column(network_hours, "mean"), curves.sum(axis=0), 1e-6)


def test_network_total_sums_means_not_medians(create_client):
    batches = [make_updates(["a", "b"], hour, forecast=10) for hour in range(25)]
    for batch in batches:
        batch.curves[:, 3] = 13
    hours = get_validated_json(create_client(make_view(*batches)), "network")["hours"]
    assert (hours[-25]["day_ahead"], hours[-24]["forecast"]) == (26, 26)


def test_total_estimates_a_silent_member_and_applies_a_correction(create_client):
    both = [make_updates(["a", "b", "quiet"], hour, forecast=10) for hour in range(48)]
    view = make_view(
        *both, *(make_updates(["a", "b"], hour, forecast=10) for hour in range(48, 110))
    )
    hours = get_validated_json(create_client(view), "totals", past_hours=80)["hours"]
    assert set(get_column(hours[:80], "actual") + get_column(hours[80:], "mean")) == {30}
    assert set(get_column(hours, "day_ahead")) == {30}
    view.add_updates(make_updates(["a"], 100, actual=15, revision=1))
    assert (
        get_validated_json(create_client(view), "totals", past_hours=10)["hours"][0]["actual"] == 35
    )


def test_measures_have_separate_totals_and_count_cells_once(create_client):
    names = ["a/dl", "a/prb", "b/dl", "b/prb"]
    updates = make_updates(names, 0, capacity=1, actual=[1, 40, 2, 50], anomaly=-2)
    view = make_view(updates, groups={"a": ("site=A",), "b": ("site=A",)})
    view.set_report("traffic/0", make_shard_report(measures=("dl", "prb")))
    view.add_alarms([make_alarm("a/dl", 0, expected=900), make_alarm("a/prb", 0)])
    view.add_incidents([make_incident("a", 0, expected=900, measure="dl")])
    client = create_client(view)
    counts = {"series": 4, "cells": 2, "at_risk": 2, "totals": ["all/dl", "all/prb"]}
    assert counts.items() <= get_validated_json(client, "network").items()
    assert (
        get_validated_json(client, "totals", group="site=A/prb", past_hours=1)["hours"][0]["actual"]
        == 90
    )
    (incident,) = get_validated_json(client, "incidents")["incidents"]
    assert (incident["cells"], incident["alarms"], incident["expected"]) == (1, 2, 900)
    assert get_validated_json(client, "network")["groups"] == 1
    assert get_validated_json(client, "series", order="risk", per_cell=True)["total"] == 2
    assert get_column(get_validated_json(client, "regimes")["regimes"], "cells") == [2, 0]
    assert get_validated_json(client, "series", regime=0, per_cell=True)["total"] == 2
