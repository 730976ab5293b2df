"""`busyhour run` as a process: probes, signals, logs and Java's producer."""

import json
import subprocess

import pytest

from busyhour.consumers.kafka.publish import Publisher
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.simulator import Network
from tests.support.broker import build_java_command
from tests.support.kafka_harness import CLIENTS, KafkaHarness, raises_input_error, simulate_messages


def test_probes_report_outage_and_sigterm_stops_cleanly(broker):
    harnesses = [KafkaHarness(broker, client) for client in CLIENTS]
    with harnesses[0].spawn_worker() as first, harnesses[1].spawn_worker() as second:
        workers = first, second
        for harness, worker in zip(harnesses, workers, strict=True):
            harness.send(simulate_messages(3, 0, 10))
            worker.wait_until_ready()
            worker.wait_until(lambda worker=worker: worker.read_metric("records_total") == 30)
            assert worker.read_metric("ready") == 1
        with broker.suspend_process():
            for worker in workers:
                worker.wait_until(lambda worker=worker: worker.http_get("/readyz")[0] == 503, 20)
                assert worker.http_get("/healthz") == (200, "ok\n")
                assert worker.read_metric("ready") == 0
        for harness, worker in zip(harnesses, workers, strict=True):
            worker.wait_until_ready()
            worker.process.terminate()
            assert worker.process.wait(60) == 0
            assert worker.find_log_events("stopped")[0]["forecasts"] == 30
            checkpoint = json.loads(
                broker.read(harness.kafka.get_snapshot_topic(harness.topic))[-1].value()
            )
            assert checkpoint["offset"] == checkpoint["snapshot"]["offset"] == 30


def test_each_client_resumes_from_state_of_the_other(broker):
    harness = KafkaHarness(broker, CLIENTS[0], partitions=2)
    for index, client in enumerate([*CLIENTS, CLIENTS[0]]):
        harness.send(simulate_messages(6, 20 * index, 20))
        harness.run(client=client)
    harness.assert_matches_reference_run()


def test_java_console_producer_and_publisher_partition_keys_identically(broker):
    harness, messages = KafkaHarness(broker, CLIENTS[0], partitions=3), simulate_messages(30, 0, 2)
    keyed = "--property", "parse.key=true"
    tool = "org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", broker.address
    lines = "".join(f"{key}\t{json.dumps(message)}\n" for key, message in messages)
    subprocess.run(
        build_java_command(*tool, "--topic", harness.topic, *keyed),
        input=lines,
        text=True,
        check=True,
    )
    for hour, client in enumerate(CLIENTS, 2):
        settings = KafkaSettings(brokers=broker.address, client=client)
        with Publisher(settings, harness.topic) as publisher:
            publisher.send(Network(30).generate_records(hour))
    harness.run()
    assert len({(m.key(), m.partition()) for m in broker.read(harness.topic)}) == 30
    assert len(harness.read_forecast_messages()) == 30 * 4


@pytest.mark.each_client
def test_unknown_or_reserved_client_options_are_rejected(harness):
    with raises_input_error(r"no.such.thing"):
        harness.run(options={"no.such.thing": 1})
    with raises_input_error("sets isolation_level itself"):
        harness.run(options={"isolation.level": "read_uncommitted"})
