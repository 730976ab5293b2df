"""Table utilities shared by all stages: storage by field, and slot compaction."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray

NamedArrays = dict[str, NDArray[Any]]
StoredState = dict[str, NamedArrays]
"""A shard's state: the named arrays of each part."""


def get_field_views(**tables: StructuredArray) -> NamedArrays:
    """Return a view of each field of `tables`, keyed by `table.field`."""
    return {
        f"{name}.{field}": table[field]
        for name, table in tables.items()
        for field in table.dtype.names or ()
    }


def add_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> NamedArrays:
    """Return `arrays` with `prefix` and a dot prepended to each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Return the `arrays` whose names start with `prefix` and a dot, with that removed."""
    start = f"{prefix}."
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def pack_bytes(name: str, items: list[bytes]) -> NamedArrays:
    """Return `items` concatenated as the array `name`, with their end offsets as `name_ends`."""
    ends = np.cumsum([len(item) for item in items], dtype=np.int64)
    return {name: np.frombuffer(b"".join(items), np.uint8), f"{name}_ends": ends}


def unpack_bytes(name: str, arrays: NamedArrays) -> list[bytes]:
    """Return the items that `pack_bytes` stored under `name` in `arrays`."""
    buffer, ends = arrays[name].tobytes(), arrays[f"{name}_ends"].tolist()
    return [buffer[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def view_row_bytes(table: StructuredArray) -> NDArray[np.uint8]:
    """Return a (rows, bytes) view of `table`, which copies much faster than structured rows."""
    return table.view(np.uint8).reshape(len(table), table.itemsize)


class Compaction(NamedTuple):
    """Row moves that fill removed slots from the end, so that used slots stay contiguous."""

    target_slots: Int64Array
    source_slots: Int64Array
    old_count: int
    new_count: int

    def compact_table(self, table: StructuredArray) -> None:
        """Apply the moves to `table` in place, and zero the freed rows."""
        rows = view_row_bytes(table)
        rows[self.target_slots] = rows[self.source_slots]
        rows[self.new_count : self.old_count] = 0

    def build_slot_mapping(self) -> Int64Array:
        """Return each remaining series' new slot, indexed by its old slot."""
        slots = np.arange(self.old_count)
        slots[self.source_slots] = self.target_slots
        return slots
