"""The projection of all active series and of their groups, one measure at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.errors import InputError
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.planning.measures import PlannedMeasure, find_measure_rows
from busyhour.stream.planning.projection import Projection, project_loads
from busyhour.stream.planning.robust import FloatArray, compute_median, count_valid, fill_nan
from busyhour.stream.planning.totals import GroupAggregator
from busyhour.stream.results.totals import Grouping, estimate_network_watermark
from busyhour.stream.series.state.weekly_loads import MIN_DAYS_PER_WEEK
from busyhour.stream.settings import ModelSettings

MIN_HISTORY_WEEKS, MAX_WEEKS_AHEAD = 8, 104
STALE_WEEKS = 13  # a series without a load for this many weeks is not planned
STOPPED_DAYS = 7  # nor is one without a record for this many days
IDLE_WEEKS = 4  # traffic of zero for this many weeks is planned as zero


class MeasureRows(NamedTuple):
    """A measure, and the indices of its series and groups in a plan."""

    measure: PlannedMeasure
    rows: Int64Array


@dataclass(frozen=True)
class Plan:
    """A history and its projection, with `series_count` series rows followed by group rows."""

    history: WeeklyLoads
    projection: Projection
    """In each measure's demand: see `PlannedMeasure.to_demand`."""
    series_count: int
    measures: Sequence[MeasureRows]
    stopped: dict[str, int]
    """The last day of each series that is not planned because it has stopped."""
    incomplete: list[str]
    """The series that report, but have no recent week with enough days."""

    @classmethod
    def from_history(
        cls,
        history: WeeklyLoads,
        model: ModelSettings,
        weeks: int,
        grouping: Grouping,
        growth: Float64Array,
    ) -> Self:
        """Project the active series, and the groups that have any.

        Args:
            history: The loads of all series.
            model: Supplies each measure's type and maximum.
            weeks: Forecast horizon in weeks.
            grouping: The groups of the series. None of them spans two measures.
            growth: Each series' growth override, as in `project_loads`.
        """
        _check_history_length(history)
        series_count, names = (
            len(history.names),
            np.array([*history.names, *grouping.names], object),
        )
        loads = np.pad(history.loads, ((0, len(grouping.names)), (0, 0)), constant_values=np.nan)
        forecast, scale = np.full((2, len(names), weeks), np.nan, np.float32)
        growth_rates = np.full(len(names), np.nan, np.float32)
        is_stopped, measures = np.zeros(len(names), np.bool_), []

        for name, series in find_measure_rows(history.names, model).items():
            last_days, has_load = history.last_days[series], has_recent_load(loads[series])
            # Each measure ends on its own last day, so that a longer one does not affect it.
            end_day = estimate_network_watermark(last_days[has_load]) or 7 * history.next_week - 1
            lag = max(history.next_week - 1 - int(last_days.max()) // 7, 0) * bool(has_load.any())
            past = loads[series, : loads.shape[1] - lag]
            silent_days = end_day - last_days
            is_stopped[series] = silent_days >= STOPPED_DAYS
            if not (is_planned := has_load & ~is_stopped[series]).any():
                continue
            measure = PlannedMeasure.from_loads(name, model, past[is_planned])
            projection = _project_series(measure, past, is_planned, lag + weeks, growth[series])
            parts = [(series, projection)]
            members = grouping.matrix[:, series].sign()
            if len(groups := np.flatnonzero(members.sum(axis=1))):
                aggregator = GroupAggregator(measure, members[groups], is_planned)
                is_silent = is_planned & (silent_days >= MIN_DAYS_PER_WEEK - 1)
                group_loads, totals = aggregator.project_groups(past, projection, is_silent)
                loads[series_count + groups, : past.shape[1]] = group_loads
                parts.append((series_count + groups, totals))
            for rows, part in parts:
                forecast[rows], scale[rows] = part.forecast[:, lag:], part.scale[:, lag:]
                growth_rates[rows] = part.growth
            measures.append(MeasureRows(measure, np.r_[series, series_count + groups]))

        if not measures:
            raise InputError(
                f"no series has a week of {MIN_DAYS_PER_WEEK} days in the last {STALE_WEEKS} weeks"
            )
        mask = np.isfinite(forecast[:, 0])
        new_rows, last_days = mask.cumsum() - 1, np.pad(history.last_days, (0, len(grouping.names)))
        return cls(
            WeeklyLoads(names[mask].tolist(), loads[mask], history.next_week, last_days[mask]),
            Projection(forecast[mask], scale[mask], growth_rates[mask]),
            int(mask[:series_count].sum()),
            [MeasureRows(measure, new_rows[rows[mask[rows]]]) for measure, rows in measures],
            dict(zip(names[is_stopped], last_days[is_stopped].tolist(), strict=True)),
            names[:series_count][(~mask & ~is_stopped)[:series_count]].tolist(),
        )

    @property
    def current_loads(self) -> FloatArray:
        """The median of the last four weeks, or of the last quarter if those are missing."""
        return compute_current_loads(self.history.loads)


def compute_current_loads(loads: FloatArray) -> FloatArray:
    """Return the median of the last four weeks of `loads`, or else of the last quarter."""
    return fill_nan(compute_median(loads[:, -4:]), compute_median(loads[:, -STALE_WEEKS:]))


def has_recent_load(loads: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the rows of `loads` with a value in the last `STALE_WEEKS` weeks."""
    return count_valid(loads[:, -STALE_WEEKS:]) > 0


def _project_series(
    measure: PlannedMeasure,
    loads: FloatArray,
    is_planned: NDArray[np.bool_],
    weeks: int,
    growth: Float64Array,
) -> Projection:
    """Project the demand of one measure's series. Rows that are not planned are NaN."""
    blank = np.where(is_planned, np.float32(0), np.float32(np.nan))
    forecast = blank[:, None].repeat(weeks, axis=1)
    scale, growth_rates = forecast + 1, blank
    # A retired cell that still reports zeros must not flatten its peers' growth.
    recent = loads[:, -IDLE_WEEKS - 1 :]
    is_idle = ((recent == 0).sum(axis=1) >= IDLE_WEEKS) & ~(recent[:, -IDLE_WEEKS:] > 0).any(axis=1)
    if (rows := is_planned & ~(is_idle & measure.is_traffic)).any():
        result = project_loads(measure.to_demand(loads[rows]), weeks, growth[rows])
        forecast[rows], scale[rows] = result.forecast, result.scale
        growth_rates[rows] = result.growth
    return Projection(forecast, scale, growth_rates)


def _check_history_length(history: WeeklyLoads) -> None:
    if (weeks := int(count_valid(history.loads).max(initial=0))) < MIN_HISTORY_WEEKS:
        raise InputError(
            f"too little history: a plan needs {MIN_HISTORY_WEEKS} weeks that each have at least "
            f"{MIN_DAYS_PER_WEEK} days, and the longest series has {weeks}"
        )
