"""Renames and splits on a real broker, where the new id is in another partition."""

import json
import time
import zlib
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count

import pytest

from busyhour.simulator import DEFAULT_START
from busyhour.stream.sharding.partitioner import compute_java_hash
from tests.support.kafka_harness import (
    format_hour,
    make_message,
    simulate_messages,
    write_groups_file,
)

PARTITION_COUNT, CELL_COUNT = 2, 8
CHANGE_HOUR, END_HOUR = 9 * 24, 12 * 24
OUTAGE_HOURS = [format_hour(CHANGE_HOUR + hour) for hour in (*range(-16, -12), *range(34, 38))]
HASHES = {"java": compute_java_hash, "librdkafka": zlib.crc32, "custom": zlib.adler32}
FIRST_SEND_TIME_MS = int(time.time() - 3600) * 1000

_TRAFFIC = simulate_messages(CELL_COUNT, 0, END_HOUR)
CELLS = [name for name, _ in _TRAFFIC[:CELL_COUNT]]
MESSAGES = [
    (name, message | {"value": message["value"] / 50})
    if name in CELLS[:4] and message["timestamp"] in OUTAGE_HOURS
    else (name, message)
    for name, message in _TRAFFIC
]
OLD_ID = CELLS[1]
NEW_ID = next(
    name
    for name in (f"new-{number}" for number in count())
    if all((f(name.encode()) - f(OLD_ID.encode())) % PARTITION_COUNT for f in HASHES.values())
)


def build_model(change="rename", hour=CHANGE_HOUR, successors=(NEW_ID,)):
    date = datetime.fromtimestamp(DEFAULT_START + 3600 * hour, UTC).date()
    row = {"date": str(date), "change": change, "series_id": OLD_ID}
    return {"changes": [row | {"successor": successor} for successor in successors]}


def rename_messages(hour=CHANGE_HOUR):
    return [
        (NEW_ID, message | {"series_id": NEW_ID})
        if name == OLD_ID and message["timestamp"] >= format_hour(hour)
        else (name, message)
        for name, message in MESSAGES
    ]


def send_hours(harness, messages, start=0, stop=END_HOUR, hash_key=compute_java_hash):
    """Send the hours from `start` to `stop`, with Kafka timestamps that give their order."""
    producer = harness.broker.create_producer()
    producer.list_topics(harness.topic, 60)
    for index, (name, message) in enumerate(messages):
        if format_hour(start) <= message["timestamp"] < format_hour(stop):
            partition = hash_key(name.encode()) % PARTITION_COUNT
            timestamp = FIRST_SEND_TIME_MS + index
            producer.produce(
                harness.topic, json.dumps(message), name, partition, timestamp=timestamp
            )
    assert producer.flush(60) == 0


def normalize_messages(harness, messages):
    """Return `messages` as sorted JSON texts, with the old id and without the topic's name."""
    texts = (json.dumps(message, sort_keys=True) for message in messages)
    return sorted(text.replace(NEW_ID, OLD_ID).replace(harness.topic, "") for text in texts)


def read_forecasts(harness):
    return normalize_messages(harness, harness.read_forecast_messages())


def read_faults(harness):
    return normalize_messages(harness, harness.read_alarms() + harness.read_incidents())


def read_silent_ids(harness):
    alarms = {(a["series_id"], a["kind"]): a for a in harness.read_alarms()}
    return [name for (name, kind), alarm in alarms.items() if kind == "silent" and not alarm["end"]]


@pytest.mark.parametrize(
    ("partitioner", "rekey", "restart_hour"),
    [
        ("librdkafka", False, CHANGE_HOUR - 30),
        pytest.param("java", False, 0, marks=pytest.mark.thorough),
        pytest.param("custom", False, CHANGE_HOUR, marks=pytest.mark.thorough),
        pytest.param("java", True, CHANGE_HOUR, marks=pytest.mark.thorough),
    ],
)
def test_rename_changes_only_the_id(make_harness, tmp_path, partitioner, rekey, restart_hour):
    original, renamed = (make_harness(PARTITION_COUNT, rekey=rekey) for _ in range(2))
    groups, hash_key = write_groups_file(tmp_path, CELLS, 4), HASHES[partitioner]
    send_hours(original, MESSAGES, hash_key=hash_key)
    original.run(groups=groups)
    if restart_hour:
        send_hours(renamed, rename_messages(), stop=restart_hour, hash_key=hash_key)
        renamed.run(groups=groups)
    send_hours(renamed, rename_messages(), start=restart_hour, hash_key=hash_key)
    renamed.run(model=build_model(), groups=groups)
    assert read_forecasts(renamed) == read_forecasts(original) != []
    assert read_faults(renamed) == read_faults(original)
    assert NEW_ID in {alarm["series_id"] for alarm in renamed.read_alarms()}
    assert "site=S0" in {incident["scope"] for incident in renamed.read_incidents()}


def test_rename_survives_a_rolling_restart_and_killed_workers(make_harness, tmp_path):
    original = make_harness(PARTITION_COUNT)
    send_hours(original, MESSAGES)
    original.run()
    harness = make_harness(PARTITION_COUNT, session_seconds=2, transaction_seconds=3)
    (row,), path = build_model()["changes"], tmp_path / "changes.csv"
    path.write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    messages = rename_messages()
    send_hours(harness, messages, stop=CHANGE_HOUR - 24)
    with ExitStack() as exit_stack:
        with harness.run_in_thread() as old_worker:
            old_worker.wait_for_records(CELL_COUNT * (CHANGE_HOUR - 24))
            process = harness.spawn_worker("--changes", path, batch_records=8)
            exit_stack.enter_context(process)
            process.wait_until(lambda: "waiting for the shard" in process.log)
            send_hours(harness, messages, start=CHANGE_HOUR - 24)
        process.wait_until(lambda: process.read_metric("forecasts_total") > 30 * CELL_COUNT)
    worker = harness.run(model=build_model())
    assert worker.read_metric("forecasts_total") > 0
    assert read_forecasts(harness) == read_forecasts(original)


def test_successor_of_a_split_inherits_as_if_in_its_parents_partition(make_harness):
    messages = []
    for name, message in MESSAGES:
        if name == OLD_ID and message["timestamp"] >= format_hour(CHANGE_HOUR):
            message = message | {"value": message["value"] / 2}
            messages.append((NEW_ID, message | {"series_id": NEW_ID}))
        messages.append((name, message))
    model = build_model("split", successors=(OLD_ID, NEW_ID))
    colocated, separated = (make_harness(PARTITION_COUNT, trust_keys=True) for _ in range(2))

    def hash_parent_key(key):
        return compute_java_hash(key.replace(NEW_ID.encode(), OLD_ID.encode()))

    send_hours(colocated, messages, hash_key=hash_parent_key)
    colocated.run(model=model)
    send_hours(separated, messages, stop=CHANGE_HOUR)
    separated.run()
    send_hours(separated, messages, start=CHANGE_HOUR)
    separated.run(model=model)
    assert read_forecasts(separated) == read_forecasts(colocated)
    first, *_ = (m for m in separated.read_forecast_messages() if m["series_id"] == NEW_ID)
    assert first["last_week"] is not None


@pytest.mark.parametrize(
    ("change", "change_hour", "home_id"),
    [
        ("rename", CHANGE_HOUR, OLD_ID),
        ("rename", 4 * 24, NEW_ID),
        pytest.param("split", CHANGE_HOUR, OLD_ID, marks=pytest.mark.thorough),
    ],
)
def test_late_declaration_continues_the_longer_history(
    make_harness, caplog, change, change_hour, home_id
):
    harness, restart_hour = make_harness(PARTITION_COUNT), CHANGE_HOUR + 12
    messages = rename_messages(change_hour)
    send_hours(harness, messages, stop=restart_hour)
    harness.run()
    assert read_silent_ids(harness) == [OLD_ID]
    send_hours(harness, messages, start=restart_hour)
    harness.run(model=build_model(change, change_hour))
    warned_ids = [record.series for record in caplog.records if "declared after" in record.message]
    assert warned_ids == [NEW_ID if home_id == OLD_ID else OLD_ID]
    assert read_silent_ids(harness) == []
    if home_id == NEW_ID:
        assert not [
            a for a in harness.read_alarms() if a["series_id"] == NEW_ID and a["kind"] == "silent"
        ]
    forecasts = harness.read_forecast_messages()
    assert (
        len({(m["series_id"], m["origin"]) for m in forecasts}) == len(forecasts) == len(messages)
    )
    *_, last = (message for message in forecasts if message["series_id"] == NEW_ID)
    home_partition = compute_java_hash(home_id.encode()) % PARTITION_COUNT
    assert last["shard"] == f"{harness.topic}/{home_partition}"
    assert last["last_week"] is not None


def test_route_and_key_checks_outlast_the_changes(make_harness):
    harness = make_harness(PARTITION_COUNT)
    filler = [make_message(f"cell-{number}", 0, 1) for number in range(80)]
    send_hours(harness, [*filler, make_message(OLD_ID, 0, 1)])
    harness.run()
    send_hours(harness, [make_message(NEW_ID, 1, 2)])
    harness.run(model=build_model(hour=0))
    send_hours(harness, [make_message(NEW_ID, 2, 3), ("other", make_message("cell-1", 2, 1)[1])])
    send_hours(harness, [make_message("cell-2", 2, 1)], hash_key=lambda k: compute_java_hash(k) + 1)
    harness.run()
    forecasts = [m for m in harness.read_forecast_messages() if m["series_id"] in (OLD_ID, NEW_ID)]
    assert len(forecasts) == 3
    assert len({message["shard"] for message in forecasts}) == 1
    reasons = [dead_letter["reason"] for dead_letter in harness.read_dead_letters()]
    assert reasons == ["bad_key", "wrong_partition"]
