"""Producer partitioners: a hash of the key, modulo the partition count."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence

from busyhour.stream.sharding.partitioner import compute_java_hash

_MAX_CACHED_KEYS = 500_000
_MAX_KEY_BYTES = 1024
EVIDENCE_BITS = 20  # a wrong hash function matches the sample with probability 2**-20


HASH_FUNCTIONS: dict[str, Callable[[bytes], int]] = {
    "murmur2": compute_java_hash,
    "crc32": zlib.crc32,
}
"""The default hash functions of the Java producer and of librdkafka."""


class Murmur2Cache(dict[bytes, int]):
    """Memoises murmur2, which takes microseconds in Python, for keys that recur every hour."""

    def __missing__(self, key: bytes) -> int:
        key_hash = compute_java_hash(key)
        if len(self) < _MAX_CACHED_KEYS:
            self[key] = key_hash
        return key_hash


class PartitionerValidator:
    """Detects a second producer with another partitioner, which would split series across shards.

    The first keys of a partition identify its hash function. If none matches them all, validation
    is disabled.

    Args:
        partition: The partition number.
        partition_count: The topic's partition count, at least 2.
        sample: The `sample` attribute of an earlier validator, to restore its state.
    """

    def __init__(self, partition: int, partition_count: int, sample: Iterable[str] = ()) -> None:
        self._partition, self._partition_count = partition, partition_count
        self._sample_size = math.ceil(EVIDENCE_BITS / math.log2(partition_count))
        self._valid_keys: set[bytes | None] = {None}
        self._matching_hashes = list(HASH_FUNCTIONS.values())
        self.sample: list[str] = []
        """The first distinct keys, in hexadecimal. This is the only persistent state."""
        self.find_misplaced_keys(list(map(bytes.fromhex, sample)))

    def find_misplaced_keys(self, keys: Sequence[bytes | None]) -> list[int]:
        """Return the indices of the `keys` that do not hash to this partition."""
        if self._valid_keys.issuperset(keys):
            return []
        return [
            index
            for index, key in enumerate(keys)
            if key is not None and not self._validate_key(key)
        ]

    def _validate_key(self, key: bytes) -> bool:
        if key in self._valid_keys or not self._matching_hashes or len(key) > _MAX_KEY_BYTES:
            return True
        matching_hashes = [
            hash_function
            for hash_function in self._matching_hashes
            if self._maps_to_partition(key, hash_function)
        ]
        if len(self.sample) < self._sample_size:
            self.sample.append(key.hex())
            self._matching_hashes = matching_hashes
        elif not matching_hashes:
            return False
        if len(self._valid_keys) < _MAX_CACHED_KEYS:
            self._valid_keys.add(key)
        return True

    def _maps_to_partition(self, key: bytes, hash_function: Callable[[bytes], int]) -> bool:
        return hash_function(key) % self._partition_count == self._partition
