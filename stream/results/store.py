"""Each series' newest forecast and recent hours, in flat arrays of bounded size.

The contents do not depend on the order of the updates, so a backlog can be read backwards.
Hours are counted from 1970; a series in a half-hour zone keeps its minutes in its `origin`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Int64Array
from busyhour.stream.records import NEVER, LateHour
from busyhour.stream.results.totals import CURVE_COUNT, FORECAST, LOWER, MEAN, UPPER
from busyhour.stream.time.hours import HOURS_PER_WEEK, SECONDS_PER_HOUR

Slots = NDArray[np.intp]

_BAND = {"forecast": FORECAST, "lower": LOWER, "upper": UPPER}
_CURVE_BY_FIELD = _BAND | {"day_ahead": FORECAST, "mean_day_ahead": MEAN}
LEAD_HOURS = {
    **dict.fromkeys(("actual", "anomaly", "expected", "last_week"), 0),
    **dict.fromkeys(_BAND, 1),
    **dict.fromkeys(("day_ahead", "mean_day_ahead"), 24),
}
"""The fields stored for each past origin, and the hours from the origin to the hour described."""

# A version orders a series' updates: the hour since 1900 in the high bits, and a rank below.
_RANK_BITS = 10
_PROVISIONAL_RANK, _RESTATED_RANK, _FIRST_REVISION_RANK = range(3)
_HISTORY_RANK, _LATE_RANK = 0, 2**_RANK_BITS - 1
_HOURS_BEFORE_1970 = 613_609
_NAME_BYTES = 300  # an id with its dictionary entry and its copies in a GroupIndex


@dataclass(frozen=True)
class Updates:
    """Forecast rows of one shard. Row i belongs to the series `names[i]`."""

    shard: str
    names: Sequence[str]
    latest_fields: NDArray[np.void]
    """The scalar fields, with at least `origin`, `revision` and `provisional`."""
    curves: Float32Array
    """Shape (rows, curves, horizon), in the order FORECAST, LOWER, UPPER, MEAN."""
    history: Float32Array | None = None
    """Shape (rows, hours): the traffic up to the origin. Rows with a history were forecast again
    later, so they never replace the original forecast of the same origin."""

    def __len__(self) -> int:
        return len(self.latest_fields)


class ForecastStore:
    """The newest forecast of each series, and a ring buffer of its past hours. Not thread-safe.

    Args:
        history_hours: The length of the ring buffer.
        latest_dtype: The dtype of `Updates.latest_fields`.
        memory_bytes: Series that do not fit in this size are rejected and counted.
        history_fields: The keys of LEAD_HOURS to store for past hours.
        curve_count: The number of curves in `Updates.curves`.
    """

    def __init__(
        self,
        history_hours: int,
        latest_dtype: np.dtype[np.void],
        memory_bytes: int = NEVER,
        history_fields: Iterable[str] = LEAD_HOURS,
        curve_count: int = CURVE_COUNT,
    ) -> None:
        self.history_hours, self._memory_bytes = history_hours, memory_bytes
        self.names: list[str] = []
        self.slots: dict[str, int] = {}
        self.shards: dict[str, int] = {}
        self.rejected_count = 0
        """The number of updates of series that did not fit in `memory_bytes`."""
        self.names_version = 0
        """Changes whenever `names` does."""
        self._write_counts = [0] * history_hours
        self._pending_late_hours: dict[str, list[LateHour]] = {}
        # A late hour replaces only `actual`, so that field has versions of its own.
        self._version_names = {
            field: "actual_version" if field == "actual" else "version" for field in history_fields
        }
        ring_shape = history_hours, 0
        # The last axis of every array is the slot.
        self._arrays: dict[str, NDArray[Any]] = {
            "latest": np.zeros(0, latest_dtype),
            "latest_version": np.zeros(0, np.uint32),
            "shard": np.zeros(0, np.int32),
            "curves": np.zeros((curve_count, 1, 0), np.float32),
            **{name: np.zeros(ring_shape, np.uint32) for name in self._version_names.values()},
            **{field: np.zeros(ring_shape, np.float32) for field in self._version_names},
        }

    def __len__(self) -> int:
        return len(self.names)

    @property
    def latest_fields(self) -> NDArray[np.void]:
        """The scalar fields of each series' newest forecast."""
        return self._arrays["latest"][: len(self)]

    @property
    def shard(self) -> NDArray[np.int32]:
        """Each series' shard, as its index in `shards`."""
        return self._arrays["shard"][: len(self)]

    @property
    def curves(self) -> Float32Array:
        """Shape (curves, horizon, series), with NaN beyond a series' own horizon."""
        return self._arrays["curves"][..., : len(self)]

    @property
    def horizon(self) -> int:
        """The longest horizon of any series, in hours."""
        return int(self.curves.shape[1])

    @property
    def max_series(self) -> int:
        """The number of series that fit in `memory_bytes`."""
        arrays = self._arrays.values()
        bytes_per_series = sum(array.itemsize * int(np.prod(array.shape[:-1])) for array in arrays)
        return self._memory_bytes // (bytes_per_series + _NAME_BYTES)

    def assign_slots(self, names: Sequence[str]) -> Slots:
        """Return the slots of `names`, allocating new ones; -1 for a series that does not fit."""
        slots = np.fromiter(map(self.slots.get, names, repeat(-1), strict=False), np.intp)
        previous_count, max_series = len(self), self.max_series
        for row in np.flatnonzero(slots < 0).tolist():
            name = names[row]
            if name not in self.slots and len(self.names) < max_series:
                self.slots[name] = len(self.names)
                self.names.append(name)
            slots[row] = self.slots.get(name, -1)
        self.rejected_count += int((slots < 0).sum())
        if len(self) > len(self._arrays["latest"]):
            self._resize_arrays(previous_count, min(max_series, len(self) + previous_count))
        if new_names := self.names[previous_count:]:
            self.names_version += 1
            self.latest_fields["origin"][previous_count:] = -NEVER
            pending = self._pending_late_hours
            self.add_late_hours([hour for name in new_names for hour in pending.pop(name, ())])
        return slots

    def extend_horizon(self, horizon: int) -> None:
        """Pad `curves` with NaN to at least `horizon` hours."""
        if horizon > self.horizon:
            padding = (0, 0), (0, horizon - self.horizon), (0, 0)
            self._arrays["curves"] = np.pad(self._arrays["curves"], padding, constant_values=np.nan)

    def add_updates(self, updates: Updates, slots: Slots | None = None) -> None:
        """Store `updates`. Passing each row's entry in `slots` skips the lookup of their names."""
        self.extend_horizon(updates.curves.shape[2])
        slots = self.assign_slots(updates.names) if slots is None else slots
        fields = updates.latest_fields
        hours = fields["origin"] // SECONDS_PER_HOUR
        ranks = fields["revision"].clip(max=_LATE_RANK - 1 - _FIRST_REVISION_RANK)
        ranks += _FIRST_REVISION_RANK
        if updates.history is not None:
            ranks[:] = _RESTATED_RANK
        ranks[fields["provisional"]] = _PROVISIONAL_RANK
        versions = _compute_versions(hours, ranks)
        # Of several assignments to one index the last takes effect, so write the oldest first.
        rows = np.argsort(versions, kind="stable")
        rows = rows[slots[rows] >= 0]

        newer = rows[versions[rows] >= self._arrays["latest_version"][slots[rows]]]
        self._write_latest(updates, newer, slots[newer], versions[newer])

        closed = rows[~fields["provisional"][rows]]
        columns = {field: _get_column(updates, field, closed) for field in self._version_names}
        self._write_hours(hours[closed], slots[closed], versions[closed], columns)
        if updates.history is not None:
            history = updates.history[rows]
            for lag in range(1, min(self.history_hours, history.shape[1])):
                columns = {"actual": history[:, -1 - lag]}
                if lag + HOURS_PER_WEEK < history.shape[1]:
                    columns["last_week"] = history[:, -1 - lag - HOURS_PER_WEEK]
                self.add_history(hours[rows] - lag, slots[rows], columns)

    def add_history(
        self, hours: Int64Array, slots: Slots, columns: dict[str, Float32Array]
    ) -> None:
        """Store past hours for which there is no forecast row.

        Args:
            hours: The hour of each entry. An update for the same hour takes precedence.
            slots: The series of each entry.
            columns: The entries' values, by field. Other fields become NaN.
        """
        unknown = np.full(len(slots), np.nan, np.float32)
        columns = dict.fromkeys(self._version_names, unknown) | columns
        self._write_hours(hours, slots, _compute_versions(hours, _HISTORY_RANK), columns)

    def add_late_hours(self, late_hours: Iterable[LateHour]) -> None:
        """Replace the traffic of `late_hours`. Those of an unknown series wait for its slot."""
        rows = []
        for late in late_hours:
            if (slot := self.slots.get(late.series_id)) is None:
                self._pending_late_hours.setdefault(late.series_id, []).append(late)
            else:
                rows.append((late.time // SECONDS_PER_HOUR, slot, late.value))
        if rows:
            rows.sort(key=lambda row: row[0])
            hours, slots, values = map(np.array, zip(*rows, strict=True))
            versions = _compute_versions(hours, _LATE_RANK)
            self._write_hours(hours, slots, versions, {"actual": values})

    def evict_pending_hours(self, until: int) -> None:
        """Drop the late hours, up to the timestamp `until`, of series that have no slot."""
        self._pending_late_hours = {
            name: retained
            for name, late_hours in self._pending_late_hours.items()
            if (retained := [late for late in late_hours if late.time > until])
        }

    def get_history_values(self, field: str, hour: int, slots: Slots | slice) -> Float32Array:
        """Return `field` at `hour` for the series in `slots`, with NaN where unknown."""
        origin = hour - LEAD_HOURS[field]
        index = origin % self.history_hours
        versions = self._arrays[self._version_names[field]][index]
        return _mask_other_origins(origin, versions[slots], self._arrays[field][index][slots])

    def get_write_count(self, origins: Iterable[int]) -> int:
        """Return a counter that changes whenever the stored values of these `origins` do."""
        return sum(self._write_counts[origin % self.history_hours] for origin in origins)

    def get_timeline(self, field: str, hours: range, slots: Slots) -> Float32Array:
        """Return `field` with the shape (`hours`, `slots`), with NaN where unknown.

        After a series' origin, `forecast`, `lower` and `upper` come from its newest forecast.
        """
        requested = np.arange(hours.start, hours.stop)[:, None]
        origins = requested - LEAD_HOURS[field]
        index = origins % self.history_hours, slots
        versions = self._arrays[self._version_names[field]][index]
        values = _mask_other_origins(origins, versions, self._arrays[field][index])
        if field in _BAND:
            step = requested - self.latest_fields["origin"][slots] // SECONDS_PER_HOUR - 1
            row, column = np.nonzero((step >= 0) & (step < self.horizon))
            values[row, column] = self.curves[_BAND[field], step[row, column], slots[column]]
        return values

    def remove_slots(self, slots: Slots) -> None:
        """Remove the series in `slots`. The last series move into the freed slots."""
        size = len(self) - len(slots)
        free_slots = slots[slots < size]
        moved_slots = np.setdiff1d(np.arange(size, len(self)), slots)
        for array in self._arrays.values():
            array[..., free_slots] = array[..., moved_slots]
            array[..., size : len(self)] = 0
        for slot in slots.tolist():
            del self.slots[self.names[slot]]
        for free_slot, moved_slot in zip(free_slots.tolist(), moved_slots.tolist(), strict=True):
            self.names[free_slot] = self.names[moved_slot]
            self.slots[self.names[free_slot]] = free_slot
        del self.names[size:]
        self.names_version += 1

    def _write_latest(
        self, updates: Updates, rows: Slots, slots: Slots, versions: NDArray[np.uint32]
    ) -> None:
        arrays, horizon = self._arrays, updates.curves.shape[2]
        arrays["latest_version"][slots] = versions
        is_latest = versions == arrays["latest_version"][slots]
        rows, slots = rows[is_latest], slots[is_latest]
        arrays["latest"][slots] = updates.latest_fields[rows]
        arrays["shard"][slots] = self.shards.setdefault(updates.shard, len(self.shards))
        arrays["curves"][:, :horizon, slots] = updates.curves[rows].transpose(1, 2, 0)
        arrays["curves"][:, horizon:, slots] = np.nan

    def _write_hours(
        self,
        hours: Int64Array,
        slots: Slots,
        versions: NDArray[np.uint32],
        columns: dict[str, NDArray[Any]],
    ) -> None:
        """Write the entries of `columns` whose `versions` are at least the stored ones."""
        ring_rows = hours % self.history_hours
        indices = ring_rows * len(self._arrays["latest"]) + slots
        for version_name in {self._version_names[field] for field in columns}:
            is_newer = versions >= self._arrays[version_name].take(indices)
            rows = slice(None) if is_newer.all() else np.flatnonzero(is_newer)
            self._arrays[version_name].put(indices[rows], versions[rows])
            for field, values in columns.items():
                if self._version_names[field] == version_name:
                    self._arrays[field].put(indices[rows], values[rows])
        for ring_row in np.flatnonzero(np.bincount(ring_rows)).tolist():
            self._write_counts[ring_row] += 1

    def _resize_arrays(self, used_count: int, size: int) -> None:
        for name, old in self._arrays.items():
            self._arrays[name] = np.zeros((*old.shape[:-1], size), old.dtype)
            self._arrays[name][..., :used_count] = old[..., :used_count]


def _compute_versions(hours: Int64Array, ranks: NDArray[Any] | int) -> NDArray[np.uint32]:
    return np.asarray((hours + _HOURS_BEFORE_1970).clip(0) << _RANK_BITS | ranks, np.uint32)


def _mask_other_origins(
    origin: Any, versions: NDArray[np.uint32], values: Float32Array
) -> Float32Array:
    matches = versions >> _RANK_BITS == np.maximum(origin + _HOURS_BEFORE_1970, 1)
    return np.where(matches, values, np.float32(np.nan))


def _get_column(updates: Updates, field: str, rows: Slots) -> NDArray[Any]:
    if (lead := LEAD_HOURS[field]) == 0:
        return np.asarray(updates.latest_fields[field][rows])
    if lead <= updates.curves.shape[2]:
        return np.asarray(updates.curves[rows, _CURVE_BY_FIELD[field], lead - 1])
    return np.full(len(rows), np.nan, np.float32)
