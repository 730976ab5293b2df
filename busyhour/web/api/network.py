"""The API's responses about the whole network, and about a shard's regimes."""

from dataclasses import asdict

import numpy as np

from busyhour.consumers.schema.forecast_message import to_datetime
from busyhour.consumers.viewer.view import View
from busyhour.stream.records import ANOMALY_THRESHOLD
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.stream.summary import ShardSummary
from busyhour.web.api.values import JsonResponse, build_hourly_rows

_TOTAL_FIELDS = {"actual": "actual", "forecast": "mean", "day_ahead": "day_ahead"}


def get_network(
    view: View, status: NetworkStatus, timezone: str | None, past_hours: int
) -> JsonResponse:
    """Return the network's counts, total traffic and accuracy.

    Args:
        view: The locked view.
        status: Its status.
        timezone: The zone to display; None for that of the workers.
        past_hours: The number of past hours of the total.
    """
    group_index, shards = status.group_index, _get_live_shards(view, status)
    summaries = [view.reports[shard].summary for shard in shards]
    incidents = status.incidents
    flags = {
        "cells": np.ones(len(status), np.bool_),
        "with_capacity": status.latest_fields["capacity"] >= 0,
        "at_risk": status.at_risk,
        "anomalous": status.anomalous,
        "anomalous_today": np.abs(status.worst_anomaly[0]) >= ANOMALY_THRESHOLD,
        "silent": status.silent,
    }
    return {name: group_index.count_cells(flagged) for name, flagged in flags.items()} | {
        "file": view.feed.file,
        "timezone": timezone or next((summary.timezone for summary in summaries), "UTC"),
        "horizon": view.store.horizon if len(status) else None,
        "history_hours": view.settings.history_hours,
        "connected": view.feed.connected,
        "connecting": not (view.feed.connected or view.feed.has_failed),
        "loading": view.feed.loading,
        "refused": view.store.rejected_count,
        "clock": None if status.watermark is None else to_datetime(status.watermark),
        "series": len(status),
        "at_risk_chance": view.settings.at_risk_chance,
        "incidents": len(incidents),
        "open_incidents": incidents["end"].null_count(),
        "shards": shards,
        "totals": group_index.totals["group"].gather(group_index.network_rows).to_list(),
        "groups": group_index.count_groups() if view.groups else None,
        "hours": _get_network_hours(view, status, past_hours) if len(status) and past_hours else [],
        "accuracy": _compute_accuracy(summaries),
    }


def get_regimes(view: View, status: NetworkStatus, shard: str | None) -> JsonResponse | None:
    """Return the regimes of `shard`, counted in `status`; None if `view` has no report of it."""
    shard = shard or next(iter(_get_live_shards(view, status)), "")
    if (report := view.reports.get(shard)) is None:
        return None
    # Counted from the newest forecasts, as the list of a regime's series is.
    in_shard = status.shard == view.store.shards.get(shard, -1)
    series_regimes = status.latest_fields["regime"][in_shard]
    cell_regimes = series_regimes[status.group_index.is_first_measure[in_shard]]
    regimes = [
        asdict(summary)
        | {
            "series": int((series_regimes == summary.regime).sum()),
            "cells": int((cell_regimes == summary.regime).sum()),
        }
        for summary in report.regimes
    ]
    return {"shard": shard, "feature_weights": report.summary.feature_weights, "regimes": regimes}


def _get_network_hours(view: View, status: NetworkStatus, past_hours: int) -> list[JsonResponse]:
    hours = range(status.hour - min(past_hours, view.store.history_hours) + 1, status.hour + 25)
    network_total = view.get_group_timelines((0,))
    timelines = network_total.get_timelines(_TOTAL_FIELDS.values(), hours, status.origin)
    columns = {name: timelines[field][:, 0] for name, field in _TOTAL_FIELDS.items()}
    return build_hourly_rows(hours, status.phase, columns)


def _get_live_shards(view: View, status: NetworkStatus) -> list[str]:
    """Return the shards with a report and series. The topic retains reports of old inputs."""
    sizes = np.bincount(status.shard, minlength=len(view.store.shards))
    live = (name for name, code in view.store.shards.items() if sizes[code])
    return sorted(
        (name for name in live if name in view.reports), key=lambda name: (len(name), name)
    )


def _compute_accuracy(summaries: list[ShardSummary]) -> list[JsonResponse]:
    """Return the mean of the shards' running accuracy, weighted by their series counts."""

    def compute_mean(field: str, step: int) -> float:
        total = weight = 0.0
        for summary in summaries:
            values = getattr(summary, field)
            if step < len(values) and np.isfinite(values[step]):
                total, weight = total + summary.series * values[step], weight + summary.series
        return round(total / weight, 5) if weight else np.nan

    return [
        {"horizon": step + 1}
        | {field: compute_mean(field, step) for field in ("error", "baseline_error", "coverage")}
        for step in range(max((len(summary.error) for summary in summaries), default=0))
    ]
