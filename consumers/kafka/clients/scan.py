"""Reads a bounded offset range of one partition."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from busyhour.consumers.kafka.clients.interface import Batch, Client, KafkaFault, Partition, Reader

_STALL_TIMEOUT_SECONDS = 60.0


def scan_partition(
    reader: Reader,
    partition: Partition,
    start: int,
    end: int,
    on_progress: Callable[[], None] = lambda: None,
    limit: int = 20_000,
) -> Iterator[Batch]:
    """Yield batches of the messages with `start <= offset < end`.

    Offsets have gaps, so the scan ends by reader position, not by the last message's offset.

    Args:
        reader: The reader to use. Its assignment is replaced.
        partition: The partition to read.
        start: The first offset.
        end: The exclusive end offset.
        on_progress: Called before each poll.
        limit: The maximum message count of a batch.
    """
    if start < end:
        reader.assign_partitions({partition: start})
    last_progress_at = time.monotonic()
    while start < end:
        on_progress()
        if (batch := reader.poll(0.05, min(limit, end - start)).get(partition)) is not None:
            start = batch.position
            yield batch.truncate_before(end)
            last_progress_at = time.monotonic()
        elif time.monotonic() - last_progress_at > _STALL_TIMEOUT_SECONDS:
            raise KafkaFault(
                f"reading {partition} timed out at offset {start}: "
                "its broker is unavailable, or a transaction is still open"
            )


def read_full_log(client: Client, partition: Partition) -> list[tuple[bytes | None, bytes]]:
    """Return every key and value in a small `partition`, using a new reader of `client`."""
    start = client.fetch_offsets([partition], "earliest")[partition]
    end = client.fetch_offsets([partition], "latest")[partition]
    if start == end:
        return []
    with closing(client.open_reader()) as reader:
        return [
            (key, value or b"")
            for batch in scan_partition(reader, partition, start, end)
            for key, value in zip(batch.keys, batch.values, strict=True)
        ]
