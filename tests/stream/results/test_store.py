from dataclasses import replace

import numpy as np
import pytest

from busyhour.consumers.schema.forecast_message import LATEST_DTYPE
from busyhour.stream.records import LateHour
from busyhour.stream.results.store import LEAD_HOURS, ForecastStore
from tests.support.viewer import hour_to_timestamp, make_updates

HOUR_ZERO = hour_to_timestamp(0) // 3600


def build_store(batches, history=48, memory=2**24):
    store = ForecastStore(history, LATEST_DTYPE, memory)
    for batch in batches:
        store.add_updates(batch)
    return store


def get_timeline(store, name, field, first, last):
    hours = range(HOUR_ZERO + first, HOUR_ZERO + last + 1)
    return store.get_timeline(field, hours, np.array([store.slots[name]]))[:, 0]


@pytest.mark.parametrize("seed", range(5))
def test_contents_match_a_dictionary_in_any_arrival_order(seed):
    rng = np.random.default_rng(seed)
    sent = {
        (str(rng.integers(6)), int(rng.integers(120)), int(rng.integers(3))): float(value)
        for value in range(400)
    }
    batches = [make_updates([n], h, actual=value, revision=r) for (n, h, r), value in sent.items()]
    stores = (
        build_store(batches),
        build_store(batches[index] for index in rng.permutation(len(batches))),
    )
    latest_values = {
        (name, hour): sent[name, hour, revision] for name, hour, revision in sorted(sent)
    }
    for name in stores[0].names:
        newest = max(hour for other, hour in latest_values if other == name)
        expected = [
            latest_values.get((name, hour), np.nan) for hour in range(newest - 47, newest + 1)
        ]
        for store in stores:
            np.testing.assert_equal(
                get_timeline(store, name, "actual", newest - 47, newest), expected
            )
            assert store.latest_fields["actual"][store.slots[name]] == expected[-1]
        for field in LEAD_HOURS:
            np.testing.assert_equal(*(get_timeline(store, name, field, 0, 150) for store in stores))


def test_past_forecasts_are_stored_at_their_target_hour():
    store = build_store(make_updates(["a"], hour) for hour in range(30))
    assert get_timeline(store, "a", "forecast", 1, 53).tolist() == list(range(101, 154))
    assert get_timeline(store, "a", "day_ahead", 24, 53).tolist() == list(range(124, 154))
    assert np.isnan(get_timeline(store, "a", "forecast", 54, 54))


def test_provisional_hour_is_latest_but_not_history():
    store = build_store(
        [make_updates(["a"], 0), make_updates(["a"], 1, actual=3, provisional=True)]
    )
    assert store.latest_fields["origin"][0] == hour_to_timestamp(1)
    np.testing.assert_equal(get_timeline(store, "a", "actual", 0, 1), [10, np.nan])
    store.add_updates(make_updates(["a"], 1, actual=12))
    store.add_updates(make_updates(["a"], 1, actual=3, provisional=True))
    assert (store.latest_fields["actual"][0], store.latest_fields["provisional"][0]) == (12, False)


def test_series_with_different_horizons_are_stored():
    store = build_store(
        [make_updates(["short"], 0, horizon=6), make_updates(["long"], 0, horizon=48)]
    )
    assert np.isfinite(get_timeline(store, "short", "upper", 1, 48)).sum() == 6
    assert np.isfinite(get_timeline(store, "long", "upper", 1, 48)).all()


def test_series_over_the_memory_limit_are_rejected_and_counted():
    names = [f"cell-{n}" for n in range(1000)]
    store = build_store([make_updates(names, 0), make_updates(names, 1)], memory=2**20)
    assert 300 < len(store) == store.max_series < 1000
    assert store.rejected_count == 2 * (1000 - len(store))
    assert (store.latest_fields["origin"] == hour_to_timestamp(1)).all()


def test_removal_preserves_other_series():
    store = build_store([make_updates(list("abcde"), 0, actual=[1, 2, 4, 8, 16])])
    store.remove_slots(np.array([0, 3]))
    store.add_updates(make_updates(["f"], 1))
    retained = [get_timeline(store, name, "actual", 0, 0)[0] for name in "bcef"]
    np.testing.assert_equal(retained, [2, 4, 16, np.nan])


def test_history_fills_hours_without_a_message_in_either_order():
    with_history = replace(
        make_updates(["a"], 335, actual=335), history=np.arange(336, dtype="f4")[None]
    )
    live = make_updates(["a"], 333, actual=-1)
    for store in build_store([with_history, live]), build_store([live, with_history]):
        assert get_timeline(store, "a", "actual", 331, 335).tolist() == [331, 332, -1, 334, 335]
        assert get_timeline(store, "a", "last_week", 332, 332) == 332 - 168


def test_late_hour_that_precedes_its_series_replaces_only_the_traffic():
    store = build_store([])
    store.add_late_hours([LateHour("a", hour_to_timestamp(1), value) for value in (5, 7)])
    for hour in 2, 1, 0:
        store.add_updates(make_updates(["a"], hour))
    assert get_timeline(store, "a", "actual", 0, 2).tolist() == [10, 7, 10]
    assert get_timeline(store, "a", "forecast", 1, 3).tolist() == [101, 102, 103]
