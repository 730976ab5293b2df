"""The worker on kafka-python, against a transactional loop that only copies records.

The loop has the worker's batching and fetch settings, and writes messages of the same mean size.
"""

import gc

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

from benchmarks.kafka_comparison import (
    RECORDS,
    Seconds,
    Stopwatch,
    compare_runners,
    create_backlog,
    time_worker,
)
from busyhour.consumers.kafka.clients.interface import FETCH_BYTES, PRODUCE_BATCH_BYTES
from busyhour.consumers.kafka.settings import KafkaSettings
from tests.support.kafka_harness import KafkaHarness


def copy_topic(address: str, source: str, target: str, value: bytes, batch_size: int) -> Seconds:
    """Write `value` to `target` for each record of `source`, and return the time taken.

    The broker is at `address`, and each transaction has at most `batch_size` records.
    """
    common = {"bootstrap_servers": address, "retry_backoff_ms": 10, "metrics_enabled": False}
    consumer = KafkaConsumer(
        source,
        group_id=target,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
        max_partition_fetch_bytes=FETCH_BYTES,
        **common,
    )
    producer = KafkaProducer(
        transactional_id=target, batch_size=PRODUCE_BATCH_BYTES, linger_ms=500, **common
    )
    producer.init_transactions()
    copied_count, stopwatch = 0, Stopwatch()
    while copied_count < RECORDS:
        for partition, records in consumer.poll(100, batch_size).items():
            if not copied_count:
                stopwatch.reset_timer()
            producer.begin_transaction()
            for record in records:
                producer.send(target, value, record.key, partition=0)
            producer.flush()
            offsets = {partition: OffsetAndMetadata(records[-1].offset + 1, "")}
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()
            copied_count += len(records)
    producer.close()
    consumer.close()
    return stopwatch.read_seconds()


def run_benchmark() -> dict[str, float]:
    """Return the worker's throughput relative to the copy loop's."""
    with create_backlog() as (broker, topic):
        size, batch_size = 0, KafkaSettings().batch_records

        def run_worker(target: str) -> Seconds:
            nonlocal size
            harness = KafkaHarness(broker, "kafka-python", topic=topic, output_topic=target)
            seconds = time_worker(harness)
            if not size:
                messages = broker.iter_committed_messages(target)
                size = sum(len(message.value()) for message in messages) // RECORDS
            return seconds

        def run_copy_loop(target: str) -> Seconds:
            gc.freeze()  # otherwise each collection would traverse the worker's modules
            return copy_topic(broker.address, topic, target, b"x" * size, batch_size)

        runners = {"busyhour": run_worker, "copy loop": run_copy_loop}
        results = compare_runners(broker, "kafka_vs_copy", runners)
    print(f"messages of {size} bytes")
    return results


if __name__ == "__main__":
    print(run_benchmark())
