"""A shard: one measure's series in one partition, with a CF-tree, its regimes and their SVRs.

Its state and its output are a function of its sequence of records, however they are batched.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.stream import report
from busyhour.stream.alarms.planned_work import PlannedWork
from busyhour.stream.alarms.stage import AlarmStage
from busyhour.stream.alarms.tuning import MIN_AGE_HOURS
from busyhour.stream.forecast.stage import ForecastStage
from busyhour.stream.ingest.closed_hours import NO_HOURS, Change, ClosedHours
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.records import (
    NEVER,
    Alarm,
    Evidence,
    Forecasts,
    LateHour,
    ProcessResult,
    Records,
    concat_forecasts,
)
from busyhour.stream.regimes.stage import RegimeStage
from busyhour.stream.series.stage import SeriesStage
from busyhour.stream.series.state.history import get_history_traffic, get_recent_traffic
from busyhour.stream.settings import ModelSettings
from busyhour.stream.state.relearning import RELEARNABLE_PARTS, convert_history_to_records
from busyhour.stream.succession import ChangeScheduler, UnscoredHours
from busyhour.stream.summary import RegimeSummary, ShardSummary
from busyhour.stream.tables import Compaction, StoredState
from busyhour.stream.time.calendar import get_calendar
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

EmitSince = int | Callable[[ClosedHours], Int64Array] | None
"""The earliest origin to forecast from: one time, or a function that gives one for each hour."""


class Shard:
    """The model of a set of series: records in, forecasts and alarms out.

    Args:
        settings: The model's settings.
        retire: Whether to remove series that have been idle for `retire_after_days`.
        weekday_offset: For a restored shard, the offset under which its profiles were learned.
    """

    def __init__(
        self, settings: ModelSettings, retire: bool = True, weekday_offset: int | None = None
    ) -> None:
        self.settings, self.retires_series = settings, retire
        calendar = get_calendar(settings, weekday_offset)
        self._ingest = ingest = IngestStage(settings, calendar)
        self._series = SeriesStage(settings, calendar)
        self._regimes = RegimeStage(settings)
        self._forecast = ForecastStage(settings, calendar, self._regimes.clustering)
        self._planned_work = PlannedWork(settings)
        self._alarms = AlarmStage(
            settings,
            self._regimes.clustering,
            self._planned_work,
            lambda: ingest.series_index.names,
        )
        self._changes = ChangeScheduler(settings, calendar, ingest, self._series, self._alarms)
        self._refresh_seconds = 0.0

    def process_records(self, records: Records, emit_since: EmitSince = None) -> ProcessResult:
        """Learn from records, and forecast from each hour that they close.

        Args:
            records: The records, in order of arrival, with current ids (see lineage.py).
            emit_since: Hours before this time are learned, but give no forecast.
        """
        last_record_time = int(records.time[-1]) if len(records) else -NEVER
        batches = self._ingest.close_hours(self._changes.drop_ended_records(records))
        return self._process_batches(batches, emit_since, last_record_time)

    def finish_input(self, emit_since: EmitSince = None) -> ProcessResult:
        """End a file: resolve the quarantine, and close the open hours.

        Hours before `emit_since` are learned, but give no forecast.
        """
        return self._process_batches(self._ingest.finish_input(), emit_since)

    def add_bands(self, levels: Sequence[float]) -> None:
        """Add bands at `levels` (percent) to later forecasts. The state is unaffected."""
        self._forecast.fitter.add_bands(levels)

    def _process_batches(
        self,
        batches: Iterable[ClosedHours],
        emit_since: EmitSince,
        last_record_time: int = -NEVER,
    ) -> ProcessResult:
        forecasts: list[Forecasts] = []
        rejections, late_hours = [], []
        for hours in self._changes.iter_batches(batches):
            rejections += hours.rejections
            since = emit_since(hours) if callable(emit_since) else emit_since
            late_hours += _find_late_hours(hours, since)
            forecasts.append(self._process_batch(hours, since, hours.has_slots))
            if hours.days_passed:
                self._refresh_models(hours.days_passed)
        evidence = self._alarms.drain_evidence(last_record_time)
        alarm_events = [alarm for chunk in evidence for alarm in chunk.alarms]
        return ProcessResult(
            self._concat_forecasts(forecasts), rejections, alarm_events, late_hours, evidence
        )

    def _process_batch(
        self,
        hours: ClosedHours,
        since: int | Int64Array | None,
        update_state: bool,
    ) -> Forecasts:
        """Run one batch through the stages."""
        earliest = -NEVER if since is None else since
        emit_mask = (hours.times >= earliest) & ~hours.rows["is_forecast"]
        requests = self._forecast.build_requests(hours, emit_mask)
        planned_shares = self._planned_work.compute_min_shares(hours)
        self._reserve_rows()
        needs_fork = not update_state and hours.rows["change"].any()
        series, series_hours = (
            self._series.copy_series(hours) if needs_fork else (self._series, hours)
        )
        features = series.update(series_hours, requests.day_masks, planned_shares >= 0)
        memberships = self._regimes.assign_regimes(hours, features, requests.day_masks)
        alarms = self._alarms
        if isinstance(hours, UnscoredHours):
            planned_shares[:] = 0
        scores = (
            alarms.score_hours(hours, features, planned_shares)
            if update_state
            else alarms.get_latest_scores(hours)
        )
        forecasts = self._forecast.compute_forecasts(hours, features, memberships, requests, scores)
        return self._planned_work.scale_forecasts(forecasts)

    def _forecast_without_update(self, *batches: ClosedHours) -> Forecasts:
        """Return forecasts for `batches` without updating the shard's state."""
        return self._concat_forecasts(
            [self._process_batch(batch, None, False) for batch in batches]
        )

    def _refresh_models(self, days: int) -> None:
        """Run the training round that ends a day or, in a small shard, several `days`."""
        start_time = time.perf_counter()
        self._forecast.learn_due_samples(self._series.histories, days)
        reclustering = self._regimes.refresh_clustering(
            self._series.common_stats, self._ingest.watermark, days
        )
        self._forecast.solve_weights(reclustering)
        if self.retires_series:
            self.retire_idle_series()
        self._refresh_seconds += time.perf_counter() - start_time

    def retire_idle_series(self) -> None:
        """Remove the series that have sent no record for `retire_after_days`."""
        if (idle := self._ingest.get_idle_mask()).any():
            idle[self._forecast.pending_samples["slot"]] = False
            self._remove_series(idle)

    def retire_all_series(self) -> None:
        """Close every alarm and remove every series, after the shard's input has stopped."""
        self._forecast.log["samples"] = 0
        self._remove_series(np.ones(len(self), np.bool_))

    def _remove_series(self, remove_mask: NDArray[np.bool_]) -> None:
        self._alarms.retire_series(remove_mask)
        self._compact_slots(self._ingest.remove_series(remove_mask))

    def _compact_slots(self, compaction: Compaction) -> None:
        self._alarms.compact_slots(compaction)
        self._series.compact_slots(compaction)
        self._forecast.compact_slots(compaction)

    def migrate_changes(
        self, previous: ModelSettings, reopen_alarms: bool = False
    ) -> dict[str, str]:
        """Apply the changes that the `previous` settings lacked, and return the renamed ids.

        With `reopen_alarms`, an open alarm closes under its old id and opens under the new one.
        """

        def merge_slots(target_slots: dict[int, int]) -> None:
            sample_slots = self._forecast.pending_samples["slot"]
            sample_slots[:] = [target_slots.get(slot, slot) for slot in sample_slots.tolist()]
            self._remove_series(np.isin(np.arange(len(self)), list(target_slots)))

        return self._changes.migrate_state(previous, merge_slots, reopen_alarms)

    def find_renamed_ids(self, previous: ModelSettings) -> dict[str, str]:
        """Return what `migrate_changes(previous)` would, without renaming any series."""
        return self._changes.find_renamed_ids(previous)

    def add_series(self, names: Sequence[str]) -> None:
        """Assign empty slots to `names`, for the caller to fill through `export_state`."""
        self._ingest.add_series(names)
        self._reserve_rows()

    def discard_series(self, is_discarded: Callable[[str], bool]) -> None:
        """Remove each series whose id `is_discarded`, without closing its alarms."""
        self._alarms.detach_names()
        remove_mask = np.array([is_discarded(name) for name in self.names], np.bool_)
        samples = self._forecast.pending_samples
        retained = samples[~remove_mask[samples["slot"]]]
        samples[: len(retained)], self._forecast.log["samples"] = retained, len(retained)
        self._compact_slots(self._ingest.discard_series(remove_mask, is_discarded))

    def drain_evidence(self) -> list[Evidence]:
        """Return and clear the alarm events that no record has caused."""
        return self._alarms.drain_evidence(-NEVER)

    def forecast_latest(self, names: Sequence[str] | None = None) -> Forecasts:
        """Forecast from the newest closed hour of `names` (default: all), with the current SVRs."""
        batches = self._ingest.iter_newest_hours(self._ingest.find_closed_slots(names))
        return self._forecast_without_update(*batches, *self._ingest.iter_pending_hours(names))

    def forecast_provisional(self, names: Sequence[str] | None = None) -> Forecasts:
        """Forecast from the open hours of `names` (default: all), without updating the state."""
        return self._forecast_without_update(
            *self._ingest.preview_open_hours(self._ingest.find_open_slots(names))
        )

    def get_open_alarms(self) -> list[Alarm]:
        """Return the open alarms, with their traffic summed up to the last record."""
        return self._alarms.get_open_alarms()

    def list_open_alarms(self) -> Evidence:
        """Return the open alarms as evidence, for a monitor that has missed their openings."""
        return self._alarms.list_open_alarms()

    def count_series_in_warmup(self) -> int:
        """Return the number of series with too little history to raise a drop or a rise."""
        return int((self._series.ages <= MIN_AGE_HOURS).sum())

    def schedule_alarm_resync(self, timestamp: int | None = None) -> None:
        """Mute alarm events until `timestamp` (default: the next hour), then emit all open ones."""
        self._alarms.mute_until(timestamp)

    @property
    def alarms_muted(self) -> bool:
        """Whether a resync from `schedule_alarm_resync` is still pending."""
        return self._alarms.muted

    def get_weekly_loads(self) -> WeeklyLoads:
        """Return the input of a capacity plan: up to two years of weekly loads."""
        return build_weekly_loads([self])

    def _concat_forecasts(self, chunks: list[Forecasts]) -> Forecasts:
        chunks = chunks or [self._forecast_without_update(NO_HOURS)]
        return concat_forecasts(chunks, chunks[0].names)

    def _reserve_rows(self) -> None:
        self._series.reserve_rows(len(self))
        self._alarms.reserve_rows(len(self))

    def get_traffic(self, times: Int64Array) -> Float32Array:
        """Return the hours that start at `times`, as (times, series), with NaN where unknown."""
        return get_history_traffic(
            self._series.histories[: len(self)], (times - EPOCH) // SECONDS_PER_HOUR
        )

    def get_recent_history(
        self, names: Sequence[str], hour_count: int
    ) -> tuple[Forecasts, Float64Array]:
        """Return `forecast_latest(names)`, and the traffic up to each row's origin.

        The traffic has the shape (rows, `hour_count`), with NaN where unknown.
        """
        slots = self._ingest.find_closed_slots(names)
        forecasts = self._forecast_without_update(*self._ingest.iter_newest_hours(slots))
        return forecasts, get_recent_traffic(self._series.histories, slots, hour_count)

    def __len__(self) -> int:
        return len(self._ingest.series_index)

    @property
    def names(self) -> Sequence[str]:
        """The series ids, by slot."""
        return self._ingest.series_index.names

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Replace each series id with `map_name(id)`."""
        self._alarms.detach_names()
        self._ingest.rename_series(map_name)

    @property
    def watermark(self) -> int | None:
        """The hour that most series have reached, in seconds since 1970."""
        return EPOCH + hour * SECONDS_PER_HOUR if (hour := self._ingest.watermark) else None

    @property
    def quarantined_record_count(self) -> int:
        """The number of records that wait for their series to confirm a jump in time."""
        return self._ingest.quarantined_record_count

    def find_stale_series(self) -> set[str]:
        """Return the series that stopped days before the watermark: their forecasts are stale."""
        return self._ingest.find_stale_series() - self.find_ended_series()

    def find_ended_series(self) -> set[str]:
        """Return the series that the declared changes have retired, or replaced in a split."""
        return self._changes.find_ended_series()

    def find_undeclared_counters(self) -> list[str]:
        """Return the series whose records are rejected as readings of an undeclared counter."""
        return self._ingest.find_undeclared_counters()

    @property
    def nbytes(self) -> int:
        """The size of the exported state, in bytes."""
        return sum(array.nbytes for part in self.export_state().values() for array in part.values())

    def get_summary(self) -> ShardSummary:
        """Return the shard's counters, clustering statistics and running accuracy."""
        stages = self._ingest, self._regimes, self._forecast
        return report.build_shard_summary(
            self.settings, *stages, self.watermark, self._refresh_seconds
        )

    def get_regime_summaries(self) -> list[RegimeSummary]:
        """Return a description of each regime. This forecasts every series once."""
        return report.build_regime_summaries(
            self._regimes, self._forecast, self.forecast_latest().regime
        )

    def export_state(self) -> StoredState:
        """Return each stage's arrays, as views that are valid until the next record."""
        stages = self._ingest, self._series, self._regimes, self._forecast, self._alarms
        return {part: arrays for stage in stages for part, arrays in stage.export_state().items()}

    @classmethod
    def restore_state(
        cls, settings: ModelSettings, stored: StoredState, retire: bool = True
    ) -> Self:
        """Create a shard from the output of `export_state`.

        Args:
            settings: The model's settings.
            stored: The arrays. A missing part in RELEARNABLE_PARTS is relearned from the history.
            retire: As in the constructor.
        """
        weekday_offset = int(stored["series"]["weekday_offset"][0]) if "series" in stored else None
        missing_parts = [part for part in (*RELEARNABLE_PARTS, "alarms") if part not in stored]
        if missing_parts:
            learner = cls(
                settings.model_copy(update={"interval_minutes": 60}), False, weekday_offset
            )
            names, batches = convert_history_to_records(stored)
            learner._ingest.register_trusted_series(names)
            learner._reserve_rows()
            for records in batches:
                learner.process_records(records, NEVER)
            learner.schedule_alarm_resync()
            stored = learner.export_state() | stored
        shard = cls(settings, retire, weekday_offset)
        shard._ingest.restore_state(stored)
        shard._reserve_rows()
        for stage in shard._series, shard._regimes, shard._forecast, shard._alarms:
            stage.restore_state(stored)
        if "series" in missing_parts:
            shard._series.refill_windows()
        return shard


def build_weekly_loads(shards: Collection[Shard]) -> WeeklyLoads:
    """Return the weekly loads of all `shards`: a cell's busy hour may be in another measure."""
    names = [name for shard in shards for name in shard.names]
    columns = zip(*(shard._series.get_weekly_loads() for shard in shards), strict=True)
    return WeeklyLoads.from_ring_buffers(names, *map(np.concatenate, columns)).merge_recent_hours(
        names,
        lambda times: np.hstack([shard.get_traffic(times) for shard in shards]),
        next(iter(shards)).settings,
    )


def _find_late_hours(hours: ClosedHours, since: int | Int64Array | None) -> list[LateHour]:
    """Return the late rows of `hours`, unless they arrived while the output was suppressed."""
    is_late = hours.rows["change"] == Change.LATE.value
    if not is_late.any():
        return []
    times = hours.times
    if since is not None:
        arrival_times = EPOCH + SECONDS_PER_HOUR * hours.rows["watermark"].astype(np.int64)
        is_late &= np.maximum(times, arrival_times) >= since
    rows = hours.rows[is_late]
    names = [hours.names[code] for code in rows["series"].tolist()]
    return list(map(LateHour, names, times[is_late].tolist(), rows["value"].tolist(), strict=True))
