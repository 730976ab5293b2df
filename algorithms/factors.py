"""Factor analysis by principal components, with Kaiser's varimax rotation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import as_points, as_sample_weights

EIGENVALUE_TOLERANCE = 1e-10  # of an eigenvalue of the correlation matrix
CONSTANT_COLUMN_TOLERANCE = 1e-14  # maximum std / |mean| of a constant column


@dataclass(frozen=True)
class Factors:
    """A fitted factor model."""

    mean: Float64Array
    scale: Float64Array
    """Each column's standard deviation; infinite for a constant column, which excludes it."""
    eigenvalues: Float64Array
    """All eigenvalues of the correlation matrix, in descending order."""
    loadings: Float64Array
    """(columns, factors): the correlation of each column with each factor."""

    @property
    def communalities(self) -> Float64Array:
        """The fraction of each column's variance that the factors explain."""
        return np.asarray(np.minimum(np.square(self.loadings).sum(axis=1), 1.0))

    @property
    def variance_ratios(self) -> Float64Array:
        """The fraction of the total variance that each factor explains."""
        return np.asarray(np.square(self.loadings).sum(axis=0) / max(self.eigenvalues.sum(), 1.0))

    def standardise_table(self, table: Float64Array) -> Float64Array:
        """Return the z-scores of `table` (rows, columns)."""
        standardised = table - self.mean
        standardised /= self.scale
        return standardised

    def compute_scores(self, table: Float64Array) -> Float64Array:
        """Return the factor scores of `table`, (rows, factors).

        On the training table they are uncorrelated and have variance 1.
        """
        return self.standardise_table(table) @ np.linalg.pinv(self.loadings).T

    def compute_composite(self, scores: Float64Array) -> Float64Array:
        """Return the mean of each row of `scores`, weighted by `variance_ratios`."""
        total_ratio = max(self.variance_ratios.sum(), EIGENVALUE_TOLERANCE)
        return np.asarray(scores @ (self.variance_ratios / total_ratio))

    def rescale_scores(self, scores: Float64Array) -> Float64Array:
        """Rescale `scores` so that distances between rows match the standardised table's.

        Unscaled scores would weight all factors equally, regardless of their variance.
        """
        _, singular_values, axes = np.linalg.svd(self.loadings, full_matrices=False)
        return np.asarray(scores @ (axes.T * singular_values @ axes))


def fit_factors(
    table: ArrayLike,
    sample_weights: ArrayLike | None = None,
    *,
    variance_share: float = 0.85,
    min_eigenvalue: float = np.inf,
    max_factors: int | None = None,
    rotate: bool = True,
) -> Factors:
    """Fit the minimum number of factors that explain a fraction of the variance.

    Args:
        table: Observations, (rows, columns).
        sample_weights: Weight of each row; 1 by default.
        variance_share: Fraction of the variance to explain.
        min_eigenvalue: Factors with a larger eigenvalue are also retained; Kaiser's rule is 1.
        max_factors: Upper bound on the factor count.
        rotate: Whether to apply the varimax rotation.
    """
    table = as_points(table)
    sample_weights = as_sample_weights(sample_weights, len(table))
    if not 0 < variance_share <= 1:
        raise ValueError(f"variance_share must be above 0 and at most 1, not {variance_share}")
    if not sample_weights.sum() > 0:
        raise ValueError("the sample weights are all zero")
    sample_weights = sample_weights / sample_weights.sum()
    mean = sample_weights @ table
    centred = table - mean
    centred -= sample_weights @ centred  # the mean's rounding error would count as variance
    centred *= np.sqrt(sample_weights)[:, None]
    scale = np.sqrt(np.einsum("ik,ik->k", centred, centred))
    scale = np.where(scale > CONSTANT_COLUMN_TOLERANCE * np.abs(mean), scale, np.inf)
    centred /= scale

    if len(table) < table.shape[1]:  # then the correlation matrix would be the larger problem
        _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
        eigenvalues = np.pad(singular_values**2, (0, table.shape[1] - len(singular_values)))
        vectors = axes.T
    else:
        eigenvalues, vectors = (part[..., ::-1] for part in np.linalg.eigh(centred.T @ centred))
    eigenvalues = np.where(eigenvalues > EIGENVALUE_TOLERANCE, eigenvalues, 0.0)
    required_variance = variance_share * eigenvalues.sum() - EIGENVALUE_TOLERANCE
    count_by_variance = 1 + int((eigenvalues.cumsum() < required_variance).sum())
    count_by_eigenvalue = int((eigenvalues > min_eigenvalue + EIGENVALUE_TOLERANCE).sum())
    factor_count = max(count_by_variance, count_by_eigenvalue)
    factor_count = min(factor_count, max_factors or factor_count)
    loadings = vectors[:, :factor_count] * np.sqrt(eigenvalues[:factor_count])
    if rotate and factor_count > 1:
        loadings = rotate_varimax(loadings)
        loadings = loadings[:, np.argsort(-np.square(loadings).sum(axis=0), kind="stable")]
    dominant_loadings = loadings[np.abs(loadings).argmax(axis=0), np.arange(factor_count)]
    return Factors(mean, scale, eigenvalues, loadings * np.where(dominant_loadings < 0, -1.0, 1.0))


def rotate_varimax(
    loadings: Float64Array, tolerance: float = 1e-9, max_iterations: int = 500
) -> Float64Array:
    """Return the varimax rotation of `loadings`, with Kaiser's (1958) row normalisation.

    Iteration stops when the relative improvement is below `tolerance`, or after `max_iterations`.
    """
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit = loadings / np.where(lengths > EIGENVALUE_TOLERANCE, lengths, np.inf)
    rotation, criterion = np.eye(loadings.shape[1]), 0.0
    for _ in range(max_iterations):
        rotated = unit @ rotation
        squares = rotated * rotated
        left, singular_values, right = np.linalg.svd(
            unit.T @ (rotated * (squares - squares.mean(axis=0)))
        )
        if singular_values.sum() <= criterion * (1 + tolerance):
            break
        rotation, criterion = left @ right, singular_values.sum()
    return loadings @ rotation
