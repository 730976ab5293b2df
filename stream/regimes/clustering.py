"""The layout of the shard's clustering, and the regime memberships of one descriptor."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.algorithms.kernels.lanes import (
    broadcast_float,
    get_padded_size,
    load,
    multiply_add,
    reduce_min,
    reduce_sum,
    store_lanes,
)
from busyhour.algorithms.svr.online import compute_rbf
from busyhour.stream.regimes import tuning
from busyhour.stream.series.descriptor import DESCRIPTOR_PADDED_SIZE, DIMENSIONS, SHAPE_FEATURES
from busyhour.stream.settings import MAX_REGIMES
from busyhour.stream.time.hours import HOURS_PER_WEEK

TOP_REGIME_COUNT = 2  # regimes that a forecast uses
BASIS_SIZE = 4  # sub-cluster centres of each regime
SENTINEL_DISTANCE = 1e30
REGIME_LANES = get_padded_size(MAX_REGIMES)
# The descriptor's leading features. The RBF basis uses the remaining ones.
SHAPE_DIMENSIONS = len(SHAPE_FEATURES)
_BASIS_MASK = np.isin(range(DESCRIPTOR_PADDED_SIZE), range(SHAPE_DIMENSIONS, DIMENSIONS)).astype(
    np.float32
)

CLUSTERING = np.dtype(
    [
        ("count", "i4"),
        ("has_basis", "i4"),
        ("feature_weights", "f4", SHAPE_DIMENSIONS),
        ("centres", "f4", (SHAPE_DIMENSIONS, REGIME_LANES)),  # a regime in each lane
        ("unused", "f4", REGIME_LANES),  # SENTINEL_DISTANCE in the lanes with no regime
        ("basis", "f4", (REGIME_LANES, BASIS_SIZE, DESCRIPTOR_PADDED_SIZE)),
        ("gamma", "f4", REGIME_LANES),
    ]
)

MEMBERSHIP = np.dtype(
    [
        ("regime", "i4", TOP_REGIME_COUNT),
        ("membership", "f4", TOP_REGIME_COUNT),  # normalized over those regimes
        ("radial", "f4", get_padded_size(TOP_REGIME_COUNT * BASIS_SIZE)),  # the RBF inputs of each
        ("distances", "f4", REGIME_LANES),  # scratch
    ]
)


def create_clustering() -> StructuredArray:
    """Return a one-row `CLUSTERING` table with a single regime."""
    clustering = np.zeros(1, CLUSTERING)
    clustering["count"] = clustering["feature_weights"] = 1
    clustering["unused"][:, 1:] = SENTINEL_DISTANCE
    return clustering


@jit_helper
def compute_age_weight(age: float) -> float:
    """Return the weight of a series that is `age` hours old: its first week is atypical."""
    return max(min(age / HOURS_PER_WEEK, 1.0) ** 2, tuning.MIN_SAMPLE_WEIGHT)


@jit_inline_helper
def _find_top_regimes(
    memberships: StructuredRow, clustering: StructuredRow, descriptor: Float32Array
) -> None:
    distances = load(clustering.unused, 0) + 1e-6
    for k in range(SHAPE_DIMENSIONS):
        gap = (load(clustering.centres, k) - descriptor[k]) * clustering.feature_weights[k]
        distances = multiply_add(gap, gap, distances)
    store_lanes(memberships.distances, 0, distances)
    min_distance, membership_sum = reduce_min(distances), 0.0
    for rank in range(TOP_REGIME_COUNT):
        distance, regime = reduce_min(load(memberships.distances, 0)), 0
        while regime < REGIME_LANES - 1 and memberships.distances[regime] != distance:
            regime += 1
        memberships.distances[regime] = 2 * SENTINEL_DISTANCE
        membership = 1.0 if distance < SENTINEL_DISTANCE else 0.0
        for _ in range(tuning.MEMBERSHIP_EXPONENT):
            membership *= min_distance / distance
        membership *= membership >= tuning.MIN_RELATIVE_MEMBERSHIP
        memberships.regime[rank] = regime if membership else 0
        memberships.membership[rank] = membership
        membership_sum += membership
    for rank in range(TOP_REGIME_COUNT):
        memberships.membership[rank] /= membership_sum


@jit_helper
def compute_memberships(
    memberships: StructuredRow, clustering: StructuredRow, descriptor: Float32Array
) -> None:
    """Write the top regimes of a descriptor, their memberships and their RBF inputs.

    Args:
        memberships: The output `MEMBERSHIP` row.
        clustering: The shard's `CLUSTERING` row.
        descriptor: The series' descriptor, of shape (`DESCRIPTOR_PADDED_SIZE`,).
    """
    _find_top_regimes(memberships, clustering, descriptor)
    store_lanes(memberships.radial, 0, broadcast_float(SENTINEL_DISTANCE))
    for rank in range(TOP_REGIME_COUNT * clustering.has_basis):
        regime = memberships.regime[rank]
        for k in range(BASIS_SIZE):
            gap = (load(clustering.basis, (regime, k)) - load(descriptor, 0)) * load(_BASIS_MASK, 0)
            memberships.radial[rank * BASIS_SIZE + k] = (
                reduce_sum(gap * gap) * clustering.gamma[regime]
            )
    store_lanes(memberships.radial, 0, compute_rbf(load(memberships.radial, 0)))
