"""The sections of `plan`'s HTML report."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from busyhour.analysis.planning import CapacityPlan
from busyhour.reports.charts import (
    TEXT_COLOUR,
    TRAFFIC_AXIS,
    Trace,
    build_band,
    build_line,
    build_reference_line,
    get_colour,
    render_chart,
)
from busyhour.reports.page import (
    render_grid,
    render_headline,
    render_name_lists,
    render_note,
    render_section,
)
from busyhour.reports.plan_summary import (
    HAS_HIGH_WEEK,
    IS_OVERLOADED,
    build_notes,
    build_ranking_table,
    format_headline,
    format_limit,
    get_limited_measures,
    is_already_overloaded,
    pluralize_label,
    split_ranking,
)
from busyhour.reports.text import Html, Table, format_count, format_traffic
from busyhour.stream.planning.backtest import (
    OUTLIER_RATIO,
    SAMPLE_SIZE,
    OverloadScores,
    PlanErrors,
    backtest_plan,
)
from busyhour.stream.planning.capacity import format_quarters
from busyhour.stream.planning.risk import SUSTAINED_WEEKS
from busyhour.stream.planning.robust import WEEKS_PER_YEAR, compute_median
from busyhour.stream.time.hours import EPOCH_DATE

MAX_ROWS, MAX_SERIES_PLOTS, MAX_GROUP_PLOTS = 30, 8, 4
MAX_LISTED_NAMES = 5_000  # in one list; a browser is too slow to lay out more
HORIZON_RANGES = ((1, 4), (5, 13), (14, 26), (27, WEEKS_PER_YEAR))  # weeks ahead
_ERROR_HEADER = (
    *("weeks ahead", "error of the plan", "its bias", "error of the last month's mean"),
    *("of a trend line", "in the band"),
)
_LIMIT_COLOUR = get_colour(3)


def render_plan_sections(capacity_plan: CapacityPlan) -> Iterator[Html]:
    """Yield the report's sections for `capacity_plan`."""
    parts = split_ranking(capacity_plan)
    rated = {label: ranked for label, ranked in parts.items() if ranked["capacity"].count()}
    yield render_section(
        "Summary",
        render_headline(format_headline(capacity_plan)),
        *map(render_note, build_notes(capacity_plan)),
        *(_render_quarter_counts(capacity_plan, *part) for part in rated.items()),
        render_note(_describe_terms(capacity_plan)),
    )
    yield from _render_backtests(capacity_plan)
    for label, ranked in rated.items():
        yield from _render_quarters(capacity_plan, label, ranked)
    for label, ranked in parts.items():
        yield _render_ranking(capacity_plan, label, ranked)
    if lists := _list_other_series(capacity_plan, rated):
        yield render_section("Listed apart", render_name_lists(lists, MAX_LISTED_NAMES))


def _describe_terms(capacity_plan: CapacityPlan) -> str:
    text = "A load is the mean of a week's daily peaks. Dates are the Mondays of weeks."
    for measure, _ in capacity_plan.plan.measures:
        subject = f"The load of {measure.name}" if measure.name else "Each load"
        unit = capacity_plan.model.resolve_measure(measure.name).unit
        if unit and unit not in measure.name:
            text += f" {subject} is in {unit}."
        if measure.has_floor:
            text += f" {subject} is taken in the cell's busy hour, or else in its worst hour."
    if get_limited_measures(capacity_plan):
        text += (
            f" To run out is for the median plan to stay past the limit for {SUSTAINED_WEEKS} "
            "weeks. The first high week is the date by which one week past it is more likely than "
            "not."
        )
    return (
        f"{text} With the needed capacity, the top of the {capacity_plan.model.level:g}% band "
        "stays within the limit until the plan ends."
    )


def _label_quarters(capacity_plan: CapacityPlan) -> dict[str, str]:
    """Return each quarter's heading, which marks a quarter that the plan covers only in part."""
    mondays = pl.Series(capacity_plan.mondays)
    quarters, week = format_quarters(mondays), timedelta(weeks=1)
    extended = format_quarters(pl.Series([mondays[0] - week, mondays[-1] + week])).to_list()
    return {
        name: f"{name} (part: {format_count(int((quarters == name).sum()), 'week')})"
        if name in extended
        else name
        for name in quarters.unique(maintain_order=True)
    }


def _render_quarter_counts(capacity_plan: CapacityPlan, label: str, ranked: pl.DataFrame) -> Html:
    headings, plural = _label_quarters(capacity_plan), pluralize_label(label)
    quarters = [ranked.filter(pl.col("quarter") == name) for name in headings]
    counts = np.array([*map(len, quarters)])
    columns = {
        "quarter": [*headings.values()],
        f"{plural} that run out": [f"{count:,}" for count in counts],
        "in all by its end": [f"{count:,}" for count in counts.cumsum()],
    }
    # Groups may contain each other, so their capacities cannot be added up.
    overloaded = capacity_plan.series_ranking.filter(
        IS_OVERLOADED, pl.col("row") < capacity_plan.plan.series_count
    )
    increase = (pl.col("needed_capacity") - pl.col("capacity")).sum()
    for measure in get_limited_measures(capacity_plan):
        if measure.is_additive and label != "group":
            rows = overloaded.filter(pl.col("measure").fill_null("") == measure.name)
            columns[f"{measure.name} capacity to add".strip()] = [
                format_traffic(rows.join(quarter, "cell", how="semi").select(increase).item())
                for quarter in quarters
            ]
    tick_labels = [name + " (part)" * (name != heading) for name, heading in headings.items()]
    bars: Trace = {"type": "bar", "x": tick_labels, "y": counts, "name": plural}
    bars |= {"text": [f"{count:,}" for count in counts], "textposition": "outside"}
    bars |= {"marker": {"color": get_colour(0)}, "cliponaxis": False}
    axis = {"visible": False, "range": [0, 1.15 * max(counts.max(), 1)]}
    caption = f"{plural.capitalize()} that run out, by quarter"
    return render_grid(
        [
            render_chart(caption, [bars], {"type": "category"}, axis, height=200),
            Table(list(columns), list(zip(*columns.values(), strict=True))).to_html(),
        ]
    )


def _render_quarters(
    capacity_plan: CapacityPlan, label: str, ranked: pl.DataFrame
) -> Iterator[Html]:
    """Yield a section for each quarter in which any of `ranked` runs out."""
    for name, heading in _label_quarters(capacity_plan).items():
        if (rows := ranked.filter(pl.col("quarter") == name)).is_empty():
            continue
        notes = []
        if already_count := len(rows.filter(is_already_overloaded(capacity_plan))):
            notes.append(f"Past the limit from the plan's first week: {already_count:,}.")
        if len(rows) > MAX_LISTED_NAMES:
            notes.append(f"These are the first {MAX_LISTED_NAMES:,}. The ranking file has all.")
        noun = label if len(rows) == 1 else pluralize_label(label)
        # The header is repeated on each printed page, so it names the quarter.
        table = build_ranking_table(capacity_plan, rows[:MAX_LISTED_NAMES], f"{label}, {name}")
        title = f"{heading}: {len(rows):,} {noun} to expand"
        yield render_section(title, *map(render_note, notes), table.to_html())


def _render_ranking(capacity_plan: CapacityPlan, label: str, ranked: pl.DataFrame) -> Html:
    """Return plots of the top of `ranked`, and a table of the first rows that no quarter lists."""
    plural, candidates = pluralize_label(label), ranked.filter(~IS_OVERLOADED)
    if ranked["capacity"].count():
        title, description = f"The most urgent {plural}", "that do not run out, the closest first"
    elif label == "group":
        title, description = "Groups", "by load"
        ranked = candidates = ranked.sort("measure", -pl.col("load"))
    else:
        title, description = "The fastest growing", "by growth"
    max_rows = max(MAX_ROWS // max(candidates["measure"].n_unique(), 1), 5)
    top_rows = candidates.filter(pl.int_range(pl.len()).over("measure") < max_rows)
    plotted = ranked["row"][: MAX_GROUP_PLOTS if label == "group" else MAX_SERIES_PLOTS]
    table = (
        render_note(f"{len(top_rows):,} of {len(candidates):,} {plural} {description}:"),
        build_ranking_table(capacity_plan, top_rows, label).to_html(),
    )
    return render_section(
        title,
        render_note("In the plots, the plan's median continues the past loads."),
        render_grid(_plot_series(capacity_plan, row) for row in plotted),
        *(table if len(candidates) else ()),
    )


def _list_other_series(
    capacity_plan: CapacityPlan, rated: dict[str, pl.DataFrame]
) -> dict[str, list[str]]:
    """Return the non-empty lists of the series that no quarter has, by heading."""
    plan = capacity_plan.plan
    lists = {
        "Likely to pass the limit in a single week, without staying past it": sorted(
            name for ranked in rated.values() for name in ranked.filter(HAS_HIGH_WEEK)["series_id"]
        ),
        "Stopped, and not planned": [
            f"{name} (last week {EPOCH_DATE.date() + timedelta(weeks=day // 7)})" if day else name
            for name, day in plan.stopped.items()
        ],
        "Too new or too sparse to plan": plan.incomplete,
    }
    return {f"{heading}: {len(names):,}": names for heading, names in lists.items() if names}


def _plot_series(capacity_plan: CapacityPlan, row: int) -> Html:
    loads = capacity_plan.history.loads[row, -2 * WEEKS_PER_YEAR :]
    limit = float(capacity_plan.limit[row])
    past = capacity_plan.history.get_week_starts(np.arange(1 - len(loads), 1)).astype(str).tolist()
    future, forecast = capacity_plan.mondays.astype(str).tolist(), capacity_plan.forecast[row]
    lower, upper = capacity_plan.lower[row], capacity_plan.upper[row]
    is_sparse = bool(np.isnan(loads).mean() > 0.2)
    no_legend = {"showlegend": False}
    traces = [
        build_line(past, loads, "load", TEXT_COLOUR, markers=is_sparse, width=1.2) | no_legend,
        build_line(future, forecast, "plan", get_colour(0), markers=len(future) < 3) | no_legend,
        *build_band(future, lower, upper, f"{capacity_plan.model.level:g}% band", get_colour(0)),
    ]
    # Cap the y-axis, so that an outlier week, a high limit or a wide band does not dominate it.
    typical_load = max(float(compute_median(loads)), float(forecast.max()))
    y_max = min(np.nanmax([*loads, *upper, limit]), OUTLIER_RATIO * typical_load or 1)
    shapes = []
    if limit >= 0:
        measure = next(measure for measure, rows in capacity_plan.plan.measures if row in rows)
        label = format_limit(capacity_plan, measure)
        traces.append(build_line(future[:1], [limit], label, _LIMIT_COLOUR, dash="dash"))
        shapes.append(build_reference_line("y", limit, _LIMIT_COLOUR, "dash"))
    y = TRAFFIC_AXIS | {"range": [0, 1.05 * float(y_max)]}
    return render_chart(
        capacity_plan.names[row], traces, {"type": "date"}, y, height=215, shapes=shapes
    )


def _render_backtests(capacity_plan: CapacityPlan) -> Iterator[Html]:
    """Yield a section for each measure of `capacity_plan` that has limits, or else for each."""
    limited, weeks = get_limited_measures(capacity_plan), capacity_plan.request.weeks
    level = capacity_plan.model.level
    for measure, rows in capacity_plan.plan.measures:
        if limited and measure not in limited:
            continue
        is_series, has_limit = (
            rows < capacity_plan.plan.series_count,
            capacity_plan.limit[rows] >= 0,
        )
        scores_groups = has_limit.any() and not has_limit[is_series].any()
        scored = rows[has_limit if scores_groups else is_series]
        errors, overloads = backtest_plan(
            capacity_plan.history.loads[scored], capacity_plan.limit[scored], weeks, level, measure
        )
        title = "How well this method did here" + (f": {measure.name}" if measure.name else "")
        if errors is None:
            note = "The history is too short, or has too little traffic, to backtest."
            yield render_section(title, render_note(note))
            continue
        noun = "groups" if scores_groups else "series"
        sample = f" of a sample of {SAMPLE_SIZE} {noun}" if len(scored) > SAMPLE_SIZE else ""
        yield render_section(
            title,
            render_headline(_describe_errors(errors, weeks)),
            *([render_note(_describe_overloads(overloads, noun))] if has_limit.any() else []),
            _build_error_table(errors).to_html(),
            render_note(
                f"The plans start from up to four dates in the last year{sample}, each using only "
                "earlier data and no growth override. Errors are relative to the recent load, and "
                f"a negative bias means too low. The {level:g}% band held "
                f"{errors.in_band.mean():.0%} of the weeks. The trend line is fitted to 26 weeks. "
                f"Weeks of over {OUTLIER_RATIO} times the recent load are excluded."
            ),
        )


def _describe_errors(errors: PlanErrors, weeks: int) -> str:
    tested_weeks, bias = int(errors.ahead.max()), float(errors.bias.mean())
    untested = f" Weeks {tested_weeks + 1} to {weeks} are untested." if tested_weeks < weeks else ""
    direction = f"{abs(bias):.1%} too {'high' if bias > 0 else 'low'}"
    return (
        f"Tested 1 to {tested_weeks} weeks ahead, earlier plans were off by "
        f"{errors.plan.mean():.1%}, against {errors.last_month.mean():.1%} for the last month's "
        f"mean. On average they were {direction}.{untested}"
    )


def _describe_overloads(scores: OverloadScores, noun: str) -> str:
    predicted_count = scores.hit_count + scores.false_count
    if not predicted_count + scores.missed_count:
        return (
            f"None of the {noun} ran out in the tested weeks, and no earlier plan said one would."
        )
    calls, timing = format_count(predicted_count, "run-out call"), ""
    if np.isfinite(scores.median_delay):
        delay = round(scores.median_delay)
        offset = f"{format_count(abs(delay), 'week')} {'later' if delay > 0 else 'earlier'} than"
        timing = f", typically {offset if delay else 'in the week'} planned"
    return (
        f"Against today's limits, earlier plans made {calls} "
        f"within the tested weeks. Came true: {scores.hit_count:,}{timing}. Did not: "
        f"{scores.false_count:,}. Ran out with no call: {scores.missed_count:,}. Each earlier plan "
        "counts separately."
    )


def _build_error_table(errors: PlanErrors) -> Table:
    rows, formats = [], (".1%", "+z.1%", ".1%", ".1%", ".0%")
    for first, last in HORIZON_RANGES:
        if (mask := (first <= errors.ahead) & (errors.ahead <= last)).any():
            means = (scores[mask].mean() for scores in errors[1:])
            rows.append(
                [
                    f"{first} to {errors.ahead[mask].max()}",
                    *map(format, means, formats, strict=True),
                ]
            )
    return Table(_ERROR_HEADER, rows)
