"""NaN-aware statistics of weekly arrays. NumPy's equivalents are slow and emit warnings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array

WEEKS_PER_YEAR, WEEKS_PER_QUARTER = 52, 13
FloatArray = NDArray[np.floating[Any]]
"""Single precision, to halve the memory of a large plan."""


def count_valid(values: FloatArray, axis: int = -1) -> Int64Array:
    """Return the number of non-NaN `values` along `axis`."""
    return np.asarray((~np.isnan(values)).sum(axis))


def compute_median(values: FloatArray, axis: int = -1) -> FloatArray:
    """Return the median of the non-NaN `values` along `axis`, or NaN if there are none."""
    ordered, valid_count = np.sort(values, axis), np.expand_dims(count_valid(values, axis), axis)
    low = np.take_along_axis(ordered, np.maximum(valid_count - 1, 0) // 2, axis)
    high = np.take_along_axis(ordered, valid_count // 2, axis)
    return np.asarray(low / 2 + high / 2).squeeze(axis)


def compute_mean(values: FloatArray, axis: int = -1) -> FloatArray:
    """Return the mean of the non-NaN `values` along `axis`, or NaN if there are none."""
    valid_count = count_valid(values, axis).astype(np.float32)
    return np.asarray(fill_nan(values).sum(axis) / np.where(valid_count, valid_count, np.nan))


def fill_nan(values: FloatArray, default: FloatArray | float = 0.0) -> FloatArray:
    """Return `values` with each NaN replaced by `default`."""
    return np.where(np.isnan(values), default, values)


def compute_lagged_differences(logs: FloatArray, weeks: int) -> FloatArray:
    """Return the differences of `logs` (series, weeks) at a lag of `weeks`."""
    return logs[:, weeks:] - logs[:, :-weeks]


def compute_mean_absolute_difference(differences: FloatArray) -> FloatArray:
    """Return each row's mean absolute log `differences`, clipped at 1 to limit outliers."""
    return compute_mean(np.abs(differences).clip(0, 1))


def compute_monthly_medians(logs: FloatArray) -> FloatArray:
    """Return the last year of `logs` as 13 four-week medians, (series, 13)."""
    return compute_median(logs[:, -WEEKS_PER_YEAR:].reshape(len(logs), -1, 4))


def forward_fill(values: FloatArray) -> FloatArray:
    """Replace each NaN in `values` (series, weeks) by the last preceding value."""
    valid_indices = np.where(np.isnan(values), 0, np.arange(values.shape[1], dtype=np.int16))
    return np.take_along_axis(values, np.maximum.accumulate(valid_indices, axis=1), axis=1)
