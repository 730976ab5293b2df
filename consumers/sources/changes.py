"""Applies the network's declared changes to the traffic that a source has read."""

from dataclasses import replace
from datetime import datetime, time

import numpy as np

from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.lineage import advance_renames, get_lineage
from busyhour.stream.zones import load_zone


def apply_changes(traffic: Traffic) -> Traffic:
    """Return `traffic` under current ids, without the records of cells that had ended.

    Where a cell has a record under two ids at the same time, the current id's is retained.
    """
    if not traffic.model.changes:
        return traffic
    model = advance_renames(traffic.model, int(traffic.time[-1]))
    lineage, notes = get_lineage(model), traffic.report.notes
    notes += _describe_unknown_ids(traffic)
    names, series, rows = traffic.names, traffic.series, None
    if renamed := lineage.rename_records(names, series, traffic.time):
        names, series = renamed
        is_current = np.isin(traffic.names, names)[traffic.series]
        rows = np.lexsort((is_current, series, traffic.time))
        rows = rows[np.r_[(np.diff(series[rows]) != 0) | (np.diff(traffic.time[rows]) != 0), True]]
    if lineage.end_times:
        is_live = traffic.time < lineage.get_end_times(names)[series]
        if is_live.any() and not is_live.all():  # traffic is never empty: a shard drops the rest
            notes.append(
                f"Ignored {(~is_live).sum():,} records of retired or split cells, such as "
                f"{names[series[is_live.argmin()]]!r}"
            )
            rows = np.flatnonzero(is_live) if rows is None else rows[is_live[rows]]
    traffic = replace(
        traffic,
        model=model,
        groups=lineage.extend_groups(traffic.groups),
        capacities=lineage.rename_keys(traffic.capacities),
    )
    if rows is None:
        return traffic
    is_used = np.bincount(series := series[rows], minlength=len(names)) > 0
    return replace(
        traffic,
        names=[names[code] for code in np.flatnonzero(is_used).tolist()],
        series=(is_used.cumsum(dtype=np.int32) - 1)[series],
        time=traffic.time[rows],
        value=traffic.value[rows],
        repeat_shift=None if traffic.repeat_shift is None else traffic.repeat_shift[rows],
    )


def _describe_unknown_ids(traffic: Traffic) -> list[str]:
    """Return a warning if a change within the period of `traffic` names a cell that it lacks."""
    zone, cells = load_zone(traffic.model.timezone), set[str | None]([None])
    cells.update(traffic.model.split_id(name)[0] for name in traffic.names)
    unknown = {
        str(name)
        for change in traffic.model.changes
        if traffic.time[0]
        < datetime.combine(change.date, time(), zone).timestamp()
        <= traffic.time[-1]
        for name in {change.series_id, change.successor} - cells
    }
    if not unknown:
        return []
    return [f"The changes have ids with no traffic: {len(unknown):,}, such as {min(unknown)!r}"]
