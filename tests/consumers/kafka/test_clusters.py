"""Tests on dedicated clusters: three brokers, and an unsupported Kafka version."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import ConfigResource

from tests.support.broker import (
    KafkaClients,
    build_java_command,
    find_free_port,
    require_java,
    wait_until,
)
from tests.support.cluster import Cluster
from tests.support.kafka_harness import CLIENTS, KafkaHarness, raises_input_error, simulate_messages

OLD_VERSION = "2.7.2"


@pytest.mark.thorough
def test_created_topics_match_input_replication_and_survive_broker_failure(tmp_path):
    require_java()
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        harnesses = [
            KafkaHarness(cluster, client, 3, rekey=client == CLIENTS[1]) for client in CLIENTS
        ]
        workers = [stack.enter_context(harness.run_in_thread()) for harness in harnesses]
        for harness, worker in zip(harnesses, workers, strict=True):
            harness.send(simulate_messages(12, 0, 5))
            worker.wait_for_records(60)
        placement = cluster.get_partition_metadata()
        assert {len(partition.replicas) for partition in placement.values()} == {3}
        resources = [
            ConfigResource("topic", t) for t in {t for t, _ in placement} if "forecasts" in t
        ]
        for config in cluster.admin.describe_configs(resources).values():
            assert config.result(60)["min.insync.replicas"].value == "2"
        cluster.brokers[placement[harnesses[0].output, 0].leader].stop()
        for harness, worker in zip(harnesses, workers, strict=True):
            harness.send(simulate_messages(12, 5, 5))
            worker.wait_until(lambda harness=harness: len(harness.read_forecast_messages()) >= 120)
        stack.close()
        for harness in harnesses:
            actual = sorted((m["series_id"], m["origin"]) for m in harness.read_forecast_messages())
            assert actual == sorted(
                (name, m["timestamp"]) for name, m in simulate_messages(12, 0, 10)
            )


def test_broker_older_than_2_8_is_rejected_before_any_write(tmp_path):
    require_java(OLD_VERSION)
    zookeeper_port, port = find_free_port(), find_free_port()
    (tmp_path / "zoo.cfg").write_text(
        f"dataDir={tmp_path}/zoo\nclientPort={zookeeper_port}\nclientPortAddress=127.0.0.1\n"
        "admin.enableServer=false"
    )
    (tmp_path / "kafka.cfg").write_text(
        f"log.dirs={tmp_path}/data\nlisteners=PLAINTEXT://127.0.0.1:{port}\n"
        f"zookeeper.connect=127.0.0.1:{zookeeper_port}\nlog.cleaner.enable=false"
    )
    with ExitStack() as stack:
        for main, config, listen_port in (
            ("org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg", zookeeper_port),
            ("kafka.Kafka", "kafka.cfg", port),
        ):
            command = build_java_command(main, tmp_path / config, version=OLD_VERSION)
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            wait_until(lambda listen_port=listen_port: is_port_open(listen_port), 300)
        old_broker = KafkaClients(f"127.0.0.1:{port}")
        topic = old_broker.create_topic()
        for client in CLIENTS:
            with raises_input_error(r"needs Kafka 2\.8 or later"):
                KafkaHarness(old_broker, client, topic=topic).run()
        assert list(old_broker.admin.list_topics(timeout=60).topics) == [topic]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
