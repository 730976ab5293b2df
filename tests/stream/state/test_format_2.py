"""The snapshot that 0.2.0 wrote ten hours into two outages. Never rewrite format-2.snapshot."""

from pathlib import Path

import numpy as np

from busyhour.stream.records import Records
from busyhour.stream.snapshot import load
from busyhour.stream.state.container import iter_chunks

NAMES = ["small", "large", "down", "silent"]
FIRST_HOUR = 484_440
OUTAGE_HOURS = range(528, 542)
STORED_HOUR_COUNT = 538


def generate_records(first_hour, hour_count):
    """Return the traffic that the fixture learned from, or its continuation."""
    hour, series = np.divmod(np.arange(first_hour * 4, (first_hour + hour_count) * 4), 4)
    value = (series + 1) * (100 + 60 * np.sin(hour * np.pi / 12) + 3 * np.sin(hour * 1.7))
    in_outage = np.isin(hour, OUTAGE_HOURS)
    value[in_outage & (series == NAMES.index("down"))] = 0
    is_sent = ~(in_outage & (series == NAMES.index("silent")))
    times = 3600 * (FIRST_HOUR + hour)
    return Records(NAMES, series[is_sent].astype(np.int32), times[is_sent], value[is_sent])


def load_fixture():
    with Path(__file__).with_name("format-2.snapshot").open("rb") as file:
        return load(iter_chunks(file))


def test_format_2_forecasts_like_release_after_relearning():
    restored = load_fixture()
    assert restored.relearned
    forecasts = restored.shard.process_records(generate_records(STORED_HOUR_COUNT, 1)).forecasts
    released = [[113.1281, 101.8076, 86.1755], [226.2561, 203.6152, 172.3510]]
    np.testing.assert_allclose(forecasts.forecast[:2, :3], released, rtol=0.03)
    future = generate_records(STORED_HOUR_COUNT + 1, 24)
    np.testing.assert_allclose(forecasts.forecast[0], future.value[future.series == 0], atol=3.5)


def test_open_alarms_of_format_2_stay_open_and_close_on_recovery():
    shard = load_fixture().shard
    start, end = (3600 * (FIRST_HOUR + hour) for hour in (OUTAGE_HOURS.start, OUTAGE_HOURS.stop))
    assert [(alarm.series_id, alarm.kind, alarm.start) for alarm in shard.get_open_alarms()] == [
        ("down", "drop", start),
        ("silent", "silent", start),
    ]
    alarms = shard.process_records(generate_records(STORED_HOUR_COUNT, 12)).alarms
    closed = {(alarm.series_id, alarm.start, alarm.end) for alarm in alarms if alarm.end}
    assert closed == {("down", start, end), ("silent", start, end)}
    assert shard.get_open_alarms() == []
