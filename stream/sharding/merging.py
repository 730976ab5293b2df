"""Combines the forecasts and the summaries of several shards."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from busyhour.stream.records import Forecasts, concat_forecasts
from busyhour.stream.shard import Shard
from busyhour.stream.summary import RegimeSummary, ShardSummary

_SUMMED_FIELDS = (
    "series",
    "records",
    "hours_closed",
    "series_retired",
    "leaves",
    "regimes",
    "refreshes",
    "reclusterings",
    "drifts",
    "refresh_seconds",
)


def merge_forecasts(chunks: Sequence[Forecasts], names: Sequence[str]) -> Forecasts:
    """Interleave the shards' `chunks` by origin and by index in `names`, as a file is sorted.

    The rows of each series stay in order.
    """
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    forecasts = concat_forecasts(chunks, names)
    if len(chunks) == 1:
        return forecasts
    origins = np.concatenate([np.maximum.accumulate(chunk.origin) for chunk in chunks])
    return forecasts.select_rows(np.lexsort((forecasts.series, origins)))


def merge_summaries(summaries: Sequence[ShardSummary]) -> ShardSummary:
    """Return the sum of the counters in `summaries`, and the mean of the rest, by series count."""
    if len(summaries) == 1:
        return summaries[0]
    columns = {
        field.name: [getattr(summary, field.name) for summary in summaries]
        for field in fields(ShardSummary)
    }

    def compute_mean(values: Sequence[Any]) -> Any:
        known = np.ma.fix_invalid(values, fill_value=0)
        return np.ma.filled(np.ma.average(known, 0, np.maximum(columns["series"], 1)), np.nan)

    merged: dict[str, Any] = {name: sum(columns[name]) for name in _SUMMED_FIELDS}
    for name in "threshold", "error", "baseline_error", "coverage":
        merged[name] = compute_mean(columns[name]).tolist()
    for name in "validity", "feature_weights":
        tables = columns[name]
        merged[name] = {
            key: float(compute_mean([table.get(key, np.nan) for table in tables]))
            for key in max(tables, key=len)
        }
    return replace(summaries[0], **merged, clock=max(filter(None, columns["clock"]), default=None))


def merge_regime_summaries(members: Sequence[tuple[str, int, Shard]]) -> list[RegimeSummary]:
    """Return the regimes of `members`, each a measure, its first regime id and its shard."""
    series_count = sum(len(shard) for *_, shard in members)
    return [
        replace(
            summary,
            regime=first_regime + summary.regime,
            name=f"{measure}: {summary.name}" if measure and len(members) > 1 else summary.name,
            share=summary.share * (len(shard) / series_count),
        )
        for measure, first_regime, shard in members
        for summary in shard.get_regime_summaries()
    ]
