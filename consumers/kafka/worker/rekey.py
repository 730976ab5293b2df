"""Copies an input topic to an internal topic, in which each cell stays in one partition.

A record goes to its cell's route if it has one. Otherwise it keeps its partition number or, with
`rekey`, goes by the hash of its id.

One worker copies all partitions of a source, merged by send time. If the partitions of a backlog
were read independently, each series' records would arrive out of order.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from busyhour.consumers.kafka.clients.interface import (
    Batch,
    Client,
    Commit,
    Headers,
    Member,
    Partition,
    Reader,
)
from busyhour.consumers.kafka.clients.partitioners import Murmur2Cache
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.input.dead_letters import DeadLetter, OriginalMessages
from busyhour.consumers.kafka.messages import KeyedMessages
from busyhour.consumers.kafka.state.gaps import resolve_start_offset
from busyhour.consumers.kafka.state.routes import RouteTable
from busyhour.consumers.kafka.topics import Feed
from busyhour.consumers.kafka.worker.job import Job
from busyhour.stream.errors import Setting

_READ_AHEAD_MESSAGES = 200_000  # in total, over all partitions of the source
_MAX_COPY_BYTES = 512 * 1024
_TOO_LARGE_DETAIL = (
    t"with {Setting('rekey')}, or {Setting('changes')} on several partitions, a record must not "
    t"exceed {_MAX_COPY_BYTES:,} bytes"
)
# Stored in a header, because retention in the internal topic must use the copy's own timestamp.
_SEND_TIME_HEADER = "sent"


@dataclass(frozen=True)
class RekeyedBatch:
    """The copies, new routes, dead letters and source offsets to commit in one transaction."""

    feed: Feed
    keys: list[bytes]
    values: list[bytes]
    headers: list[Headers]
    partitions: list[int]
    new_routes: KeyedMessages
    dead_letters: list[DeadLetter]
    offsets: dict[Partition, Commit]


class _Message(NamedTuple):
    send_time: int
    event_time: int
    partition: Partition
    offset: int
    copies: list[tuple[str, int, bytes]]
    """The cell id, the time and the packed value of each accepted entry."""
    dead_letters: list[DeadLetter]


def restore_send_times(batch: Batch) -> Batch:
    """Return `batch`, read from the internal topic, with its source messages' timestamps."""
    timestamps = [
        int(dict(batch.headers(index) or ()).get(_SEND_TIME_HEADER, copy_time))
        for index, copy_time in enumerate(batch.timestamps)
    ]
    return replace(batch, timestamps=timestamps)


class Rekeyer:
    """Reads a source topic from its committed offsets. After a fault, create a new instance.

    Args:
        job: The settings and the decoder.
        feed: The source topic and its copy.
        routes: The feed's routes, with the claims of all its shards.
        clients: The connections to read with.
    """

    def __init__(
        self, job: Job, feed: Feed, routes: RouteTable, clients: tuple[Client, Member, Reader]
    ) -> None:
        self._settings, self._feed, self._routes = job.kafka, feed, routes
        self._client, self._member, self._reader = clients
        self._decoder, self._hashes = job.build_decoder(), Murmur2Cache()
        self._converts_to_json = job.encoding.kind != "json"
        self._positions: dict[Partition, int] = {}
        self._end_offsets: dict[Partition, int] = {}
        self._merged: Iterator[_Message] = iter(())

    @property
    def lag(self) -> dict[Partition, int]:
        """Return the unread offset count of each source partition, as of the last refresh."""
        return {
            partition: max(0, end - self._positions[partition])
            for partition, end in self._end_offsets.items()
        }

    def read_batch(self, limit: int) -> RekeyedBatch | None:
        """Return the next batch of about `limit` entries, or None if no position has advanced."""
        previous_positions = dict(self._positions)
        messages, remaining = [], limit
        while remaining > 0 and (message := next(self._merged, None)):
            messages.append(message)
            remaining -= max(1, len(message.copies) + len(message.dead_letters))
        self._positions |= {message.partition: message.offset + 1 for message in messages}
        if remaining > 0:  # only transaction markers are left
            self._positions |= {
                partition: self._end_offsets[partition]
                for partition, lag in self.lag.items()
                if lag
            }
        commits = {
            partition: Commit(offset, "")
            for partition, offset in self._positions.items()
            if offset != previous_positions[partition]
        }
        if not commits:
            return None
        keys, values, headers, partitions = [], [], [], []
        for message in messages:
            number = message.partition.number
            for cell, time, packed in message.copies:
                keys.append(key := cell.encode())
                values.append(packed)
                headers.append([(_SEND_TIME_HEADER, b"%d" % message.send_time)])
                if self._settings.rekey:
                    number = self._hashes[key] % self._feed.partition_count
                partitions.append(self._routes.route_record(cell, time, number))
        dead_letters = [dead_letter for message in messages for dead_letter in message.dead_letters]
        new_routes = self._routes.pop_new_routes()
        return RekeyedBatch(
            self._feed, keys, values, headers, partitions, new_routes, dead_letters, commits
        )

    def refresh_offsets(self) -> None:
        """Fetch new end offsets and restart the merge, if the previous range is fully read."""
        if any(self.lag.values()):
            return
        source = self._feed.source
        partition_count = self._client.fetch_partition_counts([source]).get(source, 0)
        partitions = [Partition(source, number) for number in range(partition_count)]
        new_partitions = [partition for partition in partitions if partition not in self._positions]
        if new_partitions:
            earliest_offsets = self._client.fetch_offsets(new_partitions, "earliest")
            for partition, earliest in earliest_offsets.items():
                commit = self._member.fetch_commit(partition)
                required_offset = commit.offset if commit else earliest
                self._positions[partition] = resolve_start_offset(
                    partition, required_offset, earliest, self._settings.accept_gap
                )
        self._end_offsets = self._client.fetch_offsets(partitions, "stable") if partitions else {}
        iterators = [
            self._iter_messages(partition, self._positions[partition], end)
            for partition, end in self._end_offsets.items()
        ]
        self._merged = heapq.merge(*iterators)

    def _iter_messages(self, partition: Partition, start: int, end: int) -> Iterator[_Message]:
        step = max(100, _READ_AHEAD_MESSAGES // len(self._end_offsets))
        for first in range(start, end, step):
            # The partitions share one reader, so each range is read completely before yielding.
            stop = min(first + step, end)
            for batch in list(scan_partition(self._reader, partition, first, stop)):
                yield from self._decode_messages(partition, batch)

    def _decode_messages(self, partition: Partition, batch: Batch) -> Iterator[_Message]:
        keys = None if self._settings.rekey or self._settings.trust_keys else batch.keys
        decoded = self._decoder.decode(batch.values, keys, partition.topic, batch.headers)
        originals = OriginalMessages(partition.number, batch, decoded.entries)
        times = [0] * len(batch)
        accepted = dict(zip(decoded.entry_indices, decoded.records.time.tolist(), strict=True))
        copies: list[list[tuple[str, int, bytes]]] = [[] for _ in times]
        dead_letters: list[list[DeadLetter]] = [[] for _ in times]
        for entry, time in accepted.items():
            index = decoded.entries.message_indices[entry]
            times[index] = time
            packed = originals.pack_entry(index, entry, self._converts_to_json)
            if len(packed) <= _MAX_COPY_BYTES:
                copies[index].append((decoded.entry_ids[entry], time, packed))
            else:
                dead_letters[index].append(
                    DeadLetter(partition.topic, packed, "too_large", _TOO_LARGE_DETAIL)
                )
        for index, entry_index, reason, detail in decoded.rejections:
            # A partly valid entry is copied, and its invalid measure is rejected from the copy.
            if entry_index not in accepted:
                packed = originals.pack_entry(index, entry_index)
                dead_letters[index].append(DeadLetter(partition.topic, packed, reason, detail))
        rows = zip(batch.timestamps, times, batch.offsets, copies, dead_letters, strict=True)
        for send_time, event_time, offset, message_copies, message_dead_letters in rows:
            yield _Message(
                send_time, event_time, partition, offset, message_copies, message_dead_letters
            )
