"""Gives the successors of a split their parent's past loads, scaled to their own level."""

from collections.abc import Sequence

import numpy as np

from busyhour.stream.lineage import get_lineage
from busyhour.stream.planning.robust import FloatArray, compute_median
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import EPOCH_DATE

_FITTED_WEEKS = 3  # on each side of a split


def inherit_daily_loads(
    daily: FloatArray, first_day: int, names: Sequence[str], model: ModelSettings
) -> None:
    """Replace each successor's days before its split.

    Args:
        daily: Busy-hour values as (days, series), with NaN where missing. Updated in place.
        first_day: The day number of its first row.
        names: The series ids.
        model: Supplies the changes.
    """
    lineage = get_lineage(model)
    if not lineage.splits:
        return
    columns = {name: column for column, name in enumerate(names)}
    successions = sorted(
        ((split.day - EPOCH_DATE.date()).days - first_day, split.parent + suffix, column)
        for column, (cell, suffix) in enumerate(map(lineage.split_id, names))
        for split in lineage.splits.get(cell, ())
    )
    for day in sorted({day for day, _, _ in successions if 0 < day < len(daily)}):
        # A parent may also be a successor, so all pasts are read before any is replaced.
        pasts = {
            column: daily[:day, columns[parent]].copy()
            for split_day, parent, column in successions
            if split_day == day and parent in columns
        }
        for column, past in pasts.items():
            if ratio := _estimate_ratio(past, daily[day:, column]):
                daily[:day, column] = ratio * past


def _estimate_ratio(past: FloatArray, successor: FloatArray) -> float | None:
    """Return the median ratio of `successor`'s first days to `past`'s last such weekdays."""
    (days,) = np.nonzero(successor > 0)
    # The last day may be incomplete, and the first may precede the split in part.
    days = days[:-1] if len(days) > 1 else days
    days = (days[1:] if len(days) > 1 else days)[: 7 * _FITTED_WEEKS]
    padded = np.pad(past, (7 * _FITTED_WEEKS, 0), constant_values=np.nan)
    by_weekday = compute_median(padded[-7 * _FITTED_WEEKS :].reshape(-1, 7).T)
    days = days[by_weekday[days % 7] > 0]
    return float(np.median(successor[days] / by_weekday[days % 7])) if len(days) else None
