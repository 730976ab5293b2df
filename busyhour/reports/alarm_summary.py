"""The summaries that `incidents` and `alarms` print."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import polars as pl

from busyhour.reports.text import Table, format_count, format_traffic
from busyhour.stream.records import SEVERITIES
from busyhour.stream.results.incidents.ranking import IS_OPEN, rank_incidents
from busyhour.stream.settings import ModelSettings
from busyhour.stream.zones import load_zone

MAX_ROWS = 10
_HEADERS = ("severity", "kind", "scope", "cells", "since", "hours", "expected", "actual", "change")


def format_incident_summary(incidents: pl.DataFrame, model: ModelSettings) -> str:
    """Return the counts and the most urgent rows of `incidents`, in the zone of `model`."""
    if incidents.is_empty():
        return "No incidents."
    separate = incidents.filter(pl.col("parent").is_null())
    severities = _format_counts(separate["severity"], reversed(SEVERITIES))
    title = f"{format_count(len(separate), 'incident')} ({severities or 'none separate'})"
    if child_count := len(incidents) - len(separate):
        title += f", and {child_count:,} that a wider one took over"
    return "\n\n".join([f"{title}.", *_format_tables(separate, model)])


def format_alarm_summary(
    alarms: pl.DataFrame, incidents: pl.DataFrame, model: ModelSettings
) -> str:
    """Return the counts of `alarms` and the most urgent of their `incidents`, in `model`'s zone."""
    if alarms.is_empty():
        return "No alarms."
    kinds = _format_counts(alarms["kind"], sorted(set(alarms["kind"])))
    incident_count = format_count(alarms["incident"].n_unique(), "incident")
    title = f"{format_count(len(alarms), 'alarm')} ({kinds}) in {incident_count}."
    referenced = incidents.join(alarms, on="incident", how="semi")
    return "\n\n".join([title, *_format_tables(referenced, model)])


def _format_counts(column: pl.Series, labels: Iterable[str]) -> str:
    counts = dict(column.value_counts().rows())
    return ", ".join(f"{counts[label]:,} {label}" for label in labels if label in counts)


def _format_tables(incidents: pl.DataFrame, model: ModelSettings) -> Iterable[str]:
    for title, condition in ("Open", IS_OPEN), ("Closed", ~IS_OPEN):
        if len(ranked := rank_incidents(incidents.filter(condition))):
            rows = [_format_row(row, model) for row in ranked.head(MAX_ROWS).iter_rows(named=True)]
            headers = [*_HEADERS, "note" if any(row[-1] for row in rows) else ""]
            table = Table(headers, rows, text_columns=(0, 1, 2, 4, len(_HEADERS)))
            extent = f", the first {MAX_ROWS} of {len(ranked):,}" if len(ranked) > MAX_ROWS else ""
            yield f"{title}, by severity and traffic lost{extent}:\n{table.to_text()}"


def _format_row(row: dict[str, Any], model: ModelSettings) -> list[str]:
    expected, actual = row["expected"], row["actual"]
    hours = row["end"] and (row["end"] - row["start"]) / timedelta(hours=1)
    notes = [row["measure"]] if row["measure"] else []
    if row["neighbour_count"]:
        notes.append(f"{format_count(row['neighbour_count'], 'neighbour')} took its traffic")
    if row["parent"]:
        notes.append("part of a wider incident")
    return [
        row["severity"],
        row["kind"],
        row["scope"],
        f"{row['cell_count']:,}",
        f"{row['start'].astimezone(load_zone(model.timezone)):%Y-%m-%d %H:%M %Z}",
        "-" if hours is None else f"{round(hours, 1):,g}",
        *(format_traffic(value) if expected or actual else "-" for value in (expected, actual)),
        f"{actual / expected - 1:+,.0%}" if expected else "-",
        "; ".join(notes),
    ]
