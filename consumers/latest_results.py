"""The forecasts and totals from each series' newest hour. Nothing here changes a shard's state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from busyhour.consumers.schema.id_matching import match_groups
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import Forecasts, concat_forecasts
from busyhour.stream.results.aggregation import GroupAggregator, Totals
from busyhour.stream.results.groups import Groups, build_grouping
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.stream.sharding.shard_set import ShardSet

FORECAST_HOURS_PER_BATCH = 1_500_000  # bounds the memory of one batch's forecasts


def iter_latest_forecasts(
    shard: ShardSet, names: Sequence[str], levels: Sequence[float]
) -> Iterator[Forecasts]:
    """Yield `forecast_latest(shard, names, levels)` in chunks of bounded size."""
    chunk_size = FORECAST_HOURS_PER_BATCH // shard.settings.horizon
    for start in range(0, len(names), chunk_size):
        yield forecast_latest(shard, names[start : start + chunk_size], levels)


def forecast_latest(shard: ShardSet, names: Sequence[str], levels: Sequence[float]) -> Forecasts:
    """Return the forecast from each series' last hour, open or closed. Change no state.

    Args:
        shard: The model.
        names: The series, in the order of the rows. One with no hour yet has no row.
        levels: The bands' levels, in percent. The first gives `lower` and `upper`.
    """
    is_default_level = levels[0] == shard.settings.level
    shard.add_bands(levels[1:] if is_default_level else levels)
    try:
        forecasts = shard.forecast_latest(names)
        if shard.settings.interval_minutes < 60:
            provisional = shard.forecast_provisional(names)
            forecasts = concat_forecasts([forecasts, provisional], forecasts.names)
    finally:
        shard.add_bands(())
    last_rows = {forecasts.names[code]: n for n, code in enumerate(forecasts.series.tolist())}
    rows = np.array([last_rows[name] for name in names if name in last_rows], np.int64)
    forecasts = forecasts.select_rows(rows)
    if is_default_level:
        return forecasts
    edges = forecasts.further_bands
    return replace(forecasts, lower=edges[:, 0], upper=edges[:, 1], further_bands=edges[:, 2:])


def build_aggregator(
    shard: ShardSet, groups: Groups, label: str, band_count: int, incoming_names: Sequence[str] = ()
) -> tuple[GroupAggregator, str]:
    """Return an aggregator of totals, and a warning if some ids in `groups` match no series.

    Args:
        shard: The model.
        groups: The groups of each series.
        label: What the warning calls `groups`.
        band_count: How many bands the forecasts have.
        incoming_names: The series of traffic that is yet to be processed.
    """
    names: Sequence[str] = sorted({*incoming_names, *shard.names})
    groups = get_lineage(shard.settings).extend_groups(groups)
    groups, warning = match_groups(groups, names, shard.settings.measures, label)
    grouping = build_grouping(names, shard.settings.measures, groups, shard.settings)
    if names == incoming_names:  # with the same object, forecasts need no lookup by name
        names = incoming_names
    return GroupAggregator(names, grouping, shard.settings.horizon, band_count), warning


def sync_aggregator(
    shard: ShardSet, aggregator: GroupAggregator, levels: Sequence[float]
) -> int | None:
    """Give `aggregator` its missing forecasts from `shard`, at `levels`, and a week of traffic.

    Return the network's watermark, or None if there is no forecast.
    """
    missing_names = aggregator.find_without_forecast(shard.names)
    for forecasts in iter_latest_forecasts(shard, missing_names, levels):
        aggregator.update_latest(forecasts)
    origin = estimate_network_watermark(aggregator.origins)
    if origin is not None:
        aggregator.load_history(shard.names, shard.get_traffic, origin)
    return origin


def compute_latest_totals(
    shard: ShardSet, aggregator: GroupAggregator, levels: Sequence[float]
) -> Totals:
    """Return the totals of `aggregator` from the newest hour of `shard`, at `levels`."""
    return aggregator.compute_totals(sync_aggregator(shard, aggregator, levels) or 0)
