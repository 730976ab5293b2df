"""A plan compared with capacities: limits, exceedance probabilities and the ranking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.planning.measures import TRAFFIC_TYPES
from busyhour.stream.planning.plan import MAX_WEEKS_AHEAD, Plan
from busyhour.stream.planning.risk import (
    SUSTAINED_WEEKS,
    compute_band,
    compute_exceedance_probabilities,
    find_first_weeks,
    find_overload_weeks,
)
from busyhour.stream.planning.robust import FloatArray
from busyhour.stream.results.groups import NETWORK_GROUP, Groups
from busyhour.stream.results.peaks import check_grade_of_service, compute_erlang_b_channels
from busyhour.stream.results.totals import Grouping
from busyhour.stream.settings import ModelSettings

PROBABILITY_PERCENTS = (10, 50, 90)
CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class PlanRequest:
    """The parameters of a capacity plan.

    Attributes:
        weeks: Number of weeks to project.
        capacities: Capacity by series or group name. It is a floor for a `quality` measure.
        threshold: The limit of a traffic measure, in percent of its capacity.
        groups: Group names by series name. None omits groups from the plan.
        growth: Growth overrides in percent per year, by group or series name.
        grade_of_service: Erlang B blocking probability. None omits the channel counts.
    """

    weeks: int = 52
    capacities: Mapping[str, float] | None = None
    threshold: float = 100
    groups: Groups | None = None
    growth: Mapping[str, float] = field(default_factory=dict)
    grade_of_service: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.weeks, int | np.integer) and 1 <= self.weeks <= MAX_WEEKS_AHEAD):
            raise InputError(
                t"{Setting('weeks')} must be from 1 to {MAX_WEEKS_AHEAD}, not {self.weeks}"
            )
        if not 1 < self.threshold <= 1000:
            raise InputError(
                t"{Setting('threshold')} must be a percentage of the capacity, such as 80, not "
                t"{self.threshold:g}"
            )
        if self.threshold != 100 and self.capacities is None:
            raise InputError(t"{Setting('threshold')} needs capacities")
        for percent in self.growth.values():
            if not -100 < percent <= 1000:
                raise InputError(
                    t"{Setting('growth')} must be above -100 and at most 1000 percent a year, not "
                    t"{percent:g}"
                )
        check_grade_of_service(self.grade_of_service)


def build_plan(
    history: WeeklyLoads, model: ModelSettings, request: PlanRequest, grouping: Grouping
) -> Plan:
    """Project the series, and their groups if the request has any.

    Args:
        history: Weekly loads of all series.
        model: Supplies the measures.
        request: The plan's parameters.
        grouping: The groups of the series of `history`.
    """
    growth = _resolve_growth(request.growth, history.names, model, grouping)
    if request.groups is None:
        grouping = Grouping.from_members([], [], len(history.names))
    # The extra weeks show whether an overload that starts in the last week is sustained.
    weeks = request.weeks + SUSTAINED_WEEKS - 1
    return Plan.from_history(history, model, weeks, grouping, growth)


def _resolve_growth(
    percents: Mapping[str, float], names: Sequence[str], model: ModelSettings, grouping: Grouping
) -> Float64Array:
    """Return each series' growth override, or NaN. The smallest matching group takes precedence.

    A name without a measure applies to the traffic measures only.
    """
    growth = np.full(len(names), np.nan)
    if not percents:
        return growth
    members: dict[str, list[int]] = {}
    types = {name: model.resolve_measure(name).measure_type for name in ("", *model.measures)}
    rows = grouping.matrix.tolil().rows
    singletons = ((name, [row]) for row, name in enumerate(names))
    for name, member_rows in (*zip(grouping.names, rows, strict=True), *singletons):
        cell, measure = model.split_id(name)
        if name in percents and types[measure] == "quality":
            raise InputError(
                t"{Setting('growth')} names {name!r}, whose measure type is quality: "
                t"its growth cannot be set"
            )
        for alias in {name, cell if types[measure] in TRAFFIC_TYPES else name} & percents.keys():
            members.setdefault(alias, []).extend(member_rows)
    if unknown := sorted(percents.keys() - members.keys()):
        raise InputError(
            t"{Setting('growth')} names {unknown[0]!r}, which is neither a series nor a group "
            t"such as site=A17 in {Setting('groups')}"
        )
    for name in sorted(members, key=lambda name: (name != NETWORK_GROUP, -len(members[name]))):
        growth[members[name]] = percents[name] / 100
    return growth


class RankedPlan:
    """A plan with its bands, exceedance probabilities and ranking.

    Each array has one row per series, followed by one row per group.

    Args:
        plan: The projected series and groups.
        model: Supplies the band's level.
        request: The plan's parameters.
        capacity: Capacity of each row of `plan`, or NaN.

    Attributes:
        limit: A traffic measure's usable capacity, or another measure's floor or ceiling.
        overload_weeks: Index of the week from which the median stays past the limit; the week count
            if it never does.
    """

    def __init__(
        self, plan: Plan, model: ModelSettings, request: PlanRequest, capacity: Float64Array
    ) -> None:
        self.plan, self.model, self.request = plan, model, request
        self.history, self.names = plan.history, plan.history.names
        self.mondays = plan.history.get_week_starts(np.arange(request.weeks) + 1)
        self.capacity, self.limit = capacity, capacity.copy()
        self.growth = plan.projection.growth.copy()

        weeks = request.weeks
        demand, scale = plan.projection.forecast[:, :weeks], plan.projection.scale[:, :weeks]
        self.forecast = demand.copy()
        self.lower, self.upper = compute_band(demand, scale, model.level)
        self._max_demand = self.upper.max(axis=1)  # not capped at the maximum
        demand_limit, is_unreachable = capacity.copy(), np.zeros(len(capacity), np.bool_)
        for measure, rows in plan.measures:
            self.limit[rows] *= request.threshold / 100 if measure.is_traffic else 1
            demand_limit[rows] = measure.to_demand(self.limit[rows])
            if measure.has_floor:
                self.lower[rows], self.upper[rows] = self.upper[rows], self.lower[rows]
                start = demand[rows, 0]
                end = measure.from_demand(start * (1 + self.growth[rows]))
                self.growth[rows] = end / measure.from_demand(start).clip(1e-30) - 1
            bounded = rows[rows < plan.series_count] if measure.is_additive else rows
            for curve in self.forecast, self.lower, self.upper:
                curve[bounded] = measure.from_demand(curve[bounded])
            is_unreachable[bounded] = demand_limit[bounded] > (
                np.inf if measure.has_floor else measure.maximum
            )
        self.probabilities = compute_exceedance_probabilities(demand, scale, demand_limit)
        self.probabilities[is_unreachable] = 0
        demand_limit[is_unreachable] = np.inf
        self.overload_weeks = find_overload_weeks(plan.projection.forecast, demand_limit).clip(
            0, weeks
        )

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield the plan in chunks of `CHUNK_ROWS` series, with one row per series and week."""
        names, weeks = pl.Series(self.names, dtype=pl.String), len(self.mondays)
        for start in range(0, len(names), CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(names)))
            yield pl.DataFrame(
                {
                    "series_id": names.gather(rows.repeat(weeks)),
                    "week": np.tile(self.mondays, len(rows)),
                    "forecast": self.forecast[rows].ravel(),
                    "lower": self.lower[rows].ravel(),
                    "upper": self.upper[rows].ravel(),
                    "exceed_chance": self.probabilities[rows].ravel().round(3),
                },
                nan_to_null=True,
            )

    @cached_property
    def series_ranking(self) -> pl.DataFrame:
        """Each series, then each group, sorted by earliest overload and then by growth."""
        probabilities = self.probabilities.round(3)
        mondays = pl.Series(self.mondays).extend_constant(None, 1)
        peak, must_carry = self.forecast.max(axis=1), self.upper.max(axis=1)
        needed = must_carry * (100 / self.request.threshold)
        measure_names, has_floor = np.full(len(peak), "", object), np.zeros(len(peak), np.bool_)
        erlangs, increase = np.full((2, len(peak)), np.nan, np.float32)
        limit = np.where(self.limit > 0, self.limit, np.nan)
        measure_indices = np.zeros(len(peak), np.int64)
        for index, (measure, rows) in enumerate(self.plan.measures):
            measure_indices[rows] = index
            measure_names[rows], has_floor[rows] = measure.name, measure.has_floor
            erlangs[rows] = must_carry[rows] if measure.is_additive else np.nan
            if measure.is_traffic:
                increase[rows] = (self._max_demand[rows] / limit[rows] - 1).clip(0)
            else:
                needed[rows] = np.nan
        peak[has_floor] = self.forecast[has_floor].min(axis=1)
        must_carry[has_floor] = self.lower[has_floor].min(axis=1)
        overload_week = mondays.gather(self.overload_weeks)
        table = pl.DataFrame(
            {
                "row": np.arange(len(self.names)),
                "series_id": pl.Series(self.names, dtype=pl.String),
                "load": self.plan.current_loads,
                "growth": self.growth.round(3) + 0,
                "capacity": self.capacity,
                **{
                    f"week_{n}": mondays.gather(find_first_weeks(probabilities, n / 100))
                    for n in PROBABILITY_PERCENTS
                },
                "exceed_chance": probabilities[:, -1],
                "peak": peak,
                "must_carry": must_carry,
                "needed_capacity": needed,
                "channels": pl.Series(self._compute_channels(erlangs), dtype=pl.Int32),
                "overload_week": overload_week,
                "quarter": format_quarters(overload_week),
                "cell": [self.model.split_id(name)[0] for name in self.names],
                "measure": pl.Series(measure_names.tolist(), dtype=pl.String).replace("", None),
                "needed_increase": increase.round(3),
            },
            nan_to_null=True,
        )
        peak_ratio = pl.col("peak") / pl.col("capacity")
        # Without a limit, the measures that have limits elsewhere come first.
        has_no_limits = pl.col("capacity").count().over("measure") == 0
        return table.sort(
            pl.col("row") >= self.plan.series_count,
            "overload_week",
            "week_50",
            "week_90",
            -pl.col("exceed_chance"),
            -pl.when(pl.Series(has_floor)).then(1 / peak_ratio).otherwise(peak_ratio),
            has_no_limits,
            pl.lit(pl.Series(measure_indices)),
            pl.when(pl.Series(has_floor)).then(pl.col("growth")).otherwise(-pl.col("growth")),
            "row",
            nulls_last=True,
        )

    @cached_property
    def ranking(self) -> pl.DataFrame:
        """`series_ranking`, reduced to the first row of each cell and group if any has a limit."""
        if np.isnan(self.capacity).all():
            return self.series_ranking
        is_group = pl.col("row") >= self.plan.series_count
        return self.series_ranking.filter(pl.struct("cell", is_group).is_first_distinct())

    def _compute_channels(self, erlangs: FloatArray) -> list[int | None]:
        if (blocking := self.request.grade_of_service) is None:
            return [None] * len(erlangs)
        channel_counts = (
            compute_erlang_b_channels(load, blocking) if load >= 0 else -1
            for load in erlangs.tolist()
        )
        return [count if count >= 0 else None for count in channel_counts]

    def get_ranking_frame(self) -> pl.DataFrame:
        """Return the ranking without its internal `row` column."""
        return self.ranking.drop("row")


def format_quarters(dates: pl.Series) -> pl.Series:
    """Return the calendar quarter of each of `dates`, such as "2027 Q1"."""
    return dates.dt.year().cast(pl.String) + " Q" + dates.dt.quarter().cast(pl.String)
