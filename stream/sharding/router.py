"""Maps each series to its shard, and divides a batch of records accordingly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.ingest.selection import select_records
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding.partitioner import compute_java_hash

_MAX_CACHED_NAMES = 200_000


class ShardKey(NamedTuple):
    """Identifies a shard in its set."""

    measure: str
    partition: int


@dataclass(frozen=True)
class Route:
    """The division of a list of series ids among shards.

    Attributes:
        names: The ids.
        keys: The shards that they belong to.
        key_codes: For each of `names`, its index in `keys`.
        local_codes: For each of `names`, its index in its shard's `local_names`.
        local_names: For each of `keys`, its ids.
        codes: For each of `keys`, the indices of its ids in `names`.
    """

    names: Sequence[str]
    keys: list[ShardKey]
    key_codes: NDArray[np.unsignedinteger]
    local_codes: NDArray[np.int32]
    local_names: list[list[str]]
    codes: list[NDArray[np.int32]]

    def group_records(self, records: Records) -> dict[int, Int64Array]:
        """Return the indices of each shard's `records` by key code, in order of the first."""
        groups = _group_indices(self.key_codes.take(records.series), len(self.keys))
        used = [(code, indices) for code, indices in enumerate(groups) if len(indices)]
        return dict(sorted(used, key=lambda group: group[1][0]))

    def select_records(self, records: Records, key_code: int, indices: Int64Array) -> Records:
        """Return the `records` at `indices`, with the local names of the shard `key_code`."""
        selected = select_records(records, indices)
        series = self.local_codes.take(selected.series)
        return replace(selected, names=self.local_names[key_code], series=series)


class Router:
    """Assigns a series to the shard of its measure, in the partition of its cell.

    A cell's key is the first id in its lineage, as in a rekeyed topic.

    Args:
        settings: Supplies the measures and the changes.
        partition_counts: By measure. One that is not listed has a single partition.
    """

    def __init__(self, settings: ModelSettings, partition_counts: Mapping[str, int]) -> None:
        self.partition_counts = dict(partition_counts)
        self._settings, self._lineage = settings, get_lineage(settings)
        self.is_trivial = not settings.measures and max(partition_counts.values(), default=1) == 1
        """Whether every series has the same key."""
        self._cached_keys: dict[str, ShardKey] = {}
        self._cached_route: Route | None = None

    def get_key(self, name: str) -> ShardKey:
        """Return the key of the series with the current id `name`."""
        if (key := self._cached_keys.get(name)) is None:
            cell, measure = self._settings.split_id(name)
            partition = 0
            if (count := self.partition_counts.get(measure, 1)) > 1:
                partition = compute_java_hash(self._lineage.get_root_id(cell).encode()) % count
            key = ShardKey(measure, partition)
            if len(self._cached_keys) < _MAX_CACHED_NAMES:
                self._cached_keys[name] = key
        return key

    def get_route(self, names: Sequence[str]) -> Route:
        """Return the route of `names`, which is cached for the same sequence."""
        route = self._cached_route
        if route is None or route.names is not names or len(route.key_codes) != len(names):
            route = self._cached_route = self.build_route(names)
        return route

    def build_route(self, names: Sequence[str]) -> Route:
        """Return the route of `names`."""
        codes_by_key: dict[ShardKey, int] = {}
        code_list = [codes_by_key.setdefault(self.get_key(n), len(codes_by_key)) for n in names]
        key_codes = np.array(code_list, np.min_scalar_type(len(codes_by_key)))
        codes = [group.astype(np.int32) for group in _group_indices(key_codes, len(codes_by_key))]
        local_codes = np.empty(len(names), np.int32)
        for group in codes:
            local_codes[group] = np.arange(len(group))
        local_names = [[names[code] for code in group.tolist()] for group in codes]
        return Route(names, list(codes_by_key), key_codes, local_codes, local_names, codes)


def _group_indices(codes: NDArray[np.unsignedinteger], code_count: int) -> list[Int64Array]:
    """Return, for each code below `code_count`, its indices in `codes`, in ascending order."""
    order = codes.argsort(stable=True)  # a radix sort, for codes of one or two bytes
    ends = np.bincount(codes, minlength=code_count).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
