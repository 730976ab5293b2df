"""Detection of a transaction that is left open on an output topic."""

import time
from contextlib import contextmanager, suppress

import httpx

from busyhour.consumers.kafka.clients.interface import Partition
from busyhour.consumers.kafka.clients.stalls import StallMonitor
from busyhour.consumers.kafka.settings import KafkaSettings
from tests.support.broker import find_free_port, make_unique_name, wait_until
from tests.support.kafka_harness import KafkaHarness, simulate_messages, start_command


@contextmanager
def leave_transaction_open(broker, topic):
    producer = broker.create_producer(
        transactional_id=make_unique_name("open"), transaction_timeout_ms=600_000
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"{}", partition=0)
    assert producer.flush(60) == 0
    try:
        yield
    finally:
        producer.abort_transaction(60)


def test_only_a_fixed_stable_offset_below_the_log_end_is_a_stall():
    monitor = StallMonitor(KafkaSettings(transaction_seconds=10))
    idle, busy, blocked = (Partition("forecasts", number) for number in range(3))
    for now in range(40):
        latest = {idle: 5, busy: 10 * now + 9, blocked: 8 + now}
        monitor.record_offsets(latest, {idle: 5, busy: 10 * now, blocked: 7}, now)
        (metric,) = monitor.collect()
        assert metric.samples[0].value == (now >= 15)
    assert "forecasts/2 is stalled" in monitor.get_not_ready_reason()
    assert "offset 7" in monitor.get_not_ready_reason()


def test_stall_is_reported_within_two_transaction_timeouts(broker, client):
    timeout_seconds = 5
    harness = KafkaHarness(broker, client, transaction_seconds=timeout_seconds)
    broker.create_topic(name=harness.kafka.alarms_topic)
    monitor = StallMonitor(harness.kafka)
    with monitor.run_in_background():
        with leave_transaction_open(broker, harness.kafka.alarms_topic):
            opened_at = time.monotonic()
            wait_until(monitor.get_not_ready_reason)
            assert timeout_seconds < time.monotonic() - opened_at < 2 * timeout_seconds
        wait_until(lambda: monitor.get_not_ready_reason() is None)


def test_worker_reports_stall_in_readiness_log_and_metric(broker):
    harness = KafkaHarness(broker, "librdkafka", transaction_seconds=3)
    harness.send(simulate_messages(2, 0, 2))
    with harness.spawn_worker() as worker:
        worker.wait_until(lambda: worker.read_metric("forecasts_total") == 4)
        with leave_transaction_open(broker, harness.output):
            worker.wait_until(lambda: worker.read_metric("stalled_partitions") == 1)
            status, reason = worker.http_get("/readyz")
            assert (status, worker.read_metric("ready")) == (503, 0)
            assert f"{harness.output}/0 is stalled" in reason
            assert len(worker.find_log_events(reason.strip())) == 1
            assert worker.http_get("/healthz")[0] == 200
        worker.wait_until_ready()
        assert worker.read_metric("stalled_partitions") == 0


def test_viewer_reports_stall_in_readiness_log_and_metric(broker, tmp_path):
    topic, address = broker.create_topic(), f"127.0.0.1:{find_free_port()}"
    flags = "--brokers", broker.address, "--output-topic", topic, "--listen", address
    env = {"BUSYHOUR_KAFKA__TRANSACTION_SECONDS": "1"}

    def fetch_text(path, expected_status=200):
        with suppress(httpx.TransportError):
            response = httpx.get(f"http://{address}{path}", trust_env=False)
            return response.text if response.status_code == expected_status else ""
        return ""

    with (log_path := tmp_path / "viewer.log").open("w") as log_file:
        viewer = start_command("serve", *flags, env=env, stderr=log_file)
    try:
        wait_until(lambda: fetch_text("/readyz"))
        with leave_transaction_open(broker, topic):
            wait_until(lambda: f"{topic}/0 is stalled" in fetch_text("/readyz", 503))
            assert "busyhour_stalled_partitions 1.0" in fetch_text("/metrics")
            assert log_path.read_text().count(f"{topic}/0 is stalled") == 1
        wait_until(lambda: fetch_text("/readyz"))
    finally:
        viewer.kill()
        viewer.wait()
