"""The sections of `backtest`'s HTML report."""

from collections.abc import Iterator

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.analysis.backtest import Backtest
from busyhour.analysis.scoring import TRAFFIC, compute_metrics
from busyhour.consumers.sources.traffic import to_local_times
from busyhour.reports.backtest_summary import (
    LARGE_WAPE,
    LARGE_WAPE_RATIO,
    MIN_LARGE_WAPE,
    build_method_table,
    build_notes,
    classify_errors,
    format_headline,
    iter_comparisons,
    rank_series,
)
from busyhour.reports.charts import (
    TEXT_COLOUR,
    TRAFFIC_AXIS,
    build_band,
    build_line,
    build_reference_line,
    get_colour,
    render_chart,
)
from busyhour.reports.derived_summary import iter_derived_tables
from busyhour.reports.page import render_grid, render_headline, render_note, render_section
from busyhour.reports.text import Html, Table, format_number
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

MAX_PLOTS, MAX_ROWS = 3, 10
_HORIZON_AXIS = {"title": "hours ahead"}


def render_backtest_sections(backtest: Backtest) -> Iterator[Html]:
    """Yield the report's sections for `backtest`."""
    yield render_section(
        "Accuracy",
        render_headline(format_headline(backtest)),
        *map(render_note, build_notes(backtest)),
        render_note(
            "MASE is the mean absolute error over the series' usual change from one day to the "
            "next. WAPE is all the absolute error over all the traffic, and bias is the same with "
            "its sign. A median forecast runs low in total where traffic is spiky."
        ),
    )
    for tier, title, methods in iter_comparisons(backtest):
        curves = [
            compute_metrics(method.scores.by_horizon[tier:].sum(axis=0)) for method in methods
        ]
        lead_hours, charts = np.arange(backtest.model.horizon) + 1, []
        for name, style in (("MASE", ".2f"), ("WAPE", ".1%")):
            traces = [
                build_line(
                    lead_hours,
                    getattr(curve, name.lower()),
                    method.name,
                    get_colour(n),
                    markers=len(lead_hours) < 9,
                )
                for n, (method, curve) in enumerate(zip(methods, curves, strict=True))
            ]
            y = {"tickformat": style, "rangemode": "tozero"}
            charts.append(render_chart(f"{name} by horizon", traces, _HORIZON_AXIS, y, height=320))
        yield render_section(
            title, build_method_table(backtest, tier, methods).to_html(), render_grid(charts)
        )
    yield _render_coverage(backtest)
    for title, explanation, table in iter_derived_tables(backtest):
        yield render_section(title, render_note(explanation), table.to_html())

    best, worst = np.array_split(rank_series(backtest), 2)
    small, large = classify_errors(backtest)
    note = "Ranked by error relative to the better naive method. Below 1 is better than both."
    large_note = (
        f"Whatever the naive methods did, their WAPE is {LARGE_WAPE:.0%} or more, or at least "
        f"{MIN_LARGE_WAPE:.0%} and {LARGE_WAPE_RATIO} times that of the median series."
    )
    best_note = f"{note} A series is listed only if its WAPE is at most the median."
    sections = [
        ("Large errors", large_note, large),
        ("Worst series", note, worst[::-1]),
        ("Best series", best_note, best[np.isin(best, small)]),
    ]
    for title, explanation, order in sections if len(worst) else [("The series", note, best)]:
        if len(order):
            yield _render_series_ranking(backtest, title, explanation, order)


def _render_coverage(backtest: Backtest) -> Html:
    scores, level = backtest.methods[0].scores, backtest.model.level / 100
    metrics = compute_metrics(scores.by_horizon.sum(axis=0))
    lead_hours = np.arange(backtest.model.horizon) + 1
    fractions = {"inside": metrics.coverage, "above": metrics.above, "below": metrics.below}
    traces = [
        build_line(lead_hours, shares, name, get_colour(n), markers=len(lead_hours) < 9)
        for n, (name, shares) in enumerate(fractions.items())
    ]
    targets = [build_reference_line("y", level), build_reference_line("y", (1 - level) / 2)]
    shares = compute_metrics(scores.by_series[scores.by_series[:, TRAFFIC] > 0]).coverage
    counts, edges = np.histogram(shares, 50, (0, 1))
    bars = {"type": "bar", "x": edges[:-1] + 0.01, "y": counts, "name": "series"}
    bars["marker"] = {"color": get_colour(0)}
    percent = {"tickformat": ".0%", "range": [0, 1]}
    return render_section(
        f"The {backtest.model.level:g}% band",
        render_note("The share of hours inside and outside the band. Dotted lines are targets."),
        render_grid(
            [
                render_chart("By horizon", traces, _HORIZON_AXIS, percent, shapes=targets),
                render_chart(
                    "By series",
                    [bars],
                    percent | {"title": "hours inside the band"},
                    {"title": "series"},
                    shapes=[build_reference_line("x", level)],
                ),
            ]
        ),
    )


def _render_series_ranking(backtest: Backtest, title: str, note: str, order: Int64Array) -> Html:
    rows, relative = [], backtest.compute_relative_errors(backtest.methods[0])
    for series in order[:MAX_ROWS]:
        engine_metrics, *naive = (
            compute_metrics(m.scores.by_series[series]) for m in backtest.methods[:3]
        )
        mase = [format_number(metrics.mase, ".2f") for metrics in (engine_metrics, *naive)]
        shares = (
            format_number(engine_metrics.wape, ".1%"),
            format_number(engine_metrics.bias, "+z.1%"),
            format_number(engine_metrics.coverage, ".0%"),
        )
        rows.append(
            [backtest.names[series], f"{relative[series]:,.2f}", mase[0], *shares, *mase[1:]]
        )
    baseline_headers = [f"MASE of {method.name}" for method in backtest.methods[1:3]]
    length = min(backtest.model.horizon, HOURS_PER_DAY)
    # A stale series has no forecasts to plot.
    plottable = [s for s in order[:MAX_ROWS] if not np.isnan(backtest.curves.values[s]).all()]
    return render_section(
        title,
        render_note(note),
        Table(
            ["series", "error over naive", "MASE", "WAPE", "bias", "in band", *baseline_headers],
            rows,
        ).to_html(),
        render_note(
            f"The last days, with a new forecast every {length} h. "
            f"Times: {backtest.model.timezone}."
        ),
        *(_plot_series(backtest, series) for series in plottable[:MAX_PLOTS]),
    )


def _plot_series(backtest: Backtest, series: int) -> Html:
    forecast, lower, upper = backtest.curves.values[series].T
    history, actual = backtest.cases.history, np.full(len(forecast), np.nan)
    indices = history.hour[history.get_slice(series)] - backtest.curves.first_hour
    inside = (indices >= 0) & (indices < len(actual))
    actual[indices[inside]] = history.value[history.get_slice(series)][inside]
    hours = backtest.curves.first_hour + np.arange(len(actual))
    seconds = hours * SECONDS_PER_HOUR + backtest.origin_times[0] % SECONDS_PER_HOUR
    is_sparse = bool(np.isnan(actual).mean() > 0.2)
    x = to_local_times(seconds, backtest.model.timezone).dt.strftime("%F %R").to_list()
    traces = [
        *build_band(x, lower, upper, f"{backtest.model.level:g}% band", get_colour(0)),
        build_line(x, forecast, "forecast", get_colour(0)),
        build_line(x, actual, "traffic", TEXT_COLOUR, markers=is_sparse, width=1.1),
    ]
    return render_chart(
        backtest.names[series], traces, {"hoverformat": "%a %d %b %H:%M"}, TRAFFIC_AXIS, height=230
    )
