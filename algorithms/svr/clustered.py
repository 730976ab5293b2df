"""Clustered SVR, the batch method: one small RBF SVR for each part of the input space.

Weighted FCM partitions the samples, and runs again inside each part. That part's SVR then trains
on the sub-cluster centres in place of the samples.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from busyhour.algorithms.fcm.cmeans import FuzzyPartition, compute_memberships, fit_fuzzy_cmeans
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.distances import find_nearest

MIN_SUBCLUSTERS = 150  # a cluster with at most this many samples trains on all of them
MAX_SUBCLUSTERS = 2000
SAMPLES_PER_SUBCLUSTER = 6  # sufficient to estimate the centres
CHUNK_ROWS = 1000
MIN_SAMPLES_PER_CLUSTER = 400  # lower bound on the mean cluster size


@dataclass(frozen=True)
class ClusteredRegression:
    """A fitted clustered SVR, with one regressor for each centre."""

    feature_weights: Float64Array
    centres: Float64Array
    regressors: list[Any]

    def predict(self, samples: Float64Array) -> Float64Array:
        """Predict each of `samples` (n, d) with the regressor of its nearest centre."""
        labels = find_nearest(samples, self.centres, self.feature_weights)
        predictions = np.empty(len(samples))
        for cluster in np.unique(labels):
            members = labels == cluster
            predictions[members] = self.regressors[cluster].predict(samples[members])
        return predictions


def fit_clustered_svr(
    samples: Float64Array,
    targets: Float64Array,
    sample_weights: Float64Array,
    make_regressor: Callable[[], Any],
    *,
    clusters: int,
    m: float,
    reduction: float,
    weight_floor: float,
    seed: int,
) -> ClusteredRegression:
    """Partition the samples, and fit one regressor to each cluster's subcluster centres.

    Args:
        samples: Inputs (n, d), in random order.
        targets: Target values, (n,).
        sample_weights: Weight of each sample, (n,).
        make_regressor: Factory of unfitted scikit-learn regressors.
        clusters: Maximum cluster count.
        m: Fuzzifier.
        reduction: Ratio of subcluster centres to samples.
        weight_floor: Minimum feature weight.
        seed: Seed of the initialisation and of the pair sampling.
    """
    weights, _ = learn_feature_weights(
        samples, sample_weights, floor=weight_floor, max_pairs=5000, seed=seed
    )
    options: dict[str, Any] = {"feature_weights": weights, "start": "random", "seed": seed}
    clusters = max(1, min(clusters, len(samples) // MIN_SAMPLES_PER_CLUSTER))
    partition = fit_fuzzy_cmeans(
        samples, clusters, m, sample_weights=sample_weights, tolerance=1e-3, **options
    )
    labels, regressors = partition.labels, []
    for cluster in (used_labels := np.unique(labels)):
        inputs, outputs, cluster_weights = (
            array[labels == cluster] for array in (samples, targets, sample_weights)
        )
        subcluster_count = min(
            max(math.ceil(reduction * len(inputs)), MIN_SUBCLUSTERS), MAX_SUBCLUSTERS
        )
        if subcluster_count < len(inputs):
            subset = slice(SAMPLES_PER_SUBCLUSTER * subcluster_count)
            subclusters = fit_fuzzy_cmeans(
                inputs[subset],
                subcluster_count,
                m,
                sample_weights=cluster_weights[subset],
                max_iterations=10,
                **options,
            )
            means, cluster_weights = _compute_subcluster_means(
                np.c_[inputs, outputs], cluster_weights, subclusters
            )
            inputs, outputs = means[:, :-1], means[:, -1]
        regressors.append(make_regressor().fit(inputs, outputs, sample_weight=cluster_weights))
    return ClusteredRegression(weights, partition.centres[used_labels], regressors)


def _compute_subcluster_means(
    table: Float64Array, sample_weights: Float64Array, subclusters: FuzzyPartition
) -> tuple[Float64Array, Float64Array]:
    """Return each subcluster's mean row and total weight, processing `table` in chunks."""
    sums = np.zeros((len(subclusters.centres), table.shape[1]))
    fuzzy_totals, weight_totals = np.zeros((2, len(subclusters.centres)))
    for start in range(0, len(table), CHUNK_ROWS):
        rows = table[start : start + CHUNK_ROWS]
        chunk_weights = sample_weights[start : start + CHUNK_ROWS]
        chunk_memberships = compute_memberships(
            rows[:, :-1], subclusters.centres, subclusters.m, subclusters.feature_weights
        )
        fuzzy_weights = chunk_weights[:, None] * chunk_memberships**subclusters.m
        sums += fuzzy_weights.T @ rows
        fuzzy_totals += fuzzy_weights.sum(axis=0)
        weight_totals += chunk_weights @ chunk_memberships
    return sums / np.maximum(fuzzy_totals, np.finfo(float).tiny)[:, None], weight_totals
