"""The summary that `peaks` prints."""

import polars as pl

from busyhour.reports.text import Table, format_traffic
from busyhour.stream.results.risk import is_at_risk, is_peak_current, rank_by_risk
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.stream.settings import ModelSettings
from busyhour.stream.zones import load_zone

MAX_ROWS = 15


def format_peak_summary(
    peaks: pl.DataFrame, level: float, model: ModelSettings, risk_threshold: float
) -> str:
    """Return the series that are most at risk or, with no capacities, the highest peaks.

    Args:
        peaks: The peak table, with one row for each series.
        level: The band's level, in percent.
        model: Gives the time zone and the measures.
        risk_threshold: The probability of overload from which a series is at risk.
    """
    watermark = estimate_network_watermark(peaks["origin"].dt.epoch("s").to_numpy()) or 0
    is_current = is_peak_current(peaks["busy_hour"].dt.epoch("s").to_numpy(), watermark)
    stale_count, peaks = int((~is_current).sum()), peaks.filter(is_current)
    with_capacity = peaks.drop_nulls("exceed_chance")
    if with_capacity.is_empty():
        title = (
            "The highest peaks of the next 24 hours. --capacity-file gives the risk of overload."
        )
        ranked = peaks.sort("peak", descending=True, maintain_order=True)
    else:
        probability = with_capacity["exceed_chance"].to_numpy()
        at_risk = with_capacity["series_id"].filter(is_at_risk(probability, risk_threshold))
        cells = {model.split_id(name)[0] for name in at_risk}
        all_cells = {model.split_id(name)[0] for name in with_capacity["series_id"]}
        title = (
            f"{len(cells):,} of {len(all_cells):,} cells with a capacity have a chance of "
            f"{risk_threshold:.0%} or more of exceeding it in the next 24 hours."
        )
        peak, capacity = with_capacity["peak"].to_numpy(), with_capacity["capacity"].to_numpy()
        ranked = with_capacity[rank_by_risk(probability, peak, capacity)]
    rows, timezone = ranked.head(MAX_ROWS).to_dicts(), load_zone(model.timezone)
    columns = {
        "series": [row["series_id"] for row in rows],
        "busy hour": [f"{row['busy_hour'].astimezone(timezone):%a %H:%M %Z}" for row in rows],
        "peak": [format_traffic(row["peak"]) for row in rows],
        f"{level:g}% band": [
            f"{format_traffic(row['lower'])} to {format_traffic(row['upper'])}" for row in rows
        ],
    }
    for header, name, formatter in (
        ("capacity", "capacity", format_traffic),
        ("chance", "exceed_chance", "{:.0%}".format),
        ("within", "hours_to_exceed", "{} h".format),
        ("channels", "channels", "{:,}".format),
    ):
        if any(row[name] is not None for row in rows):
            columns[header] = ["-" if row[name] is None else formatter(row[name]) for row in rows]
    table = Table(list(columns), list(zip(*columns.values(), strict=True)), text_columns=(0, 1))
    if stale_count:
        title += (
            f"\nNot listed: {stale_count:,} series that stopped so early that their peak has "
            "passed."
        )
    return f"{title}\n\n{table.to_text()}"
