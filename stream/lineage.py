"""What the declared changes imply for series ids.

A cell is known by its *current id*, the last in its chain of renames. Each source converts its
records to current ids once, so that everything after it sees a single series for the cell.
"""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.changes import NetworkChange
from busyhour.stream.measures import split_id
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings
from busyhour.stream.zones import load_zone


class Split(NamedTuple):
    """The origin of a successor: its parent's current id, and the day and time of the split."""

    parent: str
    day: date
    time: int


class _Rename(NamedTuple):
    old_id: str
    new_id: str
    time: int
    alias_end: int
    """Records with `old_id` belong to the renamed cell before this time."""


class Lineage:
    """The `changes` of a network, indexed by cell. Times are Unix seconds.

    Args:
        changes: The changes, in any order. Those of one day are simultaneous.
        timezone: The zone of their dates.
        measures: The names of the measures, which are the suffixes of series ids.

    Attributes:
        end_times: By current cell id: when it is retired, or replaced in a split.
        splits: By current cell id: the splits that it is a successor in, oldest first.
    """

    def __init__(
        self, changes: Sequence[NetworkChange], timezone: str, measures: Sequence[str]
    ) -> None:
        self._zone, self._measures = load_zone(timezone), measures
        self._renames_from: dict[str, list[_Rename]] = {}
        self._renames_to: dict[str, list[_Rename]] = {}
        self.end_times: dict[str, int] = {}
        self.splits: dict[str, list[Split]] = {}
        self._successors: set[str] = set()
        self._root_ids: dict[str, str] = {}
        get_date = attrgetter("date")
        days = [(day, [*rows]) for day, rows in groupby(sorted(changes, key=get_date), get_date)]
        for day, rows in days:
            self._index_renames(day, rows)
        for day, rows in days:
            self._index_cells(day, rows)

    def _index_renames(self, day: date, changes: list[NetworkChange]) -> None:
        start, end = self._get_day_span(day)
        successors = {change.successor for change in changes}
        for change in changes:
            if change.change == "rename" and change.successor:
                # A rename rarely happens at midnight, so the old id holds for the rest of the day.
                alias_end = start if change.series_id in successors else end
                rename = _Rename(change.series_id, change.successor, start, alias_end)
                self._renames_from.setdefault(rename.old_id, []).append(rename)
                self._renames_to.setdefault(rename.new_id, []).append(rename)

    def _index_cells(self, day: date, changes: list[NetworkChange]) -> None:
        start, end = self._get_day_span(day)
        cells = [self._resolve_cell(change.series_id, start - 1) for change in changes]
        retired_cells = set()
        for change, cell in zip(changes, cells, strict=True):
            self._root_ids.setdefault(cell, change.series_id)
            if change.change == "retire":
                retired_cells.add(cell)
            if change.change != "rename":
                self.end_times.setdefault(cell, start)
        for change, cell in zip(changes, cells, strict=True):
            if change.change == "rename":
                self._successors.add(cell)
            elif change.successor:
                successor = self._resolve_cell(change.successor, end)
                self._successors.add(successor)
                self.splits.setdefault(successor, []).append(Split(cell, day, start))
                if successor not in retired_cells:
                    self.end_times.pop(successor, None)
                self._root_ids.setdefault(successor, self._root_ids[cell])

    def _get_day_span(self, day: date) -> tuple[int, int]:
        start = datetime.combine(day, time(), self._zone)
        return int(start.timestamp()), int((start + timedelta(1)).timestamp())

    def _resolve_cell(self, cell: str, timestamp: int) -> str:
        renames = [r for r in self._renames_from.get(cell, ()) if timestamp < r.alias_end]
        while renames:
            cell, renamed_at = renames[0].new_id, renames[0].time
            renames = [r for r in self._renames_from.get(cell, ()) if r.time > renamed_at]
        return cell

    def split_id(self, series_id: str) -> tuple[str, str]:
        """Return the cell of `series_id`, and the rest: a slash and the measure, or nothing."""
        cell = split_id(series_id, self._measures)[0] if self._measures else series_id
        return cell, series_id[len(cell) :]

    def get_current_id(self, series_id: str, timestamp: int) -> str:
        """Return the current id of the series that was named `series_id` at `timestamp`."""
        cell, suffix = self.split_id(series_id)
        return self._resolve_cell(cell, timestamp) + suffix

    def get_past_id(self, current_id: str, timestamp: int) -> str:
        """Return the id that the series `current_id` had at `timestamp`."""
        (cell, suffix), before = self.split_id(current_id), NEVER
        while renames := [r for r in self._renames_to.get(cell, ()) if timestamp < r.time < before]:
            cell, before = renames[-1].old_id, renames[-1].time
        return cell + suffix

    def get_root_id(self, cell: str) -> str:
        """Return the first id of the oldest ancestor of `cell`, a current id."""
        return self._root_ids.get(cell, cell)

    def get_related_cells(self) -> set[str]:
        """Return the current ids of the renamed cells, and of splits' parents and successors."""
        return self._successors | {split.parent for s in self.splits.values() for split in s}

    def get_end_times(self, names: Sequence[str]) -> Int64Array:
        """Return the time at which each of the series `names` ends; NEVER if it does not."""
        if not self.end_times:
            return np.full(len(names), NEVER)
        cells = (self.split_id(name)[0] for name in names)
        return np.array([self.end_times.get(cell, NEVER) for cell in cells], np.int64)

    def get_id_end_times(self, names: Sequence[str]) -> Int64Array:
        """Return `get_end_times(names)`, in which a former id has always ended.

        A worker switches to the current id at its restart, which may be long before the date.
        """
        end_times = self.get_end_times(names)
        for index, name in enumerate(names if self._renames_from else ()):
            cell = self.split_id(name)[0]
            if cell in self._renames_from and cell not in self._successors:
                end_times[index] = -NEVER
        return end_times

    def rename_records(
        self, names: Sequence[str], series: NDArray[np.int32], times: Int64Array
    ) -> tuple[list[str], NDArray[np.int32]] | None:
        """Return the sorted current ids and each record's index in them; None if no id changes.

        Args:
            names: The ids in the records.
            series: Each record's index in `names`.
            times: Each record's time.
        """
        cells = [self.split_id(name)[0] for name in names] if self._renames_from else []
        renamed = [code for code, cell in enumerate(cells) if cell in self._renames_from]
        if not renamed:
            return None
        codes, new_series = {name: code for code, name in enumerate(names)}, series.copy()
        # The nth rename of all cells is applied in one pass, and an earlier one overrides it.
        for depth in reversed(range(max(len(self._renames_from[cells[c]]) for c in renamed))):
            alias_ends, targets = np.full(len(names), -NEVER), np.zeros(len(names), np.int32)
            for code in renamed:
                for rename in self._renames_from[cells[code]][depth : depth + 1]:
                    current_id = self.get_current_id(names[code], rename.alias_end - 1)
                    alias_ends[code] = rename.alias_end
                    targets[code] = codes.setdefault(current_id, len(codes))
            np.copyto(new_series, targets[series], where=times < alias_ends[series])
        all_names = list(codes)
        used = sorted(np.flatnonzero(np.bincount(new_series)).tolist(), key=all_names.__getitem__)
        ranks = np.zeros(len(all_names), np.int32)
        ranks[used] = np.arange(len(used))
        return [all_names[code] for code in used], ranks[new_series]

    def rename_keys[Value](self, table: Mapping[str, Value]) -> dict[str, Value]:
        """Return an inventory `table` with former ids replaced, unless it has the current id."""
        renamed = dict(table)
        for name in table if self._renames_from else ():
            cell, suffix = self.split_id(name)
            if renames := self._renames_from.get(cell):
                current_id = self._resolve_cell(cell, renames[-1].time - 1) + suffix
                if current_id not in table:
                    renamed[current_id] = table[name]
                    if cell not in self._successors:
                        del renamed[name]
        return renamed

    def extend_groups[Value](self, groups: Mapping[str, Value]) -> dict[str, Value]:
        """Return `groups` by current id. A successor that is not listed has its parent's groups."""
        extended = self.rename_keys(groups)
        for cell, splits in self.splits.items():
            if splits[-1].parent in extended:
                extended.setdefault(cell, extended[splits[-1].parent])
        return extended


def get_lineage(model: ModelSettings) -> Lineage:
    """Return the lineage of the changes in `model`, without the renames that are not due yet."""
    measures = tuple(model.measures)
    return _build_lineage(model.changes, model.renames_until or date.max, model.timezone, measures)


@lru_cache(maxsize=16)
def _build_lineage(
    changes: tuple[NetworkChange, ...], until: date, timezone: str, measures: tuple[str, ...]
) -> Lineage:
    due = [change for change in changes if change.change != "rename" or change.date <= until]
    return Lineage(due, timezone, measures)


def advance_renames(model: ModelSettings, timestamp: int) -> ModelSettings:
    """Return `model` with the renames up to `timestamp` due. None is ever withdrawn."""
    if not (dates := [change.date for change in model.changes if change.change == "rename"]):
        return model
    zone = load_zone(model.timezone)
    due = [day for day in dates if datetime.combine(day, time(), zone).timestamp() <= timestamp]
    return model.model_copy(update={"renames_until": max([*due, model.renames_until or date.min])})
