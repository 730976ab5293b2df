"""The network's changes as they apply to an input topic, whose partitions do not share state."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time
from itertools import batched
from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.changes import NetworkChange
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.time.hours import HISTORY_HOURS, SECONDS_PER_HOUR
from busyhour.stream.zones import load_zone

_SERIES_PER_BATCH = 2000


class _StoredSeries(NamedTuple):
    stored_cell: str
    current_cell: str
    times: Int64Array
    """The start of each hour with traffic, in the four weeks up to the shard's watermark."""


def select_changes(
    changes: Sequence[NetworkChange], prefix: str, keep_prefix: bool = False
) -> tuple[NetworkChange, ...]:
    """Return the `changes` of the cells with the id `prefix`, without it unless `keep_prefix`."""
    removed = "" if keep_prefix else prefix
    return tuple(
        change.model_copy(
            update={
                "series_id": change.series_id.removeprefix(removed),
                "successor": change.successor and change.successor.removeprefix(removed),
            }
        )
        for change in changes
        if change.series_id.startswith(prefix)
    )


def rename_records(records: Records, model: ModelSettings) -> Records:
    """Return `records` with the ids that are current under the changes in `model`."""
    renamed = model.changes and get_lineage(model).rename_records(
        records.names, records.series, records.time
    )
    return replace(records, names=renamed[0], series=renamed[1]) if renamed else records


def count_stored_hours(shard: ShardSet, model: ModelSettings) -> Counter[str]:
    """Return how many recent hours `shard` holds of each cell that `model` renames or splits.

    A parent's hours before a split also count for its successors.
    """
    lineage, hour_counts = get_lineage(model), Counter[str]()
    related_cells = lineage.get_related_cells()
    successors: dict[str, list[tuple[str, int]]] = {}
    for successor, (*_, split) in lineage.splits.items():
        successors.setdefault(split.parent, []).append((successor, split.time))
    for _, cell, times in _iter_stored_series(shard, model, related_cells):
        hour_counts[cell] += len(times)
        if cell in lineage.splits and (times < lineage.splits[cell][-1].time).any():
            hour_counts[cell] += HISTORY_HOURS  # it has a past of its own, so it inherits nothing
        for successor, split_time in successors.get(cell, ()):
            hour_counts[successor] += int((times < split_time).sum())
    return hour_counts


def find_rerouted_cells(
    shard: ShardSet, model: ModelSettings, routes: Mapping[str, int], partition_number: int
) -> dict[str, str]:
    """Return the current id, by stored id, of each cell that another shard continues.

    Two shards hold a cell only if a change was declared after its successor's first record.

    Args:
        shard: The shard, under its previous changes.
        model: The settings with the new changes.
        routes: The partition of each routed cell, by current id.
        partition_number: The shard's partition.
    """
    cells = {cell for cell, number in routes.items() if number != partition_number}
    return {stored: current for stored, current, _ in _iter_stored_series(shard, model, cells)}


def retire_cells(model: ModelSettings, cells: Collection[str], timestamp: int) -> ModelSettings:
    """Return `model` with `cells`, which are current ids, retired on the day of `timestamp`."""
    zone, lineage = load_zone(model.timezone), get_lineage(model)
    day = datetime.fromtimestamp(timestamp, zone).date()
    before_day = int(datetime.combine(day, time(), zone).timestamp()) - 1
    retirements = [
        NetworkChange(date=day, change="retire", series_id=lineage.get_past_id(cell, before_day))
        for cell in sorted(cells)
    ]
    return model.model_copy(update={"changes": (*model.changes, *retirements)})


def _iter_stored_series(
    shard: ShardSet, model: ModelSettings, cells: Collection[str]
) -> Iterator[_StoredSeries]:
    """Yield the series of `shard` whose current cell id under `model` is one of `cells`."""
    if not cells:
        return
    previous, lineage = get_lineage(shard.settings), get_lineage(model)
    candidates = {*cells, *previous.get_related_cells(), *(c.series_id for c in model.changes)}
    names = [name for name in shard.names if previous.split_id(name)[0] in candidates]
    offsets = SECONDS_PER_HOUR * np.arange(1 - HISTORY_HOURS, 1)
    start_time = (shard.watermark or 0) + offsets[0]
    for batch_names in batched(names, _SERIES_PER_BATCH, strict=False):
        latest, traffic = shard.get_recent_history(batch_names, HISTORY_HOURS)
        for code, origin, values in zip(latest.series, latest.origin, traffic, strict=True):
            stored_cell = previous.split_id(latest.names[code])[0]
            cell = lineage.get_current_id(previous.get_past_id(stored_cell, origin), origin)
            if cell in cells:
                times = (origin + offsets)[~np.isnan(values)]
                yield _StoredSeries(stored_cell, cell, times[times >= start_time])
