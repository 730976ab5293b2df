"""The evidence of shards that are ahead of the others. Kafka stores it, so memory is bounded."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_MAX_CACHE_BYTES = 32 * 1024 * 1024
_READ_AHEAD_BYTES = 2 * 1024 * 1024  # for each shard, in addition

MessageFetcher = Callable[[Sequence[int]], Mapping[int, bytes]]
"""Reads the messages at some ascending offsets again, and omits those that have been deleted."""


class Location(NamedTuple):
    """Where a message is in the evidence topic."""

    offset: int
    byte_count: int


class Backlog:
    """A queue of messages for each shard. Only their locations are state; values are cached.

    Args:
        queues: The locations by shard, from `export_queues`.
        fetch_messages: Is called on a cache miss.
    """

    def __init__(self, queues: dict[str, list[Location]], fetch_messages: MessageFetcher) -> None:
        self._queues = {shard: deque(queue) for shard, queue in queues.items()}
        self._fetch_messages = fetch_messages
        self._cache: dict[int, bytes] = {}
        self._cached_bytes = 0

    def get_shards(self) -> list[str]:
        """Return the shards that have a queued message."""
        return list(self._queues)

    def append_message(self, shard: str, offset: int, value: bytes) -> None:
        """Queue the message `value` of `shard`, which is at `offset`."""
        queue = self._queues.setdefault(shard, deque())
        if not queue or self._cached_bytes + len(value) <= _MAX_CACHE_BYTES:
            self._cache_messages({offset: value})
        queue.append(Location(offset, len(value)))

    def pop_message(self, shard: str) -> bytes | None:
        """Remove and return the oldest message of `shard`; None if retention has deleted it."""
        queue = self._queues[shard]
        if queue[0].offset not in self._cache:
            offsets, byte_count = [], 0
            for location in queue:
                if byte_count >= _READ_AHEAD_BYTES or location.offset in self._cache:
                    break
                offsets.append(location.offset)
                byte_count += location.byte_count
            self._cache_messages(self._fetch_messages(offsets))
        value = self._cache.pop(queue.popleft().offset, None)
        self._cached_bytes -= len(value or b"")
        if not queue:
            del self._queues[shard]
        return value

    def export_queues(self) -> dict[str, list[Location]]:
        """Return the state, for the constructor."""
        return {shard: list(queue) for shard, queue in self._queues.items()}

    def _cache_messages(self, values: Mapping[int, bytes]) -> None:
        self._cache |= values
        self._cached_bytes += sum(map(len, values.values()))
