"""Warm-starts each new shard from files, with the series that hash to its partition."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import product, repeat
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from busyhour.consumers.kafka.clients.interface import Client, Partition, Reader
from busyhour.consumers.kafka.clients.partitioners import HASH_FUNCTIONS
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.input.changes import select_changes
from busyhour.consumers.kafka.topics import Feed
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.sources.changes import apply_changes
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import split_id
from busyhour.stream.records import Records

if TYPE_CHECKING:
    from busyhour.consumers.sources.traffic import Traffic

_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class _KeyScheme:
    """How a producer derives a message key from a series id, and a partition from the key."""

    hash: str
    field_index: int | None
    """The index of the id field that is the key; None if the key is the full id."""
    quoted: bool
    escaped: bool = True
    """Whether a full id keeps the percent-encoding of slashes within its fields."""

    def build_key(self, series_id: str) -> bytes:
        parts = series_id.split("/")
        key = series_id if self.field_index is None else parts[self.field_index % len(parts)]
        key = key if self.field_index is None and self.escaped else unquote(key)
        return (f'"{key}"' if self.quoted else key).encode()


@dataclass(frozen=True)
class PartitionHistory:
    """The message key of each series of one partition, and batches of their records."""

    keys: list[bytes]
    batches: Iterator[Records]


class History:
    """The historical traffic of `job`, loaded with `read` when a new shard first needs it."""

    def __init__(self, job: Job, read: Callable[[], Traffic]) -> None:
        self._job, self._read = job, read
        self._key_schemes: dict[str, _KeyScheme] = {}

    @cached_property
    def _traffic(self) -> Traffic:
        return self._read()

    def release_traffic(self) -> None:
        """Free the loaded traffic. It is read again if another shard needs it."""
        vars(self).pop("_traffic", None)

    def select_partition(
        self,
        feed: Feed,
        partition_number: int,
        feeds: Sequence[Feed],
        client: Client,
        reader: Reader,
    ) -> PartitionHistory:
        """Return the history of the series that belong to one partition.

        Args:
            feed: The partition's input topic.
            partition_number: The partition's number.
            feeds: All input topics, whose prefixes assign each series to one of them.
            client: Fetches offsets to detect the key scheme.
            reader: Samples messages to detect the key scheme.
        """
        if feed.topic not in self._key_schemes:
            self._key_schemes[feed.topic] = self._detect_key_scheme(feed, client, reader)
        key_scheme = self._key_schemes[feed.topic]
        fields = self._job.kafka.fields.value
        lineage = get_lineage(self._job.build_model_settings(feed))
        changes = select_changes(self._job.model.changes, feed.prefix, keep_prefix=True)
        model = self._traffic.model.model_copy(
            update={"changes": changes, "renames_until": date.max}
        )
        traffic = apply_changes(replace(self._traffic, model=model))
        local_indices = np.full(len(traffic.names), -1, np.int32)
        names: list[str] = []
        keys: list[bytes] = []
        for series, full_name in enumerate(traffic.names):
            if len(feeds) == 1 or _find_feed(full_name, feeds) is feed:
                name = full_name.removeprefix(feed.prefix)
                cell = split_id(name, fields)[0] if len(fields) > 1 else name
                key = key_scheme.build_key(lineage.get_root_id(cell))
                hash_key, partition_count = HASH_FUNCTIONS[key_scheme.hash], feed.partition_count
                if partition_count == 1 or hash_key(key) % partition_count == partition_number:
                    local_indices[series] = len(names)
                    names.append(name)
                    keys.append(key)

        def iter_batches() -> Iterator[Records]:
            for batch in traffic.iter_batches():
                series = local_indices[batch.series]
                mask = series >= 0
                columns = series[mask], batch.time[mask], batch.value[mask]
                yield Records(names, *columns, hourly=batch.hourly)

        return PartitionHistory(keys, iter_batches())

    def _detect_key_scheme(self, feed: Feed, client: Client, reader: Reader) -> _KeyScheme:
        """Infer the key scheme from recent messages. An empty topic gives full ids and murmur2."""
        if self._job.kafka.rekey or feed.partition_count == 1:
            return _KeyScheme("murmur2", None, False)
        settings = self._job.kafka
        decoder = self._job.build_decoder()
        partitions = [Partition(feed.source, number) for number in range(feed.partition_count)]
        earliest = client.fetch_offsets(partitions, "earliest")
        ends = client.fetch_offsets(partitions, "stable")
        seen: set[tuple[str, bytes, int]] = set()
        for partition in partitions:
            if len(seen) >= _SAMPLE_SIZE:
                break
            start = max(earliest[partition], ends[partition] - _SAMPLE_SIZE)
            for batch in scan_partition(reader, partition, start, ends[partition]):
                checked_keys = None if settings.trust_keys else batch.keys
                decoded = decoder.decode(batch.values, checked_keys, feed.source, batch.headers)
                keys = (batch.keys[message] or b"" for message in decoded.message_indices)
                seen.update(zip(decoded.ids, keys, repeat(partition.number)))
        field_count = len(settings.fields.series_id)
        partitioner = settings.history_partitioner
        for hash_name in [partitioner] if partitioner else HASH_FUNCTIONS:
            for field_index in (None, *(range(field_count) if field_count > 1 else ())):
                for quoted, escaped in product((False, True), (True, False)):
                    key_scheme = _KeyScheme(hash_name, field_index, quoted, escaped)
                    if all(
                        key_scheme.build_key(series_id) == key
                        and HASH_FUNCTIONS[hash_name](key) % feed.partition_count == partition
                        for series_id, key, partition in seen
                    ):
                        return key_scheme
        raise InputError(
            t"{Setting('history')} cannot determine which partition of {feed.source} a series "
            t"belongs to, because the topic's keys are not series ids partitioned by murmur2 or "
            t"CRC-32: run with {Setting('rekey')}"
        )


def _find_feed(name: str, feeds: Sequence[Feed]) -> Feed:
    matches = [feed for feed in feeds if name.startswith(feed.prefix)]
    if not matches:
        prefixes = " or ".join(feed.prefix for feed in feeds)
        raise InputError(
            t"{Setting('history')}: with several topics, start each id with {prefixes}: {name!r}"
        )
    return max(matches, key=lambda feed: len(feed.prefix))
