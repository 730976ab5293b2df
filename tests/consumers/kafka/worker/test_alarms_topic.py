"""Alarms on the real broker."""

import polars as pl

from busyhour import Forecaster
from tests.support.kafka_harness import format_hour, make_message, simulate_messages

FAULT_HOUR = 24 * 9 + 12
TIMES = ["start", "raised", "end"]


def simulate_faults(first, hours):
    """Return messages in which, for a day, one cell sends zeros and another sends nothing."""
    messages = simulate_messages(6, first, hours)
    zero_id, silent_id = messages[0][0], messages[1][0]
    fault_hours = {format_hour(hour): hour for hour in range(FAULT_HOUR, FAULT_HOUR + 24)}
    return [
        make_message(name, hour, 0.0) if name == zero_id and hour else (name, message)
        for name, message in messages
        if not ((hour := fault_hours.get(message["timestamp"])) and name == silent_id)
    ]


def test_topic_has_a_files_alarms_exactly_once_across_a_restart(site, broker):
    parts = simulate_faults(0, FAULT_HOUR + 6), simulate_faults(FAULT_HOUR + 6, 48)
    for messages in parts:
        site.send(messages)
        worker = site.run(batch_records=300)
    sent = pl.DataFrame(broker.read_json(site.kafka.alarms_topic), infer_schema_length=None)
    assert not sent.is_duplicated().any()
    assert sent.filter(start=format_hour(FAULT_HOUR)).select("kind", "end", "closed_by").rows() == [
        ("drop", None, None),
        ("silent", None, None),
        ("drop", format_hour(FAULT_HOUR + 24), "recovery"),
        ("silent", format_hour(FAULT_HOUR + 24), "recovery"),
    ]
    assert worker.read_metric("alarms_total", kind="silent") == 0
    traffic = pl.DataFrame([message for messages in parts for _, message in messages])
    expected = Forecaster().update(traffic).alarms().drop_nulls("end")
    closed = sent.drop_nulls("end").with_columns(pl.col(TIMES).str.to_datetime(time_zone="UTC"))
    assert closed.select(expected.columns).sort("raised", "series_id").equals(expected)


def test_new_events_apply_after_the_restart_but_not_to_the_replay(site, broker):
    """The first worker takes no last snapshot, so the second replays the fault's first hours."""
    site.send(messages := simulate_faults(0, FAULT_HOUR + 6))
    with site.spawn_worker(snapshot_records=10**9, session_seconds=3) as first:
        first.wait_until(lambda: first.read_metric("records_total") == len(messages))
        first.kill_process()
    site.send(simulate_faults(FAULT_HOUR + 6, 48))
    maintenance = {
        "name": "work",
        "start": format_hour(FAULT_HOUR),
        "end": format_hour(FAULT_HOUR + 30),
        "kind": "maintenance",
    }
    site.run(model={"events": [maintenance]})
    sent = broker.read_json(site.kafka.alarms_topic)
    drops = [
        alarm["end"]
        for alarm in sent
        if (alarm["kind"], alarm["start"]) == ("drop", format_hour(FAULT_HOUR))
    ]
    assert drops == [None, format_hour(FAULT_HOUR + 30)]


def test_planned_work_matches_prefixed_series_ids(site, broker):
    topics, messages = [site.topic, broker.create_topic(1)], simulate_faults(0, FAULT_HOUR + 6)
    for topic in topics:
        broker.send(topic, messages)
    failed, maintained = (f"{topic}/{messages[0][0]}" for topic in topics)
    work = {
        "name": "work",
        "start": format_hour(FAULT_HOUR),
        "end": format_hour(FAULT_HOUR + 30),
        "kind": "maintenance",
    }
    site.run(topics=topics, model={"events": [work | {"series": [maintained]}]})
    sent = broker.read_json(site.kafka.alarms_topic)
    drops = [
        alarm
        for alarm in sent
        if (alarm["kind"], alarm["start"]) == ("drop", format_hour(FAULT_HOUR))
    ]
    assert [alarm["series_id"] for alarm in drops] == [failed]


def test_alarms_open_at_emit_since_are_sent_once(site, broker):
    site.send(simulate_faults(0, FAULT_HOUR + 6))
    site.run(emit_since="2100-01-01")
    site.send(simulate_faults(FAULT_HOUR + 6, 48))
    site.run(emit_since=format_hour(FAULT_HOUR + 12))
    sent = [
        alarm
        for alarm in broker.read_json(site.kafka.alarms_topic)
        if alarm["start"] == format_hour(FAULT_HOUR)
    ]
    assert [alarm["end"] for alarm in sent] == [
        None,
        None,
        format_hour(FAULT_HOUR + 24),
        format_hour(FAULT_HOUR + 24),
    ]
