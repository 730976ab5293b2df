"""Summary text and tables of `backtest`, for both the terminal and the HTML report."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.analysis.backtest import ENGINE, Backtest, Method
from busyhour.analysis.scoring import ERROR, HOURS, SCALED_HOURS, compute_metrics
from busyhour.consumers.sources.read_report import format_timestamp
from busyhour.reports.text import Table, escape_unprintable, format_count, format_number
from busyhour.stream.time.hours import HOURS_PER_DAY

FAILURE_RATIO = 2  # times the error of the better naive method
# A WAPE is large from this value, or from this multiple of its measure's median if above the floor.
LARGE_WAPE, LARGE_WAPE_RATIO, MIN_LARGE_WAPE = 0.5, 2, 0.1


def rank_series(backtest: Backtest) -> Int64Array:
    """Return the series indices of `backtest` in ascending order of relative error.

    Series with less than a day of forecasts are excluded, because their noisy scores would occupy
    both extremes.
    """
    errors = backtest.compute_relative_errors(backtest.methods[0])
    hours = backtest.methods[0].scores.by_series[:, HOURS]
    min_hours = min(HOURS_PER_DAY * backtest.model.horizon, hours.max() / 4)
    (eligible,) = np.nonzero((hours >= min_hours) & (errors > 0))
    return eligible[np.argsort(errors[eligible], kind="stable")]


def classify_errors(backtest: Backtest) -> tuple[Int64Array, Int64Array]:
    """Return the ranked series of `backtest` with a small WAPE, and those with a large one.

    A small WAPE is at most its measure's median. The second array has the largest first.
    """
    ranked = rank_series(backtest)
    wape = pl.col("wape")
    median = wape.median().over("measure")
    is_large = wape >= (LARGE_WAPE_RATIO * median).clip(MIN_LARGE_WAPE, LARGE_WAPE)
    measures = [backtest.model.split_id(backtest.names[series])[1] for series in ranked]
    table = pl.DataFrame(
        {
            "series": ranked,
            "wape": compute_metrics(backtest.methods[0].scores.by_series[ranked]).wape,
            "measure": pl.Series(measures, dtype=pl.String),
        }
    )
    small, large = table.filter(wape <= median, ~is_large), table.filter(is_large).sort(-wape)
    return small["series"].to_numpy(), large["series"].to_numpy()


def format_headline(backtest: Backtest) -> str:
    """Return a summary of how the engine compares with the naive baselines in `backtest`."""
    if not len(order := rank_series(backtest)):
        return "No series has enough traffic to score."
    errors = backtest.compute_relative_errors(backtest.methods[0])[order]
    median = np.median(errors)
    headline = (
        f'Busyhour beat both "yesterday" and "last week" on {(errors < 1).sum():,} of '
        f"{len(order):,} series. On the median series, its error was {abs(median - 1):.0%} "
        f"{'lower' if median <= 1 else 'higher'} than the better of the two."
    )
    if failures := (errors >= FAILURE_RATIO).sum():
        headline += (
            f" It failed on {failures:,}, with at least twice that error: the worst is "
            f"{escape_unprintable(backtest.names[order[-1]])}, with {errors[-1]:,.1f} times."
        )
    if len(large := classify_errors(backtest)[1]):
        wape = compute_metrics(backtest.methods[0].scores.by_series[large[0]]).wape
        headline += (
            f" The error is large on {len(large):,}: the largest is "
            f"{escape_unprintable(backtest.names[large[0]])}, with a WAPE of {wape:,.0%}."
        )
    return headline


def build_notes(backtest: Backtest) -> list[str]:
    """Return notes on the forecasts that `backtest` scored and the series that it excluded."""
    sums = backtest.methods[0].scores.by_series
    scored, has_traffic = sums[:, HOURS] > 0, backtest.cases.weight > 0
    first, last = map(format_timestamp, backtest.origin_times[[0, -1]])
    lines = [
        f"Scored {format_count(int(backtest.is_origin.sum()), 'forecast')} of "
        f"{format_count(backtest.model.horizon, 'hour')}, from every observed hour of "
        f"{scored.sum():,} series between {first} and {last}."
    ]
    for excluded, template in (
        (scored & ~has_traffic, "The totals leave out {:,} series that carried no traffic then"),
        (
            scored & has_traffic & (sums[:, SCALED_HOURS] == 0),
            "MASE leaves out {:,} series with under a day of records, or the same every day",
        ),
    ):
        if excluded.any():
            example = escape_unprintable(backtest.names[excluded.argmax()])
            lines.append(f"{template.format(excluded.sum())}, such as {example}.")
    return [*lines, *map(escape_unprintable, backtest.rejections.describe().splitlines())]


def iter_comparisons(backtest: Backtest) -> Iterator[tuple[int, str, list[Method]]]:
    """Yield the tier, title and methods of each sample of `backtest`, largest first."""
    for tier in sorted({method.tier for method in backtest.methods}):
        size = (backtest.cases.tier >= tier).sum()
        title = f"A random sample of {size:,} series" if tier else "All series"
        yield tier, title, [method for method in backtest.methods if method.tier <= tier]


def build_method_table(backtest: Backtest, tier: int, methods: list[Method]) -> Table:
    """Return the metrics of `methods` on the series of `backtest` in the sample `tier`."""
    mask = (backtest.cases.tier >= tier) & (backtest.cases.weight > 0)
    records = np.diff(backtest.cases.history.starts)
    engine_sums, rows = methods[0].scores.by_series[mask], []
    for method in methods:
        sums, has_band = method.scores.by_series[mask], method.name == ENGINE
        metrics = compute_metrics(sums.sum(axis=0))
        scored_count = (engine_sums[:, HOURS] > 0).sum().clip(1)
        win_rate = (engine_sums[:, ERROR] < sums[:, ERROR]).sum() / scored_count
        share = records[mask].sum() / records[backtest.cases.tier >= method.tier].sum()
        rows.append(
            [
                method.name,
                format_number(metrics.mase, ".3f"),
                format_number(metrics.wape, ".1%"),
                format_number(metrics.bias, "+z.1%"),
                format_number(metrics.coverage, ".1%") if has_band else "-",
                f"{method.seconds * share:.3f}",
                "-" if has_band else f"{win_rate:.0%} of series",
            ]
        )
    band = f"in {backtest.model.level:g}% band"
    return Table(["method", "MASE", "WAPE", "bias", band, "CPU seconds", "beaten on"], rows)


def build_series_frame(backtest: Backtest) -> pl.DataFrame:
    """Return the metrics of `backtest`, with one row per scored series and method."""
    frames, names = [], pl.Series(backtest.names, dtype=pl.String)
    for method in backtest.methods:
        sums = method.scores.by_series
        metrics = compute_metrics(sums)
        frame = pl.DataFrame(
            {
                "series_id": names,
                "method": method.name,
                "hours_scored": sums[:, HOURS].astype(np.int64),
                "mase": metrics.mase,
                "wape": metrics.wape,
                "bias": metrics.bias,
                "coverage": metrics.coverage if method.name == ENGINE else np.nan,
                "relative_error": backtest.compute_relative_errors(method),
            }
        )
        frames.append(frame.filter(pl.col("hours_scored") > 0))
    rows = pl.concat(frames).sort("series_id", maintain_order=True)
    return rows.with_columns(pl.col(pl.Float64).round(5).fill_nan(None))
