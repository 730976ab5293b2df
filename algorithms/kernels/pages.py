"""Large arrays whose pages are freed during a copy, which limits peak memory."""

import mmap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CHUNK_BYTES = 16 * 1024 * 1024


def allocate_paged_zeros(shape: int | list[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros of `shape` and `dtype` whose pages `move_arrays` can free.

    A page uses no memory until it is written.
    """
    size = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
    if size < _CHUNK_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return np.zeros(shape, dtype)
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"cannot allocate {size:,} bytes") from None
    if hasattr(mmap, "MADV_HUGEPAGE"):  # as NumPy does for its own large arrays
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def move_arrays(sources: Mapping[str, NDArray[Any]], targets: Mapping[str, NDArray[Any]]) -> None:
    """Copy `sources` to the `targets` of the same names, in chunks of rows.

    A source from `allocate_paged_zeros` is freed and must not be read again. A view of one is not
    freed.
    """
    for name, target in targets.items():
        if (shape := sources[name].shape) != target.shape:
            raise ValueError(f"the array {name} has the shape {shape}, not {target.shape}")
    for rows in iter_and_free_chunks(*(sources[name] for name in targets)):
        for name, target in targets.items():
            target[rows] = sources[name][rows]


def iter_and_free_chunks(*sources: NDArray[Any]) -> Iterator[slice]:
    """Yield row slices of `sources`, freeing each slice's pages after the caller has read it."""
    chunk_rows = max(1, _CHUNK_BYTES // max(1, sum(source[:1].nbytes for source in sources)))
    for start in range(0, max(map(len, sources), default=0), chunk_rows):
        yield slice(start, start + chunk_rows)
        for source in sources:
            if isinstance(source.base, mmap.mmap) and start < len(source):
                consumed_bytes = min(start + chunk_rows, len(source)) * source.strides[0]
                page_aligned_bytes = consumed_bytes - consumed_bytes % mmap.PAGESIZE
                source.base.madvise(mmap.MADV_DONTNEED, 0, page_aligned_bytes)


def resize_array(table: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `table` with a capacity of at least `row_count` rows.

    Unused capacity uses no memory. After a reallocation, `table` must not be read again.
    """
    if row_count <= len(table):
        return table
    resized = allocate_paged_zeros(1 << (row_count - 1).bit_length(), table.dtype)
    move_arrays({"rows": table}, {"rows": resized[: len(table)]})
    return resized
