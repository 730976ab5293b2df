"""The snapshot that 0.2.0 wrote of one shard with two measures. Never rewrite it."""

from pathlib import Path

import numpy as np

from busyhour.stream.records import Records
from busyhour.stream.snapshot import dump_shard, load
from busyhour.stream.state.container import iter_chunks

NAMES = [f"{cell}/{measure}" for cell in "abc" for measure in ("calls", "dl_gb")]
FIRST_HOUR = 484_440
STORED_RECORD_COUNT = 6 * 400 + 3  # in the middle of an hour, and of an outage of a/dl_gb


def generate_records(first, stop):
    """Return the records that the fixture learned from, or their continuation."""
    hour, series = np.divmod(np.arange(first, stop), 6)
    value = (series + 1) * (100 + 60 * np.sin(hour * np.pi / 12 + series) + 3 * np.sin(hour * 1.7))
    value[(series == 1) & (hour >= 392) & (hour < 405)] = 0
    return Records(NAMES, series.astype(np.int32), 3600 * (FIRST_HOUR + hour), value)


def test_pooled_shard_is_divided_by_measure_and_continues():
    with Path(__file__).with_name("format-2-measures.snapshot").open("rb") as file:
        shards = load(dump_shard(load(iter_chunks(file)).shard)).shard
    assert {key.measure: sorted(shard.names) for key, shard in shards.shards.items()} == {
        "calls": NAMES[::2],
        "dl_gb": NAMES[1::2],
    }
    assert [(alarm.series_id, alarm.kind) for alarm in shards.get_open_alarms()] == [
        ("a/dl_gb", "drop")
    ]
    shards.process_records(generate_records(STORED_RECORD_COUNT, 6 * 402))
    assert {shard.watermark for shard in shards.shards.values()} == {3600 * (FIRST_HOUR + 401)}
    result = shards.process_records(generate_records(6 * 402, 6 * 480))
    assert [(alarm.series_id, alarm.end) for alarm in result.alarms] == [
        ("a/dl_gb", 3600 * (FIRST_HOUR + 405))
    ]
    actual = generate_records(6 * 480, 6 * 504).value.reshape(24, 6).T
    assert abs(result.forecasts.forecast[-6:] - actual).sum() < 0.04 * actual.sum()
