"""Reclustering: weighted fuzzy c-means on the CF-tree's leaves, with a warm start."""

import numpy as np

from busyhour.algorithms.fcm.cmeans import FuzzyPartition, fit_fuzzy_cmeans
from busyhour.algorithms.kernels.array_types import Float64Array, StructuredRow
from busyhour.algorithms.kernels.distances import compute_squared_distances, find_nearest
from busyhour.stream.regimes import tuning
from busyhour.stream.regimes.clustering import (
    BASIS_SIZE,
    REGIME_LANES,
    SENTINEL_DISTANCE,
    SHAPE_DIMENSIONS,
)
from busyhour.stream.series.descriptor import DIMENSIONS


def get_centres(clustering: StructuredRow) -> Float64Array:
    """Return the centres of `clustering`, of shape (regimes, `SHAPE_DIMENSIONS`)."""
    return np.asarray(clustering["centres"].T[: clustering["count"]], np.float64)


def update_centres(
    clustering: StructuredRow,
    max_regimes: int,
    shapes: Float64Array,
    sample_weights: Float64Array,
    feature_weights: Float64Array,
) -> tuple[FuzzyPartition, Float64Array]:
    """Refit the centres. Return the fit and the (old, new) matrix of `Reclustering.split`.

    Args:
        clustering: The shard's `CLUSTERING` row.
        max_regimes: The maximum number of regimes.
        shapes: The leaves' shape features, of shape (leaves, `SHAPE_DIMENSIONS`).
        sample_weights: The weight of each CF-tree leaf, of shape (leaves,).
        feature_weights: The weight of each shape feature.
    """
    old_centres = get_centres(clustering)
    old_labels = find_nearest(shapes, old_centres, clustering["feature_weights"])
    regime_count = max(
        min(max_regimes, len(shapes) // tuning.MIN_LEAVES_PER_REGIME), len(old_centres)
    )
    # A regime that has lost its leaves, to a duplicate or by decay, is reinitialized.
    is_active = (
        np.bincount(old_labels, sample_weights, regime_count)
        > tuning.MIN_REGIME_SHARE * sample_weights.sum() / regime_count
    )
    fit = fit_fuzzy_cmeans(
        shapes,
        regime_count,
        tuning.FUZZIFIER,
        sample_weights=sample_weights,
        feature_weights=feature_weights,
        start=old_centres[is_active[: len(old_centres)]],
        tolerance=0.01,
        max_iterations=30,
    )
    regime_ids = np.argsort(~is_active, kind="stable")
    clustering["count"] = regime_count
    clustering["centres"][:, regime_ids] = fit.centres.T
    clustering["feature_weights"] = feature_weights
    clustering["unused"] = SENTINEL_DISTANCE * (np.arange(REGIME_LANES) >= regime_count)
    split = np.zeros((len(old_centres), regime_count))
    np.add.at(split, (old_labels, regime_ids[fit.labels]), sample_weights)
    nearest_regimes = find_nearest(old_centres, get_centres(clustering), feature_weights)
    split[np.arange(len(old_centres)), nearest_regimes] += 1e-9
    return fit, split / split.sum(axis=1, keepdims=True)


def update_basis(
    clustering: StructuredRow, leaves: Float64Array, sample_weights: Float64Array
) -> list[int]:
    """Refit each regime's RBF basis, and return the regimes whose basis was reinitialized.

    Other bases are updated by only two iterations, so that their SVRs' sums remain valid.

    Args:
        clustering: The shard's `CLUSTERING` row.
        leaves: The leaves' centroids, of shape (leaves, `DIMENSIONS`).
        sample_weights: The weight of each CF-tree leaf, of shape (leaves,).
    """
    reset_regimes = []
    shapes, current_features = leaves[:, :SHAPE_DIMENSIONS], leaves[:, SHAPE_DIMENSIONS:]
    labels = find_nearest(shapes, get_centres(clustering), clustering["feature_weights"])
    for regime in np.unique(labels):
        in_regime = labels == regime
        basis = clustering["basis"][regime, :, SHAPE_DIMENSIONS:DIMENSIONS]
        gamma = clustering["gamma"][regime]
        warm_start = gamma > 0
        if warm_start:
            distances = compute_squared_distances(current_features[in_regime], basis).min(axis=1)
            warm_start = (
                gamma * np.average(distances, weights=sample_weights[in_regime])
                < 3 * tuning.RBF_GAMMA_SCALE
            )
        fit = fit_fuzzy_cmeans(
            current_features[in_regime],
            BASIS_SIZE,
            1.2,
            sample_weights=sample_weights[in_regime],
            start=basis if warm_start else "random",
            max_iterations=2 if warm_start else 10,
        )
        basis[:] = fit.centres
        if not warm_start:
            clustering["gamma"][regime] = tuning.RBF_GAMMA_SCALE / (fit.rms_radius**2 + 0.5)
            reset_regimes.append(int(regime))
    clustering["has_basis"] = 1
    return reset_regimes
