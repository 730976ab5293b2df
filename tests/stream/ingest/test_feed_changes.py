"""Feeds that change their step, omit zeros, or send faulty counter readings."""

import numpy as np
import pytest

from busyhour.stream import snapshot
from busyhour.stream.settings import ModelSettings
from busyhour.stream.state.descriptions import infer_format_2_rollups
from tests.support.traffic import make_daily_traffic, make_shard, records_from_matrix


def get_actuals(values, minutes=15, **settings):
    shard = make_shard(interval_minutes=minutes, **settings)
    records = records_from_matrix(np.reshape(values, (-1, 1)), step=60 * minutes)
    return shard.process_records(records).forecasts.actual


@pytest.mark.parametrize(("minutes", "longer_minutes"), [(15, 60), (15, 30), (5, 15), (1, 60)])
def test_longer_records_count_for_their_own_interval(minutes, longer_minutes):
    hours, stride = make_daily_traffic(72)[0], longer_minutes // minutes
    parts = hours.repeat(60 // minutes, axis=1) * minutes / 60
    parts[20:60] *= np.where(np.arange(60 // minutes) % stride, np.nan, stride)
    np.testing.assert_allclose(get_actuals(parts, minutes), hours[:, 0], rtol=1e-5)


def test_evenly_spaced_missed_records_are_scaled_up():
    parts = np.full((8, 4), 10.0)
    parts[2:4, 1:] = parts[5, 1::2] = np.nan
    assert get_actuals(parts).tolist() == [40] * 8


def test_omitted_zeros_are_not_scaled_up():
    assert get_actuals([1, np.nan, np.nan, 2], missing="zero").tolist() == [3]


@pytest.mark.parametrize(
    "faulty_readings", [[0], [0, 0], [0] * 6, [2**64 - 9], [2**64 - 9] * 2, [3e15]]
)
def test_faulty_counter_readings_leave_a_gap(faulty_readings):
    readings = 5e13 + 5e8 * np.arange(60)
    readings[21 : 21 + len(faulty_readings)] = faulty_readings
    actuals = get_actuals(readings, counter=64)
    assert len(actuals) >= 12
    np.testing.assert_allclose(actuals, 2e9, rtol=1e-6)


def test_counter_that_stays_at_zero_is_an_outage():
    readings = np.append(5e13 + 5e8 * np.arange(21), np.zeros(24))
    assert get_actuals(readings, counter=64)[-3:].tolist() == [0] * 3


@pytest.mark.parametrize("replaying", [False, True])
def test_omitted_settings_take_stored_values(replaying):
    measures = {"in": {"counter": 64, "unit": "bytes"}, "load": {"measure_type": "utilisation"}}
    shard = make_shard(interval_minutes=5, maximum=500, measures=measures)
    restored = snapshot.load(snapshot.dump_shard(shard), ModelSettings(), replaying=replaying)
    assert restored.shard.settings == shard.settings


def test_format_2_history_keeps_rollup_of_its_release():
    expected = {"bitrate": "sum", "Off-peak GB": "max", "RRC users": "mean", "PRB %": "mean"}
    assert (
        infer_format_2_rollups(ModelSettings(measures={name: {} for name in expected})) == expected
    )
