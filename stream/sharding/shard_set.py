"""The shards of one file or Kafka partition, which share no state.

A measure's results are therefore those of that measure alone, and a file's are those of a topic
with as many partitions.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.stream.ingest.closed_hours import BATCH_HOURS
from busyhour.stream.ingest.stage import STALE_AFTER_HOURS
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.records import (
    NEVER,
    Alarm,
    Evidence,
    Forecasts,
    ProcessResult,
    Records,
    concat_forecasts,
)
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import EmitSince, Shard, build_weekly_loads
from busyhour.stream.sharding import idleness
from busyhour.stream.sharding.merging import (
    merge_forecasts,
    merge_regime_summaries,
    merge_summaries,
)
from busyhour.stream.sharding.partitioner import choose_partition_counts
from busyhour.stream.sharding.router import Router, ShardKey
from busyhour.stream.sharding.transfer import redistribute_series
from busyhour.stream.summary import RegimeSummary, ShardSummary
from busyhour.stream.time.hours import HOURS_PER_DAY

DEFAULT_KEY = ShardKey(UNNAMED_MEASURE, 0)

_get_thread_pool = cache(ThreadPoolExecutor)  # long-lived, since each thread has its own buffers
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


class ShardSet:
    """A `Shard` for each measure and partition. Methods are as in `Shard`, over all of them.

    Args:
        settings: The model's settings.
        retire: Whether to remove series that have been idle for `retire_after_days`.
        shards: Restored shards, in order of creation. Call `migrate_changes` next.
        partition_counts: Their partition counts, by measure.

    Attributes:
        shards: The shards, in order of creation. There is at least one.
        backfill_times: See `idleness.BackfillTimes`. They are part of the stored state.
        thread_count: How many shards may run at once. It does not affect any result.
    """

    def __init__(
        self,
        settings: ModelSettings,
        retire: bool = True,
        shards: Mapping[ShardKey, Shard] | None = None,
        partition_counts: Mapping[str, int] | None = None,
    ) -> None:
        self.settings, self._retire, self.thread_count = settings, retire, 1
        self.shards = dict(shards or {DEFAULT_KEY: Shard(settings, retire)})
        self._router = Router(settings, partition_counts or {})
        self._band_levels: Sequence[float] = ()
        self.backfill_times: idleness.BackfillTimes = {}

    @property
    def partition_counts(self) -> dict[str, int]:
        """The partition count of each measure. One that is not listed has a single partition."""
        return self._router.partition_counts

    def set_partition_counts(self, names: Sequence[str], series: NDArray[np.int32]) -> None:
        """Choose the partition count of each new measure, before its records are processed.

        The setting `partitions` overrides it, and also redistributes the stored series.

        Args:
            names: The ids in the records.
            series: Each record's index in `names`.
        """
        counts = {key.measure: 1 for key, shard in self.shards.items() if len(shard)}
        counts = choose_partition_counts(
            self.settings, counts | self.partition_counts, names, series
        )
        if any(count != self.partition_counts.get(name, 1) for name, count in counts.items()):
            self._router = Router(self.settings, counts)
            self._redistribute_series({})

    def get_partitions(self, names: Sequence[str]) -> Int64Array:
        """Return the partition of each of the series `names`."""
        return np.array([self._router.get_key(name).partition for name in names], np.int64)

    def process_records(self, records: Records, emit_since: EmitSince = None) -> ProcessResult:
        """Route `records` to their shards, and return the forecasts from `emit_since` on."""
        keys = (
            [DEFAULT_KEY] if self._router.is_trivial else self._router.get_route(records.names).keys
        )
        if len(self.shards) == 1 and keys == list(self.shards):
            return self.shards[keys[0]].process_records(records, emit_since)
        route = self._router.get_route(records.names)
        groups = route.group_records(records)
        listings = self._create_shards([route.keys[code] for code in groups])
        jobs = {route.keys[code]: (code, indices) for code, indices in groups.items()}
        last_record_time = int(records.time[-1]) if len(records) else -NEVER

        def process_shard(key: ShardKey, shard: Shard) -> ProcessResult:
            code, indices = jobs[key]
            selected = route.select_records(records, code, indices)
            result = shard.process_records(selected, emit_since)
            if (forecasts := result.forecasts).names is not selected.names:
                return result
            series = route.codes[code].take(forecasts.series)
            return replace(result, forecasts=replace(forecasts, names=route.names, series=series))

        median = idleness.compute_median_watermark(self.shards.values())
        results = self._map_shards(process_shard, jobs, len(records))
        newest_times = np.maximum.accumulate(records.time)
        input_times = {key: max(median, int(newest_times[i[-1]])) for key, (_, i) in jobs.items()}
        idleness.update_backfill_times(self.backfill_times, self.shards, input_times)
        if self._retire:
            self._retire_stopped_shards()
        return self._merge_results(results, records.names, listings, last_record_time)

    def finish_input(self, emit_since: EmitSince = None) -> ProcessResult:
        """End a file in every shard. Hours before `emit_since` give no forecast."""
        results = self._map_shards(lambda _, shard: shard.finish_input(emit_since), self.shards)
        return self._merge_results(results, next(iter(results.values())).forecasts.names)

    def _create_shards(self, keys: Sequence[ShardKey]) -> list[Evidence]:
        """Create the missing shards of `keys`. Return evidence that has a monitor await them."""
        if keys and len(self.shards) == 1 and not (len(self) or self.watermark):  # it is unused
            self.shards = dict(zip(keys, self.shards.values(), strict=False))
        listings = []
        for key in keys:
            if key not in self.shards:
                self.shards[key] = shard = Shard(self.settings, self._retire)
                shard.add_bands(self._band_levels)
                listings += _label_evidence([shard.list_open_alarms()], len(self.shards) - 1)
        return listings

    def _map_shards[Result](
        self,
        function: Callable[[ShardKey, Shard], Result],
        keys: Iterable[ShardKey],
        row_count: int | None = None,
    ) -> dict[ShardKey, Result]:
        """Call `function` on the shards of `keys`, in threads if `row_count` is worth it."""
        keys = list(keys)
        row_count = len(self) if row_count is None else row_count
        is_parallel = min(self.thread_count, len(keys)) > 1 and row_count > 2 * BATCH_HOURS
        run_all = _get_thread_pool(self.thread_count).map if is_parallel else map
        return dict(zip(keys, run_all(function, keys, [self.shards[k] for k in keys]), strict=True))

    def _merge_results(
        self,
        results: Mapping[ShardKey, ProcessResult],
        names: Sequence[str],
        listings: Sequence[Evidence] = (),
        last_record_time: int = -NEVER,
    ) -> ProcessResult:
        evidence = list(listings)
        for index, (key, shard) in enumerate(self.shards.items()):
            chunks = list(results[key].evidence) if key in results else []
            if not (chunks and len(shard)):  # it had no records, or may have just been retired
                chunks += shard.drain_evidence()
            # Early alarms wait for a later record of the whole input, not of each shard.
            chunks[-1] = replace(chunks[-1], last_record_time=last_record_time)
            evidence += _label_evidence(chunks, index)
        forecasts = [self._offset_regimes(key, result.forecasts) for key, result in results.items()]
        return ProcessResult(
            merge_forecasts(forecasts or [self.forecast_latest(())], names),
            [rejection for result in results.values() for rejection in result.rejections],
            [alarm for chunk in evidence for alarm in chunk.alarms],
            [hour for result in results.values() for hour in result.late_hours],
            evidence,
        )

    def _get_first_regime(self, key: ShardKey) -> int:
        """Return the first regime id of the shard `key`. Ids are unique within a partition."""
        measures = list(dict.fromkeys(other.measure for other in self.shards))
        return measures.index(key.measure) * self.settings.max_regimes

    def _offset_regimes(self, key: ShardKey, forecasts: Forecasts) -> Forecasts:
        if not len(forecasts) or not (offset := self._get_first_regime(key)):
            return forecasts
        regime = forecasts.regime
        return replace(forecasts, regime=np.where(regime < 0, regime, regime + offset))

    def forecast_latest(self, names: Sequence[str] | None = None) -> Forecasts:
        """Forecast from the newest closed hour of `names` (default: all), shard by shard."""
        return self._concat_forecasts(self._map_names(Shard.forecast_latest, names))

    def forecast_provisional(self, names: Sequence[str] | None = None) -> Forecasts:
        """Forecast from the open hours of `names` (default: all), without updating the state."""
        return self._concat_forecasts(self._map_names(Shard.forecast_provisional, names))

    def get_recent_history(
        self, names: Sequence[str], hour_count: int
    ) -> tuple[Forecasts, Float64Array]:
        """Return `forecast_latest(names)`, and each row's last `hour_count` hours of traffic."""
        results = self._map_names(lambda s, ids: s.get_recent_history(ids or (), hour_count), names)
        forecasts = self._concat_forecasts({key: result[0] for key, result in results.items()})
        return forecasts, np.concatenate([traffic for _, traffic in results.values()])

    def _map_names[Result](
        self,
        function: Callable[[Shard, Sequence[str] | None], Result],
        names: Sequence[str] | None,
    ) -> dict[ShardKey, Result]:
        """Call `function` on at least one shard, with each shard's part of `names`."""
        if names is None or len(self.shards) == 1:
            return self._map_shards(lambda _, shard: function(shard, names), self.shards)
        route = self._router.build_route(names)
        parts = dict(zip(route.keys, route.local_names, strict=True))
        keys = [key for key in self.shards if key in parts] or list(self.shards)[:1]
        return self._map_shards(lambda key, s: function(s, parts.get(key, ())), keys, len(names))

    def _concat_forecasts(self, results: Mapping[ShardKey, Forecasts]) -> Forecasts:
        chunks = [self._offset_regimes(key, forecasts) for key, forecasts in results.items()]
        return concat_forecasts(chunks, chunks[0].names)

    def add_bands(self, levels: Sequence[float]) -> None:
        """Add bands at `levels` (percent) to later forecasts. The state is unaffected."""
        self._band_levels = levels
        for shard in self.shards.values():
            shard.add_bands(levels)

    def retire_idle_series(self) -> None:
        """Remove the series that have sent no record for `retire_after_days`."""
        for shard in self.shards.values():
            shard.retire_idle_series()
        self._retire_stopped_shards()

    def _retire_stopped_shards(self) -> None:
        hour_count = self.settings.retire_after_days * HOURS_PER_DAY
        for shard in idleness.find_stopped_shards(self.shards, hour_count, self.backfill_times):
            shard.retire_all_series()

    def copy(self, settings: ModelSettings | None = None) -> Self:
        """Return a copy. If `settings` have other changes, call `migrate_changes` on it."""
        settings = settings or self.settings
        shards = {
            key: Shard.restore_state(settings, shard.export_state(), self._retire)
            for key, shard in self.shards.items()
        }
        result = type(self)(settings, self._retire, shards, self.partition_counts)
        result.thread_count, result.backfill_times = self.thread_count, dict(self.backfill_times)
        return result

    def migrate_changes(
        self, previous: ModelSettings, reopen_alarms: bool = False
    ) -> dict[str, str]:
        """Move each series to its shard, and then migrate as `Shard.migrate_changes` does.

        `previous` and `reopen_alarms` are passed to it. Return the renamed ids.
        """
        shards = self.shards.values()
        # With the same measures and changes, only a shard of an earlier release needs dividing.
        routing_fields = "measures", "changes", "renames_until"
        if len(shards) == 1 or any(
            getattr(previous, name) != getattr(self.settings, name) for name in routing_fields
        ):
            new_ids = (shard.find_renamed_ids(previous).items() for shard in shards)
            self._redistribute_series(dict(chain.from_iterable(new_ids)))
        renamed_ids: dict[str, str] = {}
        for shard in self.shards.values():
            renamed_ids |= shard.migrate_changes(previous, reopen_alarms)
        return renamed_ids

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Replace each series id with `map_name(id)`."""
        for shard in self.shards.values():
            shard.rename_series(map_name)
        self._redistribute_series({})

    def _redistribute_series(self, new_ids: Mapping[str, str]) -> None:
        """Move each series to the shard of its id, or of its entry in `new_ids`."""
        if not self._router.is_trivial or list(self.shards) != [DEFAULT_KEY]:
            self.shards = redistribute_series(
                list(self.shards.values()),
                list(self.shards),
                lambda name: self._router.get_key(new_ids.get(name, name)),
            )
            self.add_bands(self._band_levels)

    def drain_evidence(self) -> list[Evidence]:
        """Return and clear the alarm events that no record has caused."""
        return self._collect_evidence(Shard.drain_evidence)

    def list_open_alarms(self) -> list[Evidence]:
        """Return each shard's open alarms as evidence, for a monitor that has missed them."""
        return self._collect_evidence(lambda shard: [shard.list_open_alarms()])

    def _collect_evidence(self, get_chunks: Callable[[Shard], list[Evidence]]) -> list[Evidence]:
        shards = enumerate(self.shards.values())
        return [chunk for n, shard in shards for chunk in _label_evidence(get_chunks(shard), n)]

    def get_open_alarms(self) -> list[Alarm]:
        """Return the open alarms, with their traffic summed up to the last record."""
        return [alarm for shard in self.shards.values() for alarm in shard.get_open_alarms()]

    def schedule_alarm_resync(self, timestamp: int | None = None) -> None:
        """Mute alarm events until `timestamp` (default: the next hour), then emit all open ones."""
        for shard in self.shards.values():
            shard.schedule_alarm_resync(timestamp)

    @property
    def alarms_muted(self) -> bool:
        """Whether a resync from `schedule_alarm_resync` is still pending in every shard."""
        return all(shard.alarms_muted for shard in self.shards.values())

    def get_weekly_loads(self) -> WeeklyLoads:
        """Return the input of a capacity plan: up to two years of weekly loads."""
        return build_weekly_loads(self.shards.values())

    def get_traffic(self, times: Int64Array) -> Float32Array:
        """Return the hours that start at `times`, as (times, `names`), with NaN where unknown."""
        return np.hstack([shard.get_traffic(times) for shard in self.shards.values()])

    def __len__(self) -> int:
        return sum(map(len, self.shards.values()))

    @property
    def names(self) -> Sequence[str]:
        """The series ids, shard by shard."""
        lists = [shard.names for shard in self.shards.values()]
        return lists[0] if len(lists) == 1 else list(chain.from_iterable(lists))

    @property
    def watermark(self) -> int | None:
        """The latest of the shards' watermarks, in seconds since 1970."""
        return max(filter(None, (s.watermark for s in self.shards.values())), default=None)

    @property
    def quarantined_record_count(self) -> int:
        """The number of records that wait for their series to confirm a jump in time."""
        return sum(shard.quarantined_record_count for shard in self.shards.values())

    @property
    def nbytes(self) -> int:
        """The size of the exported state, in bytes."""
        return sum(shard.nbytes for shard in self.shards.values())

    def count_series_in_warmup(self) -> int:
        """Return the number of series with too little history to raise a drop or a rise."""
        return sum(shard.count_series_in_warmup() for shard in self.shards.values())

    def find_stale_series(self) -> set[str]:
        """Return the series that stopped days before their shard did, or before most series."""
        stale = {name for shard in self.shards.values() for name in shard.find_stale_series()}
        for shard in idleness.find_stopped_shards(self.shards, STALE_AFTER_HOURS, {}):
            stale |= set(shard.names) - shard.find_ended_series()
        return stale

    def find_ended_series(self) -> set[str]:
        """Return the series that the declared changes have retired, or replaced in a split."""
        return {name for shard in self.shards.values() for name in shard.find_ended_series()}

    def find_undeclared_counters(self) -> list[str]:
        """Return the series whose records are rejected as readings of an undeclared counter."""
        return [name for shard in self.shards.values() for name in shard.find_undeclared_counters()]

    def get_summary(self, partition: int | None = None) -> ShardSummary:
        """Return the counters and mean statistics of `partition` (default: all)."""
        shards = (s for key, s in self.shards.items() if partition in (None, key.partition))
        return merge_summaries([shard.get_summary() for shard in shards])

    def get_regime_summaries(self, partition: int = 0) -> list[RegimeSummary]:
        """Return a description of each regime in `partition`."""
        return merge_regime_summaries(
            [
                (key.measure, self._get_first_regime(key), shard)
                for key, shard in self.shards.items()
                if key.partition == partition and len(shard)
            ]
        )


def _label_evidence(chunks: list[Evidence], shard_index: int) -> list[Evidence]:
    """Name the shard in `chunks`. The first shard has the name of its set alone."""
    return [replace(chunk, shard=f"#{shard_index}") for chunk in chunks] if shard_index else chunks
