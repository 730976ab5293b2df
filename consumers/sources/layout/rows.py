"""Columnar storage of records. No operation allocates more than one extra column."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_CHUNK_SIZE = 2**18
_SORT_KEYS = 2**64


def iter_chunk_slices(count: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `range(count)`."""
    return (slice(start, min(start + _CHUNK_SIZE, count)) for start in range(0, count, _CHUNK_SIZE))


def _map_chunks(process_chunk: Callable[[slice], None], count: int) -> None:
    """Call `process_chunk` on each of `iter_chunk_slices(count)`, on all cores if several."""
    if count <= _CHUNK_SIZE:
        return process_chunk(slice(0, count))
    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        list(executor.map(process_chunk, iter_chunk_slices(count)))
    return None


def gather_chunked(table: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    """Return `table[codes]`, without NumPy's 64-bit copy of all `codes`."""
    result = np.empty(len(codes), table.dtype)

    def gather_chunk(chunk: slice) -> None:
        result[chunk] = table[codes[chunk]]

    _map_chunks(gather_chunk, len(codes))
    return result


@dataclass
class Rows:
    """Records as arrays of shape (row_count,). `series` and `slot` (the time) are integer codes."""

    series: NDArray[np.int32]
    slot: NDArray[np.uint32]
    value: NDArray[np.float64]

    def select_rows(self, selector: NDArray[Any]) -> None:
        """Keep only the rows in `selector`, a mask or an index array, in place."""
        self.series = self.series[selector]
        self.slot = self.slot[selector]
        self.value = self.value[selector]

    def sort_rows(self) -> None:
        """Sort the rows in place by slot, then by series. The sort is stable."""
        row_count, series_count = len(self.value), int(self.series.max()) + 1
        if (int(self.slot.max()) + 1) * series_count * row_count > _SORT_KEYS:
            self.select_rows(np.lexsort((self.series, self.slot)))
            return
        # A packed (slot, series, row) key sorts in place, several times faster than `lexsort`.
        keys = np.empty(row_count, np.uint64)

        def pack_keys(chunk: slice) -> None:
            series = self.series[chunk].astype(np.uint64)
            compound_key = self.slot[chunk].astype(np.uint64) * series_count + series
            row_indices = np.arange(chunk.start, chunk.stop, dtype=np.uint64)
            keys[chunk] = compound_key * row_count + row_indices

        def gather_values(chunk: slice) -> None:
            keys[chunk], row = np.divmod(keys[chunk], row_count)
            value[chunk] = self.value[row]

        def unpack_keys(chunk: slice) -> None:
            self.slot[chunk], self.series[chunk] = np.divmod(keys[chunk], series_count)

        _map_chunks(pack_keys, row_count)
        del self.series, self.slot
        keys.sort()
        value = np.empty(row_count)
        _map_chunks(gather_values, row_count)
        self.value = value
        self.series, self.slot = np.empty(row_count, np.int32), np.empty(row_count, np.uint32)
        _map_chunks(unpack_keys, row_count)
