"""The third stage: inserts descriptors into the CF-tree, and assigns each hour's regimes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.fcm.feature_weights import learn_feature_weights
from busyhour.algorithms.fcm.validity import Validity, compute_validity
from busyhour.algorithms.kernels.array_types import Float64Array, StructuredArray
from busyhour.algorithms.kernels.jit import jit_kernel_no_alloc
from busyhour.algorithms.kernels.pages import move_arrays
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.regimes import tuning
from busyhour.stream.regimes.clustering import (
    MEMBERSHIP,
    SHAPE_DIMENSIONS,
    compute_age_weight,
    compute_memberships,
    create_clustering,
)
from busyhour.stream.regimes.drift import has_drifted
from busyhour.stream.regimes.reclustering import update_basis, update_centres
from busyhour.stream.series.descriptor import DIMENSIONS
from busyhour.stream.series.features import Features
from busyhour.stream.series.learning.common_stats import compute_mean_errors
from busyhour.stream.series.prefetching import prefetch_descriptor
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import (
    NamedArrays,
    StoredState,
    add_prefix,
    get_field_views,
    select_prefix,
)

LOG = np.dtype(
    [
        ("days", "i8"),
        ("drift_checked_until", "i8"),  # the hour up to which errors were checked for drift
        ("reclustered_on", "i8"),  # in days
        ("reclusterings", "i8"),
        ("drifts", "i8"),
        ("validity", "f8", len(Validity._fields)),
    ]
)


class Reclustering(NamedTuple):
    """The change in regimes, used to redistribute their training sums."""

    split: Float64Array
    """(old, new): the share of each old regime that went to each new one."""
    new_bases: list[int]
    """The regimes whose RBF basis was reinitialized."""


@jit_kernel_no_alloc
def _assign_regimes(
    clustering: StructuredArray,
    rows: StructuredArray,
    features: StructuredArray,
    day_masks: NDArray[np.uint8],
    memberships: StructuredArray,
    points: Float64Array,
    sample_weights: Float64Array,
) -> int:
    """Fill in the memberships. Return how many points were written for the CF-tree."""
    point_count = 0
    for row_index in range(len(rows)):
        feature_row = features[row_index]
        prefetch_descriptor(features, row_index)
        if day_masks[row_index]:
            compute_memberships(memberships[row_index], clustering[0], feature_row.descriptor)
        row = rows[row_index]
        if row.counts and row.observed % tuning.INSERT_INTERVAL_HOURS == 1:
            for k in range(DIMENSIONS):
                points[point_count, k] = feature_row.descriptor[k]
            weight = compute_age_weight(feature_row.age)
            sample_weights[point_count] = tuning.INSERT_INTERVAL_HOURS * weight
            point_count += 1
    return point_count


class RegimeStage:
    """Maintains the CF-tree and the clustering of a shard with the given `settings`."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self.tree = CFTree(DIMENSIONS, tuning.MAX_LEAVES)
        self.clustering = create_clustering()
        self._logs = np.zeros(1, LOG)
        self.log = self._logs[0]
        self._errors: list[float] = []

    def assign_regimes(
        self, hours: ClosedHours, features: Features, day_masks: NDArray[np.uint8]
    ) -> StructuredArray:
        """Insert new hours into the CF-tree, and return one `MEMBERSHIP` row per hour.

        Only rows with a nonzero day mask are initialized.

        Args:
            hours: A batch of closed hours.
            features: The features of each hour.
            day_masks: For each hour, one bit for each day ahead to forecast.
        """
        row_count = len(hours.rows)
        memberships = np.empty(row_count, MEMBERSHIP)
        points, sample_weights = np.empty((row_count, DIMENSIONS)), np.empty(row_count)
        point_count = _assign_regimes(
            self.clustering,
            hours.rows,
            features.rows,
            day_masks,
            memberships,
            points,
            sample_weights,
        )
        if point_count:
            self.tree.insert_points(points[:point_count], sample_weights[:point_count])
        return memberships

    def refresh_clustering(
        self, common_stats: StructuredArray, watermark: int, elapsed_days: int
    ) -> Reclustering | None:
        """Decay the tree, and recluster if that is due or drift is detected; otherwise return None.

        Args:
            common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
            watermark: The shard's watermark hour.
            elapsed_days: The days since the previous refresh.
        """
        log = self.log
        self.tree.decay_weights(
            0.5 ** (elapsed_days / min(1 + log["days"] / 8, tuning.TREE_HALF_LIFE))
        )
        log["days"] += elapsed_days
        self._errors += compute_mean_errors(common_stats, log["drift_checked_until"], watermark)
        drifted = has_drifted(self._errors)
        log["drift_checked_until"] = watermark
        log["drifts"] += drifted
        interval_days = tuning.RECLUSTER_INTERVAL_DAYS
        if log["days"] >= tuning.STEADY_STATE_DAYS:
            interval_days *= 2
        interval_days = max(interval_days, tuning.MIN_REFRESHES * elapsed_days)
        is_due = log["days"] - log["reclustered_on"] >= interval_days
        if drifted or is_due or log["days"] <= tuning.WARMUP_DAYS:
            log["reclustered_on"], self._errors = log["days"], []
            return self._recluster_leaves()
        return None

    def _recluster_leaves(self) -> Reclustering | None:
        leaves, sample_weights, _ = self.tree.get_leaves()
        if not len(leaves):
            return None
        settings, clustering = self._settings, self.clustering[0]
        shapes, weights = leaves[:, :SHAPE_DIMENSIONS], np.ones(SHAPE_DIMENSIONS)
        if settings.feature_weights:
            weights = learn_feature_weights(
                shapes,
                sample_weights,
                floor=tuning.MIN_FEATURE_WEIGHT,
                max_pairs=2000,
                max_iterations=20,
            ).weights
        fit, split = update_centres(
            clustering, settings.max_regimes, shapes, sample_weights, weights
        )
        self.log["validity"] = compute_validity(fit)
        self.log["reclusterings"] += 1
        return Reclustering(
            split, update_basis(clustering, leaves, sample_weights) if settings.rbf else []
        )

    def export_state(self) -> StoredState:
        """Return the `regimes` part of the shard's state."""
        arrays = self._get_state_views()
        arrays["drift_errors"] = np.array(self._errors, np.float64)
        return {"regimes": arrays | add_prefix("tree", self.tree.export_state())}

    def restore_state(self, stored: StoredState) -> None:
        """Restore the stage from the `regimes` part of `stored`."""
        arrays = stored["regimes"]
        move_arrays(arrays, self._get_state_views())
        self._errors = arrays["drift_errors"].tolist()
        self.tree = CFTree.restore_state(select_prefix("tree", arrays))

    def _get_state_views(self) -> NamedArrays:
        return get_field_views(log=self._logs, clustering=self.clustering)
