"""Kafka's default partitioner, and the partition count of a file."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.settings import MAX_PARTITIONS, ModelSettings

SERIES_PER_PARTITION = 8192  # at most; a smaller shard would spend more of its time on training


def compute_java_hash(key: bytes) -> int:
    """Return the non-negative murmur2 hash of `key`, as the Java producer computes it."""
    from kafka.partitioner import murmur2  # slow to import, and one partition needs no hash

    return int(murmur2(key)) & 0x7FFFFFFF


def compute_partition_count(series_count: int) -> int:
    """Return the number of partitions for `series_count` series of one measure: a power of two.

    >>> [compute_partition_count(count) for count in (0, 8192, 8193, 100_000, 10**7)]
    [1, 1, 2, 16, 64]
    """
    min_count = max(-(-series_count // SERIES_PER_PARTITION), 1)
    return min(1 << (min_count - 1).bit_length(), MAX_PARTITIONS)


def choose_partition_counts(
    settings: ModelSettings,
    stored_counts: dict[str, int],
    names: Sequence[str],
    series: NDArray[np.int32],
) -> dict[str, int]:
    """Return the partition count of each measure. One that is not listed has a single partition.

    Each measure is counted alone, so that adding one changes no other's results.

    Args:
        settings: Its `partitions`, if set, is the count of every measure.
        stored_counts: Otherwise these counts are retained.
        names: The ids in the records.
        series: Each record's index in `names`.
    """
    if settings.partitions:
        return dict.fromkeys((UNNAMED_MEASURE, *settings.measures), settings.partitions)
    new_measures = set(settings.measures or [UNNAMED_MEASURE]) - stored_counts.keys()
    if len(names) <= SERIES_PER_PARTITION or not new_measures:
        return stored_counts
    # Ids that occur once are not counted: each shard would allocate memory for thousands of them.
    record_counts = np.zeros(len(names), np.int64)
    np.add.at(record_counts, series, 1)
    repeated_names = (names[code] for code in np.flatnonzero(record_counts > 1).tolist())
    series_counts = Counter(settings.split_id(name)[1] for name in repeated_names)
    return {name: compute_partition_count(n) for name, n in series_counts.items()} | stored_counts
