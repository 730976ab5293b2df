"""Fuzzy clusters of series by last year's load shape, and estimates pooled over them."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.fcm.cmeans import compute_memberships, fit_fuzzy_cmeans
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.planning import tuning
from busyhour.stream.planning.robust import (
    FloatArray,
    compute_median,
    compute_monthly_medians,
    fill_nan,
)

Pooling = Literal["regimes", "pool", "alone"]
"""Which series share information. "pool" and "alone" exist for ablation studies."""


@dataclass(frozen=True)
class Regimes:
    """The fuzzy peer groups of the planned series."""

    memberships: FloatArray | None
    """Shape (series, regimes). None disables pooling."""

    @classmethod
    def from_logs(cls, logs: FloatArray, pooling: Pooling) -> Self:
        """Cluster the last year of `logs` with a CF-tree and weighted FCM, if `pooling` allows."""
        if pooling == "alone":
            return cls(None)
        shapes = compute_monthly_medians(logs)
        shapes = shapes - compute_median(shapes)[:, None]
        shapes = shapes.clip(-tuning.SHAPE_CLIP, tuning.SHAPE_CLIP)
        shapes = fill_nan(shapes, fill_nan(compute_median(shapes, 0)))
        tree = CFTree(shapes.shape[1], tuning.MAX_LEAVES)
        # Ids are often sorted by location, and sorted input is the worst case for a CF-tree.
        tree.insert_points(np.random.default_rng(0).permutation(shapes))
        leaves, leaf_weights, _ = tree.get_leaves()
        regime_count = min(tuning.MAX_REGIMES, int(np.sqrt(len(logs) / 2)), len(leaves))
        if pooling == "pool" or regime_count < 2:
            return cls(np.zeros((len(logs), 0), np.float32))
        weights, _ = learn_feature_weights(leaves, leaf_weights, floor=tuning.WEIGHT_FLOOR)
        m = tuning.FUZZIFIER
        centres = fit_fuzzy_cmeans(
            leaves, regime_count, m, sample_weights=leaf_weights, feature_weights=weights
        ).centres
        return cls(compute_memberships(shapes, centres, m, weights).astype(np.float32))

    def select_rows(self, rows: Int64Array) -> Self:
        """Return the peer groups of the series at the indices `rows`."""
        return self if self.memberships is None else type(self)(self.memberships[rows])

    def count_observed_weeks(self, logs: FloatArray) -> FloatArray:
        """Return for each row of `logs` the number of weeks in which its pool has a value."""
        is_observed = np.isfinite(logs)
        if self.memberships is not None:
            return np.full(len(logs), is_observed.any(axis=0).sum(), np.float32)
        return np.asarray(is_observed.sum(axis=1), np.float32)

    def compute_pooled_median(self, values: FloatArray) -> FloatArray:
        """Return the column medians of `values` (series, k), broadcast to every series."""
        if self.memberships is None:
            return values
        return np.broadcast_to(compute_median(values, 0), values.shape)

    def estimate_from_peers(self, values: FloatArray) -> FloatArray:
        """Return the pooled `values` (series, k), adjusted toward each series' regime peers.

        A series' own value is excluded from its peers. A series whose value is NaN also gets an
        estimate.
        """
        pooled, weights = self.compute_pooled_median(values), self.memberships
        if weights is None:
            return pooled
        deviations = values - pooled
        median_deviation = fill_nan(compute_median(compute_median(np.abs(deviations), 0)))
        bound = tuning.DEVIATION_CLIP * median_deviation
        self_weight = np.square(weights).sum(axis=1, keepdims=True)

        def sum_over_peers(addends: FloatArray) -> FloatArray:
            return np.asarray(weights @ (weights.T @ addends) - self_weight * addends)

        peer_count = sum_over_peers((~np.isnan(deviations)).astype(np.float32))
        deviation_sum = sum_over_peers(fill_nan(deviations.clip(-bound, bound)))
        return pooled + deviation_sum / (peer_count + tuning.REGIME_PRIOR)
