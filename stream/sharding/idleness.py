"""Finds the shards that lag behind their set. Times are in seconds since 1970."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from busyhour.stream.ingest.stage import STALE_AFTER_HOURS
from busyhour.stream.shard import Shard
from busyhour.stream.sharding.router import ShardKey
from busyhour.stream.time.hours import SECONDS_PER_HOUR

type BackfillTimes = dict[ShardKey, int]
"""For each shard whose last record was days old on arrival: the median watermark at that time."""


def compute_median_watermark(shards: Iterable[Shard]) -> int:
    """Return the watermark of the median series in `shards`, or 0 if there is none."""
    sizes = sorted((time, len(shard)) for shard in shards if (time := shard.watermark))
    half = sum(size for _, size in sizes) // 2
    totals = accumulate(size for _, size in sizes)
    return next((time for (time, _), total in zip(sizes, totals, strict=True) if total > half), 0)


def update_backfill_times(
    backfill_times: BackfillTimes,
    shards: Mapping[ShardKey, Shard],
    input_times: Mapping[ShardKey, int],
) -> None:
    """Update `backfill_times` in place, after `shards` have processed a batch.

    `input_times` has the time that the input had reached at each shard's last record in the batch.
    """
    median = compute_median_watermark(shards.values())
    for key, input_time in input_times.items():
        time = min(input_time, median)  # a record may have an invalid time
        if time - (shards[key].watermark or time) > STALE_AFTER_HOURS * SECONDS_PER_HOUR:
            backfill_times[key] = time
        else:
            backfill_times.pop(key, None)


def find_stopped_shards(
    shards: Mapping[ShardKey, Shard], hour_count: int, backfill_times: BackfillTimes
) -> list[Shard]:
    """Return the `shards` that are over `hour_count` hours behind the median watermark.

    A shard in `backfill_times` is measured from that time instead of its own watermark.
    """
    cutoff = compute_median_watermark(shards.values()) - hour_count * SECONDS_PER_HOUR
    return [
        shard
        for key, shard in shards.items()
        if len(shard) and shard.watermark and backfill_times.get(key, shard.watermark) < cutoff
    ]
