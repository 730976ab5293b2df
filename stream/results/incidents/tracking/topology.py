"""The network's series, and the pools that they belong to.

A *pool* is the series of one group and one measure, so that no pool mixes measures.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.measures import MeasureType
from busyhour.stream.results.groups import NETWORK_GROUP, Groups
from busyhour.stream.results.incidents.tracking.tuning import MAX_NEIGHBOURHOOD_SIZE
from busyhour.stream.settings import ModelSettings

NO_POOL = 0  # the pool of a series at a level for which it has no group
Indices = NDArray[np.integer]


class MeasureInfo(NamedTuple):
    """What the tracker needs to know of a measure. Sorting puts traffic first."""

    rank: int
    name: str
    is_traffic: bool
    harmful_sign: int
    """1 if a rise is the fault, as in an error rate; otherwise -1."""


class PoolKey(NamedTuple):
    """Identifies a pool, also under another groups file."""

    group: str
    measure: str


class Topology:
    """Indexes the series that `add_series` is given by their `groups`, under `settings`.

    Attributes:
        names: Each series' id.
        cells: Each series' cell id.
        measures: Each series' measure.
        pool_keys: Each pool's key.
        series_pools: (series, levels): each series' pools. Level 0 is `all`.
        pool_sizes: (pools,): the number of active series.
    """

    def __init__(self, settings: ModelSettings, groups: Groups) -> None:
        self._settings, self._groups = settings, groups
        levels = sorted({_get_level(group) for names in groups.values() for group in names})
        self._levels = {level: index for index, level in enumerate(levels, 1)}
        self._measures: dict[str, MeasureInfo] = {}
        self._series_indices: dict[str, int] = {}
        self._series_by_cell: dict[str, list[int]] = {}
        self._pool_indices: dict[PoolKey, int] = {}
        self.names: list[str] = []
        self.cells: list[str] = []
        self.measures: list[MeasureInfo] = []
        self.pool_keys = [PoolKey("", "")]
        self.series_pools = np.zeros((0, len(levels) + 1), np.int32)
        self.index_members(np.zeros(0, np.bool_))

    def add_series(self, names: Sequence[str]) -> NDArray[np.int32]:
        """Return the index of each of `names`, and add the new ones."""
        indices = self._series_indices
        if new_pools := [self._add_one(name) for name in names if name not in indices]:
            self.series_pools = np.concatenate([self.series_pools, np.array(new_pools, np.int32)])
        return np.array([indices[name] for name in names], np.int32)

    def _add_one(self, name: str) -> list[int]:
        """Add the series `name`, and return its pool at each level."""
        cell, measure = self._settings.split_id(name) if self._settings.measures else (name, "")
        self._series_indices[name] = len(self.names)
        self._series_by_cell.setdefault(cell, []).append(len(self.names))
        self.names.append(name)
        self.cells.append(cell)
        self.measures.append(self.get_measure(measure))
        pools = [self._add_pool(PoolKey(NETWORK_GROUP, measure))] + [NO_POOL] * len(self._levels)
        for group in self._groups.get(name, self._groups.get(cell, ())):
            pools[self._levels[_get_level(group)]] = self._add_pool(PoolKey(group, measure))
        return pools

    def _add_pool(self, key: PoolKey) -> int:
        index = self._pool_indices.setdefault(key, len(self.pool_keys))
        if index == len(self.pool_keys):
            self.pool_keys.append(key)
        return index

    def get_measure(self, name: str) -> MeasureInfo:
        """Return the description of the measure `name`."""
        if name not in self._measures:
            measure_type = self._settings.resolve_measure(name).measure_type
            self._measures[name] = MeasureInfo(
                get_args(MeasureType).index(measure_type),
                name,
                is_traffic=measure_type not in ("quality", "error"),
                harmful_sign=1 if measure_type == "error" else -1,
            )
        return self._measures[name]

    def map_names(self, map_name: Callable[[str], str]) -> list[str]:
        """Return the ids after `map_name`. An id stays if its new one is in use, as in a shard."""
        used_names, names = set(self.names), []
        for name in self.names:
            renamed = map_name(name)
            names.append(name if renamed in used_names else renamed)
            used_names ^= {name} ^ {names[-1]}
        return names

    def index_members(self, is_active: NDArray[np.bool_]) -> None:
        """Make the series in the mask `is_active` the members of their pools."""
        active = np.flatnonzero(is_active)
        pools = self.series_pools[active].ravel()
        self._members = active.repeat(self.series_pools.shape[1])[pools.argsort(stable=True)]
        self.pool_sizes = np.bincount(pools, minlength=len(self.pool_keys))
        self._member_offsets = [0, *self.pool_sizes.cumsum().tolist()]
        self.pool_sizes[NO_POOL] = 0
        self._level_pool_counts = {
            level: len(np.unique(self.series_pools[active, index]))
            for level, index in self._levels.items()
        }

    def get_index(self, name: str) -> int:
        """Return the index of the series `name`, or -1 if it is unknown."""
        return self._series_indices.get(name, -1)

    def get_series_measure(self, name: str) -> str:
        """Return the measure of the known series `name`."""
        return self.measures[self._series_indices[name]].name

    def get_members(self, pool: int) -> Indices:
        """Return the active series of `pool`."""
        return self._members[self._member_offsets[pool] : self._member_offsets[pool + 1]]

    def get_pool(self, group: str, measure: str) -> int:
        """Return the pool of `group` and `measure`, or NO_POOL."""
        return self._pool_indices.get(PoolKey(group, measure), NO_POOL)

    def get_cell_series(self, series: int) -> list[int]:
        """Return the series of every measure of the cell of `series`."""
        return self._series_by_cell[self.cells[series]]

    def sort_pools(self, pools: Indices) -> list[int]:
        """Return those of `pools` that can be a scope: by measure, and then widest first.

        Of two groups with the same size, the one of the finer level is first, and `all` is last.
        """

        def get_sort_key(pool: int) -> tuple[MeasureInfo, int, int, str]:
            group, measure = self.pool_keys[pool]
            fineness = self._level_pool_counts.get(_get_level(group), 0)
            return self._measures[measure], -self.pool_sizes[pool], -fineness, group

        return sorted(
            (
                pool
                for pool in set(pools.tolist())
                if self.pool_sizes[pool] > (self.pool_keys[pool].group == NETWORK_GROUP)
            ),
            key=get_sort_key,
        )

    def find_common_groups(self, members: Indices) -> tuple[str, ...]:
        """Return the groups that contain all of `members`, except `all`."""
        pools = self.series_pools[members, 1:]
        common = pools[0][(pools == pools[0]).all(axis=0)].tolist()
        return tuple(self.pool_keys[pool].group for pool in common if pool != NO_POOL)

    def find_neighbours(self, series: int) -> list[int]:
        """Return the other series in the smallest group of `series`, if that is about a site."""
        sizes = [(self.pool_sizes[pool], pool) for pool in self.series_pools[series, 1:].tolist()]
        size, pool = min((item for item in sizes if item[0] > 1), default=(0, NO_POOL))
        if not 0 < size <= MAX_NEIGHBOURHOOD_SIZE:
            return []
        return [member for member in self.get_members(pool).tolist() if member != series]


def _get_level(group: str) -> str:
    return group.partition("=")[0]
