"""Selects some of a batch's records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.records import Records


@dataclass(frozen=True)
class _SelectedItems(Sequence[bytes]):
    """A lazy selection: `Records.originals` is packed only when it is read."""

    items: Sequence[bytes]
    indices: Int64Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.items[int(self.indices[index])]


def select_records(records: Records, indices: Int64Array) -> Records:
    """Return the `records` at `indices`, with the same `names`."""
    columns: dict[str, Any] = {
        name: column.take(indices)
        for name, column in vars(records).items()
        if type(column) is np.ndarray
    }
    originals = records.originals and _SelectedItems(records.originals, indices)
    return replace(records, **columns, originals=originals)
