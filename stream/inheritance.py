"""Gives a series the history of its predecessor, by relearning it from their combined hours."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.alarms.stage import AlarmStage
from busyhour.stream.ingest.closed_hours import CLOSED_HOUR, Change, ClosedHours
from busyhour.stream.series.stage import SeriesStage
from busyhour.stream.series.state.weekly_loads import (
    RETAINED_WEEKS,
    WEEKLY_FIELDS,
    compute_weekly_loads,
)
from busyhour.stream.time.calendar import Calendar
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

MIN_FITTED_HOURS = 6
_FITTED_WEEKS = 4


class Succession(NamedTuple):
    """A series and its predecessor, which is itself if it continues after a split."""

    name: str
    row: np.void
    """A CLOSED_HOUR row of the series: its newest hour, or the one that it is about to learn."""
    source_slot: int
    first_hour: int
    """The predecessor's hours before this hour number are inherited."""
    is_rescaled: bool
    """Whether they are scaled to the series' own level."""
    uncertain_hours: int = 0
    """This many hours from `first_hour` on may still be at the old level. Of those, only the
    newest MIN_FITTED_HOURS are retained."""


class HistoryTransfer:
    """Rewrites single series in the stages `series` and `alarms`, which share `calendar`.

    No batch may be in progress in either stage.
    """

    def __init__(self, series: SeriesStage, alarms: AlarmStage, calendar: Calendar) -> None:
        self._series, self._alarms, self._calendar = series, alarms, calendar

    def has_traffic_in_prior_week(self, slot: int, hour: int) -> bool:
        """Return whether the series in `slot` has any traffic in the week before `hour`."""
        hours, _ = self._get_hours(slot)
        return bool(((hours < hour) & (hours >= hour - HOURS_PER_WEEK)).any())

    def inherit_history(self, succession: Succession) -> None:
        """Give the series of `succession` its predecessor's hours, weekly loads and holidays."""
        row, source_slot = succession.row, succession.source_slot
        slot = int(row["slot"])
        if source_slot != slot and self._series.histories[slot]["day"]:
            return self._inherit_weeks(succession)  # its own hours already fill the history
        own_hours, own_values = self._get_hours(slot)
        past_hours, past_values = self._get_hours(source_slot)
        if succession.is_rescaled or source_slot == slot:
            recent_hours = int(row["hour"]) + 1 - MIN_FITTED_HOURS - succession.first_hour
            skipped_hours = min(max(recent_hours, 0), succession.uncertain_hours)
            is_own = own_hours >= succession.first_hour + skipped_hours
            own_hours, own_values = own_hours[is_own], own_values[is_own]
        is_past = past_hours < own_hours.min(initial=succession.first_hour)
        past_hours, past_values = past_hours[is_past], past_values[is_past]
        if not len(past_hours):
            return None
        ratio = 1.0
        if succession.is_rescaled:
            is_older = own_hours < row["hour"]
            recent = (
                np.r_[own_hours[is_older], row["hour"]],
                np.r_[own_values[is_older], row["value"]],
            )
            ratio = _estimate_ratio(*recent, past_hours, past_values)
        values = np.r_[np.minimum(ratio * past_values, row["maximum"]), own_values]
        return self._relearn_series(succession, np.r_[past_hours, own_hours], values, ratio)

    def _get_hours(self, slot: int) -> tuple[Int64Array, Float64Array]:
        """Return the hour numbers that the history of `slot` has, in order, and their traffic."""
        history = self._series.histories[slot]
        hours = int(history["hour"]) + np.arange(1 - HISTORY_HOURS, 1)
        roots = history["cube_roots"][hours % HISTORY_HOURS].astype(np.float64)
        is_known = (roots >= 0) & (history["hour"] > 0)
        return hours[is_known], roots[is_known] ** 3

    def _relearn_series(
        self, succession: Succession, hours: Int64Array, values: Float64Array, ratio: float
    ) -> None:
        histories, slot = self._series.histories, int(succession.row["slot"])
        target, source = histories[[slot, succession.source_slot]]
        skip_mask = np.zeros(len(hours), np.bool_)
        if target["hour"] > hours[-1]:  # its newest hour was not learned, as in planned work
            hours, values = np.r_[hours, target["hour"]], np.r_[values, target["value"]]
            skip_mask = np.r_[skip_mask, True]
        rows = np.zeros(len(hours), CLOSED_HOUR)
        for field in "slot", "phase", "measure", "maximum", "watermark", "active":
            rows[field] = succession.row[field]
        rows["hour"], rows["value"], rows["change"] = hours, values, Change.NEW_HOUR
        rows["observed"] = np.arange(1, len(rows) + 1)
        holidays = self._series.export_state()["holidays"].values()
        effects = [table[succession.source_slot].copy() for table in holidays]

        history = histories[slot]
        history["hour"] = 0
        for field, *_ in WEEKLY_FIELDS:
            history[field] = source[field]
        history["day_peak"] *= np.cbrt(ratio)
        history["week_sum"] *= ratio
        history["weekly_loads"] *= ratio
        batch = ClosedHours([succession.name], rows)
        self._calendar.ensure_hours(rows["hour"])
        features = self._series.update(batch, np.zeros(len(rows), np.uint8), skip_mask)
        self._alarms.relearn_series(batch, features)
        for table, source_effects in zip(holidays, effects, strict=True):
            table[slot] = source_effects

    def _inherit_weeks(self, succession: Succession) -> None:
        """Fill the weeks before the series' own first week from its predecessor's."""
        slot, histories = int(succession.row["slot"]), self._series.histories
        pair = histories[[slot, succession.source_slot]]
        newest_weeks, ring_buffers = compute_weekly_loads(pair, self._calendar.hours)
        weeks = newest_weeks[0] + np.arange(1 - RETAINED_WEEKS, 1)
        target, source = ring_buffers[:, weeks % RETAINED_WEEKS]
        source[weeks > newest_weeks[1]] = np.nan
        if not (has_load := np.isfinite(target)).any():
            return
        is_past = np.isfinite(source) & (np.arange(RETAINED_WEEKS) < has_load.argmax())
        ratio = 1.0
        if succession.is_rescaled and is_past.any():
            levels = target[has_load][:_FITTED_WEEKS], source[is_past][-_FITTED_WEEKS:]
            ratio = _compute_level_ratio(*(float(np.median(level)) for level in levels))
        histories[slot]["weekly_loads"][weeks[is_past] % RETAINED_WEEKS] = ratio * source[is_past]


def _estimate_ratio(
    hours: Int64Array, values: Float64Array, past_hours: Int64Array, past_values: Float64Array
) -> float:
    """Return the ratio of the traffic at `hours` to that at the same times of earlier weeks.

    Only the later half of `hours` is used, because the split may have come in the middle of a day.
    """
    count = max(len(hours) // 2, MIN_FITTED_HOURS)
    hours, values = hours[-count:], values[-count:]
    reference = np.full(len(hours), np.nan)
    for period in HOURS_PER_DAY, HOURS_PER_WEEK:
        counts = np.bincount(past_hours % period, minlength=period)[hours % period]
        sums = np.bincount(past_hours % period, past_values, period)[hours % period]
        np.divide(sums, counts, out=reference, where=counts > 0)
    is_known = reference >= 0
    return _compute_level_ratio(values[is_known].sum(), reference[is_known].sum())


def _compute_level_ratio(level: float, reference: float) -> float:
    """Return `level` over `reference`, or 1 if either is zero, which would erase the history."""
    return float(level / reference) if level > 0 and reference > 0 else 1.0
