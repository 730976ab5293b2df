"""Summary text and tables of `plan`, for both the terminal and the HTML report."""

from typing import Any

import numpy as np
import polars as pl

from busyhour.analysis.planning import CapacityPlan
from busyhour.reports.text import Table, escape_unprintable, format_number, format_traffic
from busyhour.stream.planning.measures import PlannedMeasure
from busyhour.stream.planning.plan import MIN_HISTORY_WEEKS
from busyhour.stream.planning.robust import WEEKS_PER_YEAR, count_valid
from busyhour.stream.results.groups import NETWORK_GROUP

HAS_LIMIT = pl.col("capacity").is_not_null()
IS_OVERLOADED = pl.col("overload_week").is_not_null()
HAS_HIGH_WEEK = pl.col("week_50").is_not_null() & ~IS_OVERLOADED
"""A single week is likely to pass the limit, but the median plan does not stay past it."""


def get_limited_measures(capacity_plan: CapacityPlan) -> list[PlannedMeasure]:
    """Return the measures of `capacity_plan` that have a limit on any series or group."""
    capacity, measures = capacity_plan.capacity, capacity_plan.plan.measures
    return [measure for measure, rows in measures if np.isfinite(capacity[rows]).any()]


def format_limit(capacity_plan: CapacityPlan, measure: PlannedMeasure) -> str:
    """Return the label of the limit on `measure` in `capacity_plan`, such as "80% of capacity"."""
    if not measure.is_traffic:
        return "the floor" if measure.has_floor else "the ceiling"
    threshold = capacity_plan.request.threshold
    return "capacity" if threshold == 100 else f"{threshold:g}% of capacity"


def format_load(value: float | None, measure: PlannedMeasure) -> str:
    """Format `value`. A success ratio, by its `measure`, gets a fourth significant digit."""
    is_success_ratio = measure.has_floor and measure.maximum < np.inf
    return format_number(value, ".4g") if is_success_ratio else format_traffic(value)


def split_ranking(capacity_plan: CapacityPlan) -> dict[str, pl.DataFrame]:
    """Return the non-empty parts of the ranking of `capacity_plan`, by the noun for their rows.

    The series come first, unless only groups have limits.
    """
    plan, is_series = capacity_plan.plan, pl.col("row") < capacity_plan.plan.series_count
    series, groups = map(capacity_plan.ranking.filter, (is_series, ~is_series))
    noun = "cell" if len(plan.measures) > 1 and get_limited_measures(capacity_plan) else "series"
    parts = [(noun, series), ("group", groups)]
    if groups["capacity"].count() and not series["capacity"].count():
        parts.reverse()
    return {label: ranked for label, ranked in parts if len(ranked)}


def pluralize_label(row_label: str) -> str:
    """Return the plural of `row_label`, a key of `split_ranking`."""
    return row_label.removesuffix("s") + "s"


def is_already_overloaded(capacity_plan: CapacityPlan) -> pl.Expr:
    """Return a filter for the rows of `capacity_plan` that are overloaded from its first week."""
    return pl.col("overload_week").eq(capacity_plan.mondays[0].item())


def format_headline(capacity_plan: CapacityPlan) -> str:
    """Return how many rows of `capacity_plan` stay past their limit, or else the median growth."""
    end = capacity_plan.mondays[-1] + np.timedelta64(6, "D")
    if not (measures := get_limited_measures(capacity_plan)):
        sentences = []
        traffic = [entry for entry in capacity_plan.plan.measures if entry.measure.is_traffic]
        for measure, rows in traffic or capacity_plan.plan.measures:
            growth = capacity_plan.growth[rows[rows < capacity_plan.plan.series_count]]
            name = f"{escape_unprintable(measure.name)} " if measure.name else ""
            sentences.append(
                f"The median {name}series of {len(growth):,} grows by {np.median(growth):z.0%} a "
                "year."
            )
        return " ".join([*sentences, f"The plan runs to {end}."])
    rated = {
        label: ranked.filter(HAS_LIMIT)
        for label, ranked in split_ranking(capacity_plan).items()
        if ranked["capacity"].count()
    }
    counts = " and ".join(
        f"{len(ranked.filter(IS_OVERLOADED)):,} of {len(ranked):,} {pluralize_label(label)}"
        for label, ranked in rated.items()
    )
    limit = format_limit(capacity_plan, measures[0]) if len(measures) == 1 else "a limit"
    side = "below" if len(measures) == 1 and measures[0].has_floor else "past"
    already = " and ".join(
        f"{len(ranked.filter(is_already_overloaded(capacity_plan))):,}" for ranked in rated.values()
    )
    return f"By {end}, {counts} will stay {side} {limit}: {already} from the first week."


def build_notes(capacity_plan: CapacityPlan) -> list[str]:
    """Return notes on the further risks, assumptions and omissions of `capacity_plan`."""
    weeks, lines = count_valid(capacity_plan.history.loads[: capacity_plan.plan.series_count]), []
    parts = split_ranking(capacity_plan)
    for label, ranked in parts.items():
        if high_week_count := len(ranked.filter(HAS_HIGH_WEEK)):
            lines.append(
                f"Other {pluralize_label(label)} that are likely to pass their limit in a single "
                f"week, without staying past it: {high_week_count:,}."
            )
    for name, percent in capacity_plan.request.growth.items():
        target = "the network" if name == NETWORK_GROUP else escape_unprintable(name)
        lines.append(f"What if: {target} grows by {percent:g}% a year.")
    if weeks.max() < WEEKS_PER_YEAR:
        lines.append(
            f"With only {weeks.max()} weeks of history, growth and the yearly season "
            "cannot be separated, so estimated growth is reduced. The growth setting overrides it."
        )
    if short_history_count := (weeks < MIN_HISTORY_WEEKS).sum():
        lines.append(
            f"Under {MIN_HISTORY_WEEKS} weeks old, and planned mostly from others: "
            f"{short_history_count:,}."
        )
    lines += [f"{text[0].upper()}{text[1:]}." for text in capacity_plan.omissions]
    label, ranked = next(iter(parts.items()))
    missing_count = ranked["capacity"].null_count()
    if missing_count and label != "group" and capacity_plan.request.capacities is not None:
        noun = label if missing_count == 1 else pluralize_label(label)
        lines.append(f"With no capacity: {missing_count:,} {noun}.")
    return lines


def build_ranking_table(capacity_plan: CapacityPlan, ranked: pl.DataFrame, row_label: str) -> Table:
    """Return the rows `ranked` of `capacity_plan` as a table whose first header is `row_label`."""
    by_name = {measure.name or None: measure for measure, _ in capacity_plan.plan.measures}
    measures = [by_name[name] for name in ranked["measure"]]
    has_limits = bool(ranked["capacity"].count())

    def format_loads(column: str) -> list[str]:
        return [*map(format_load, ranked[column], measures, strict=True)]

    def format_weeks(column: str) -> list[str]:
        return [str(monday or "-") for monday in ranked[column]]

    columns = {row_label: ranked["series_id"].to_list()}
    if has_limits and len(by_name) > 1:
        columns = {row_label: ranked["cell"].to_list(), "first limit": ranked["measure"].to_list()}
    text_columns = [*range(len(columns))]
    columns["load now"] = format_loads("load")
    columns["growth a year"] = [format_number(growth, "+z.0%") for growth in ranked["growth"]]
    if has_limits:
        columns["capacity"] = [
            f"min {text}" if measure.has_floor and text != "-" else text
            for text, measure in zip(format_loads("capacity"), measures, strict=True)
        ]
        if ranked["overload_week"].count():
            columns["runs out"] = format_weeks("overload_week")
        if ranked["overload_week"].null_count():
            columns["first high week"] = format_weeks("week_50")
    else:
        columns["likely peak"] = format_loads("peak")
    columns["needed capacity"] = [
        *map(_format_required_capacity, ranked.iter_rows(named=True), measures, strict=True)
    ]
    if capacity_plan.request.grade_of_service:
        columns["channels"] = [format_number(count, ",.0f") for count in ranked["channels"]]
    if len(by_name) > 1 and (later_limits := _find_later_limits(capacity_plan, ranked)):
        text_columns.append(len(columns))
        columns["later limits"] = [later_limits.get(cell, "-") for cell in ranked["cell"]]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), text_columns)


def _format_required_capacity(row: dict[str, Any], measure: PlannedMeasure) -> str:
    """Return a ranking `row`'s needed capacity and increase, or its worst value."""
    needed, increase = format_traffic(row["needed_capacity"]), row["needed_increase"]
    if not measure.is_traffic:
        direction = "fall" if measure.has_floor else "rise"
        return f"may {direction} to {format_load(row['must_carry'], measure)}"
    if not measure.is_additive:  # a utilisation is relative to the present capacity
        return format_number(increase, "+,.0%")
    return f"{needed} ({increase:+,.0%})" if increase else needed


def _find_later_limits(capacity_plan: CapacityPlan, ranked: pl.DataFrame) -> dict[str, str]:
    """Return, by cell of `ranked`, the other measures that run out and what each needs."""
    by_name = {measure.name: measure for measure, _ in capacity_plan.plan.measures}
    overloaded = capacity_plan.series_ranking.filter(IS_OVERLOADED)
    others = overloaded.join(capacity_plan.ranking, "row", how="anti")
    texts: dict[str, list[str]] = {}
    for row in others.join(ranked, "cell", how="semi").iter_rows(named=True):
        need = _format_required_capacity(row, by_name[row["measure"]])
        texts.setdefault(row["cell"], []).append(f"{row['measure']}, {row['quarter']}: {need}")
    return {cell: "; ".join(entries) for cell, entries in texts.items()}
