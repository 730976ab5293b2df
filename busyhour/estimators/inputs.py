"""Validation of scikit-learn arguments, and their conversion to float64 arrays."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import as_floats, as_points, as_sample_weights


def validate_fit_input(
    estimator: Any, X: Any, sample_weight: Any, *, reset: bool
) -> tuple[Float64Array, Float64Array]:
    """Return `X` and `sample_weight` as validated arrays.

    `reset` stores the feature count and names on `estimator`; otherwise `X` must match them.
    """
    points = as_points(validate_data(estimator, X, dtype=np.float64, reset=reset))
    return points, as_sample_weights(sample_weight, len(points))


def validate_regression_input(
    estimator: Any, X: Any, y: Any, sample_weight: Any, *, reset: bool
) -> tuple[Float64Array, Float64Array]:
    """Return `X` with `y` as its last column, and `sample_weight`, as validated arrays.

    `estimator` and `reset` are as in `validate_fit_input`.
    """
    X, y = validate_data(estimator, X, y, dtype=np.float64, y_numeric=True, reset=reset)
    return as_points(np.c_[X, as_floats(y)]), as_sample_weights(sample_weight, len(X))


def validate_predict_input(estimator: Any, X: Any) -> Float64Array:
    """Return `X` as an array, after checking it against the fitted `estimator`."""
    check_is_fitted(estimator)
    return as_points(validate_data(estimator, X, dtype=np.float64, reset=False))
