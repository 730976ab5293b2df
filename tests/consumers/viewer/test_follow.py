from contextlib import closing

import numpy as np
import polars as pl
import pytest

from busyhour.consumers.kafka.messages import encode_alarm_update, encode_forecasts, encode_summary
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.tail import Tail
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.viewer.kafka_feed import load_all_shards, poll_into_view
from busyhour.stream.settings import ModelSettings
from tests.support.broker import wait_until
from tests.support.kafka_harness import KafkaHarness, simulate_messages
from tests.support.viewer import (
    hour_to_timestamp,
    make_alarm,
    make_forecasts,
    make_shard_report,
    make_view,
)


def iter_messages(names, hours, shard="traffic/0"):
    for hour in hours:
        yield from zip(*encode_forecasts(make_forecasts(names, hour), shard, 80), strict=True)


@pytest.fixture
def viewer(broker):
    """A topic, a view, and a function that follows the topic until a condition holds."""
    topic, view = broker.create_topic(), make_view(history_hours=24)
    with closing(Tail(KafkaSettings(brokers=broker.address, output_topic=topic))) as tail:
        yield (
            topic,
            view,
            lambda condition: wait_until(lambda: poll_into_view(tail, view) or condition()),
        )


def test_backfill_reads_newest_first_and_stops_at_history_hours(broker, viewer):
    topic, view, follow_until = viewer
    broker.send(topic, iter_messages([f"cell-{n}" for n in range(400)], range(120)))
    follow_until(lambda: len(view.store))
    assert view.store.latest_fields["origin"].tolist() == [hour_to_timestamp(119)] * 400
    follow_until(lambda: not view.feed.loading)
    assert 24 * 400 <= view.feed.message_count < 60 * 400


def test_backfill_continues_until_every_shard_is_loaded(broker, viewer):
    topic, view, follow_until = viewer
    broker.send(topic, iter_messages(["early"], range(120)))
    broker.send(topic, iter_messages([f"cell-{n}" for n in range(250)], range(120), "traffic/1"))
    follow_until(lambda: len(view.store) and not view.feed.loading)
    assert "early" in view.store.slots


def test_loading_all_shards_waits_for_each_input_partition(broker):
    topic, output, view = broker.create_topic(2), broker.create_topic(), make_view()
    regimes_topic = broker.create_topic(name=f"{output}.regimes")

    def publish_shard(number):
        shard, report = f"{topic}/{number}", make_shard_report(series=1)
        broker.send(output, iter_messages([f"cell-{number}"], [0], shard))
        broker.send(regimes_topic, [(shard, encode_summary(shard, report.summary, report.regimes))])

    class SlowShardTail(Tail):
        """Publishes the second shard only once the viewer has checked the first."""

        def list_shards(self, topics):
            if len(view.store) == 1:
                publish_shard(1)
            return super().list_shards(topics)

    publish_shard(0)
    with closing(SlowShardTail(KafkaSettings(brokers=broker.address, output_topic=output))) as tail:
        load_all_shards(tail, view)
    assert view.store.names == ["cell-0", "cell-1"]


def test_aborted_forecast_is_not_stored(broker, viewer):
    topic, view, follow_until = viewer
    producer = broker.create_producer(transactional_id=topic)
    producer.init_transactions()
    for name in ("aborted before", "before", "aborted after", "after"):
        producer.begin_transaction()
        for key, value in iter_messages([name], [0]):
            producer.produce(topic, value, key)
        producer.flush()
        if name.startswith("aborted"):
            producer.abort_transaction()
        else:
            producer.commit_transaction()
            follow_until(lambda name=name: name in view.store.slots)
    assert view.store.names == ["before", "after"]


def test_recreated_topic_clears_series_and_alarms(broker, viewer):
    topic, view, follow_until = viewer
    broker.send(topic, iter_messages(["old", "kept"], [50]))
    update = encode_alarm_update([make_alarm("kept", 50)], "traffic/0", "", 1)
    broker.send(broker.create_topic(name=f"{topic}.history"), zip(*update, strict=True))

    def get_contents():
        with view.read(fresh=True) as status:
            return view.store.names, len(status.alarms)

    follow_until(lambda: get_contents() == (["old", "kept"], 1))
    broker.admin.delete_topics([topic])[topic].result(60)
    wait_until(lambda: not broker.list_topic_partitions(topic))
    broker.send(broker.create_topic(name=topic), iter_messages(["kept", "new"], range(3)))
    follow_until(lambda: get_contents() == (["kept", "new"], 0))


def test_history_file_traffic_is_stored(broker, tmp_path):
    harness, past = KafkaHarness(broker, "librdkafka", 2), simulate_messages(5, 0, 30)
    pl.DataFrame([message for _, message in past]).write_csv(file := tmp_path / "past.csv")
    harness.run(history=lambda: read_traffic([file], FileSettings(), ModelSettings()))
    view = make_view()
    with closing(Tail(harness.kafka)) as tail:
        wait_until(lambda: poll_into_view(tail, view) or len(view.store) == 5)
    hours = range(hour_to_timestamp(0) // 3600, hour_to_timestamp(30) // 3600)
    for slot, name in enumerate(view.store.names):
        sent = [message["value"] for key, message in past if key == name]
        stored = view.store.get_timeline("actual", hours, np.array([slot]))[:, 0]
        np.testing.assert_allclose(stored, sent, rtol=1e-6)
    assert harness.read_forecast_messages() == []
