"""Limits transaction size so that commits meet their timeout, even under a producer quota."""

import logging
import math
from typing import Literal, NamedTuple

from busyhour.consumers.kafka.worker.throttle import Throttle

log = logging.getLogger(__name__)

PayloadKind = Literal["records", "copies", "pieces"]

_SMALL_BYTES = 64 * 1024  # below this size, latency is not attributed to the payload
# Fractions of the transaction timeout.
_FAST_RATIO, _TARGET_RATIO, _SLOW_RATIO = 1 / 8, 1 / 4, 1 / 2
_FAILURE_FACTOR = 1 / 8  # a failed transaction's full duration is unknown
_GROWTH_FACTOR = 1.25


class TransactionSize(NamedTuple):
    """A transaction's payload: `item_count` items of `kind`, totalling `byte_count` bytes."""

    kind: PayloadKind
    item_count: int
    byte_count: int


class TransactionSizer:
    """A byte budget that adapts to transaction durations, relative to `timeout_seconds`."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds
        self._byte_budget = math.inf
        self._bytes_per_item: dict[PayloadKind, float] = {
            "records": 1e3,
            "copies": 1e3,
            "pieces": 1e6,
        }
        self._warning_throttle = Throttle()

    def get_item_limit(self, kind: PayloadKind, max_items: int) -> int:
        """Return how many items of `kind` fit the budget, between 1 and `max_items`."""
        return max(1, int(min(max_items, self._byte_budget / self._bytes_per_item[kind])))

    def is_oversized(self, byte_count: int) -> bool:
        """Return whether a transaction of `byte_count` bytes exceeds twice the budget."""
        return byte_count > max(2 * self._byte_budget, _SMALL_BYTES)

    def record_transaction(
        self, transaction_size: TransactionSize, seconds: float, committed: bool
    ) -> None:
        """Adjust the budget after a transaction.

        Args:
            transaction_size: Its payload.
            seconds: Its duration.
            committed: Whether it succeeded.
        """
        kind, item_count, byte_count = transaction_size
        if item_count and byte_count > _SMALL_BYTES:
            self._bytes_per_item[kind] = byte_count / item_count
        is_fast = seconds < _FAST_RATIO * self._timeout
        if seconds > _SLOW_RATIO * self._timeout and byte_count > _SMALL_BYTES:
            factor = _TARGET_RATIO * self._timeout / seconds if committed else _FAILURE_FACTOR
            self._byte_budget = min(self._byte_budget, byte_count * factor)
            self._warn_slow_writes(byte_count, seconds)
        elif committed and is_fast and byte_count > self._byte_budget / 2:
            self._byte_budget *= _GROWTH_FACTOR

    def _warn_slow_writes(self, byte_count: int, seconds: float) -> None:
        if self._warning_throttle.try_acquire():
            log.warning(
                "Kafka writes are slow, as under a producer quota or in an outage: "
                "reducing the transaction size",
                extra={
                    "bytes": byte_count,
                    "seconds": round(seconds, 1),
                    "limit": int(self._byte_budget),
                },
            )
