"""Conversion of arguments to the array type that kernels are compiled for."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.jit import kernel

MAX_MAGNITUDE = 1e100  # so that sums of squares stay finite


def as_floats(values: ArrayLike) -> Float64Array:
    """Return `values` as a writable, C-contiguous float64 array, copying only if necessary."""
    array = np.ascontiguousarray(values, dtype=np.float64)
    return array if array.flags.writeable else array.copy()


def as_points(values: ArrayLike) -> Float64Array:
    """Return `values` as a float64 array (n, d). Raises ValueError unless all are finite."""
    array = as_floats(values)
    if array.ndim != 2 or not _is_bounded(array.reshape(-1)):
        raise ValueError(
            f"points must be a 2-D array of finite numbers of magnitude below {MAX_MAGNITUDE:g}"
        )
    return array


@kernel
def _is_bounded(values: Float64Array) -> bool:
    valid_count = 0
    for i in range(len(values)):
        valid_count += abs(values[i]) < MAX_MAGNITUDE
    return valid_count == len(values)


def as_sample_weights(sample_weights: ArrayLike | None, sample_count: int) -> Float64Array:
    """Validate `sample_weights` as `sample_count` finite, non-negative values; None means ones."""
    if sample_weights is None:
        return np.ones(sample_count)
    array = as_floats(sample_weights)
    if array.shape != (sample_count,) or not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"weights must be {sample_count} finite numbers, none of them negative")
    return array


def allocate_aligned(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return zeros of `shape` and `dtype`, aligned so that no vector load spans two cache lines."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer.data, -buffer.ctypes.data % 64)
