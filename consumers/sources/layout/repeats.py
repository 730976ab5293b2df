"""Resolution of records that have the same series and time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.sources.layout.rows import Rows, gather_chunked, iter_chunk_slices
from busyhour.consumers.sources.read_report import ReadReport, SkipReason
from busyhour.stream.errors import InputError, Setting

_MAX_CORRECTION_FRACTION = 0.1
"""Up to this fraction of the records, conflicting values are treated as corrections."""
_ID_COLLISION_FRACTION = 1 / 3
"""Above this fraction of a series' records, conflicts suggest two series with the same id."""


def find_second_occurrences(
    rows: Rows, repeated: NDArray[np.int64], repeats: str | None
) -> NDArray[Any]:
    """Return the row indices that belong to the second occurrence of the repeated DST hour.

    Args:
        rows: The records, in input order.
        repeated: The indices of the rows with an ambiguous local time.
        repeats: `last`, `sum` or None.
    """
    if not len(repeated):
        return repeated
    repeated = _order_oldest_first(rows, repeated)
    count, total = pl.int_range(pl.len()), pl.len()
    # Consecutive equal values are duplicates of one occurrence, unless all values are equal.
    run = pl.col("value").rle_id()
    occurrence = pl.when(run.max() > 0).then(run).otherwise(count)
    is_second = 2 * count >= total if repeats == "sum" else occurrence % 2 == 1
    keys = pl.DataFrame({name: column[repeated] for name, column in vars(rows).items()})
    return np.compress(
        keys.select(is_second.over("series", "slot")).to_series().to_numpy(), repeated
    )


def _order_oldest_first(rows: Rows, repeated: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the row indices `repeated`, reversed within each series that is newest first."""
    is_near = np.zeros(int(rows.slot.max()) + 1, bool)
    slots = np.unique(rows.slot[repeated]).astype(np.int64)
    # Enough slots to reach past the repeated hour, whose own rows go back in time once.
    is_near[
        (slots[:, None] + np.array([-2, -1, 0, 1, 2]) * len(slots)).clip(0, len(is_near) - 1)
    ] = True
    near = np.flatnonzero(gather_chunked(is_near, rows.slot))
    descending = (
        pl.DataFrame({"series": rows.series[near], "slot": rows.slot[near].astype(np.int64)})
        .group_by("series")
        .agg(direction=pl.col("slot").diff().sign().sum())
        .filter(pl.col("direction") < 0)
    )
    is_descending = np.isin(rows.series[repeated], descending["series"].to_numpy())
    return np.append(repeated[~is_descending], repeated[is_descending][::-1])


def merge_repeats(
    rows: Rows, repeats: str | None, report: ReadReport, format_record: Callable[[int], str]
) -> None:
    """Reduce the rows, in place, to one for each series and time.

    Args:
        rows: The sorted records.
        repeats: `last` or `sum`; None acts as `last`, but raises InputError on many conflicts.
        report: Receives the dropped rows.
        format_record: Formats the record at a row index for messages.
    """
    is_repeat = (rows.series[1:] == rows.series[:-1]) & (rows.slot[1:] == rows.slot[:-1])
    if not is_repeat.any():
        return
    if repeats == "sum":
        first_indices = np.flatnonzero(np.append(True, ~is_repeat))
        sums = np.add.reduceat(rows.value, first_indices)
        rows.select_rows(first_indices)
        rows.value = sums
        return
    differing = is_repeat & (rows.value[1:] != rows.value[:-1])
    if repeats is None and (excess := _find_excess_conflicts(rows, differing)).any():
        raise InputError(
            t"{differing.sum():,} records have the series and time of another but a different "
            t"value, such as {format_record(int(excess.argmax()))}. "
            t"If they are different series, "
            t"set {Setting('id_column')} for each column that distinguishes them "
            t"(@file is the file's name). If they are partial values, "
            t"set {Setting('repeats', 'sum')}. "
            t"If they are corrections, set {Setting('repeats', 'last')}"
        )
    for reason, mask in (
        (SkipReason.DUPLICATE, is_repeat & ~differing),
        (SkipReason.REPLACED, differing),
    ):
        if mask.any():
            report.add_skipped(reason, int(mask.sum()), format_record(int(mask.argmax())))
    rows.select_rows(np.append(~is_repeat, True))


def _find_excess_conflicts(rows: Rows, differing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the conflicts that exceed the limit of the input or of their series."""
    if differing.sum() > max(_MAX_CORRECTION_FRACTION * len(differing), 2):
        return differing
    record_counts = np.zeros(rows.series.max() + 1, np.int64)
    for chunk in iter_chunk_slices(len(rows.series)):
        record_counts += np.bincount(rows.series[chunk], minlength=len(record_counts))
    conflict_counts = np.bincount(rows.series[1:][differing], minlength=len(record_counts))
    has_id_collision = conflict_counts > np.maximum(_ID_COLLISION_FRACTION * record_counts, 12)
    return np.asarray(differing & gather_chunked(has_id_collision, rows.series[1:]))
