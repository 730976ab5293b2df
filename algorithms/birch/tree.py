"""BIRCH's CF-tree for an unbounded stream.

Zhang, Ramakrishnan and Livny (1996), with the stable clustering features of Lang and Schubert's
BETULA (2020). A "leaf" here is one entry of a bottom node: a small cluster.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from busyhour.algorithms.birch import nodes as cfnodes
from busyhour.algorithms.birch.nodes import (
    HEIGHT,
    LEAVES,
    MAX_LEAVES,
    NO_CHILD,
    NODES,
    ROOT,
    SCATTER,
    WEIGHT,
)
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import allocate_aligned, as_points, as_sample_weights
from busyhour.algorithms.kernels.distances import COLUMN_ALIGNMENT

MAX_NODE_SIZE = 1023
MIN_LEAF_WEIGHT = 0.05  # the weight of a single point after about four half-lives
MERGE_FRACTION = 0.25  # of the leaves, in a rebuild
MIN_THRESHOLD_GROWTH = 1.1  # of the squared threshold, in a rebuild


class CFTree:
    """A summary of points as a bounded number of subclusters.

    The radius threshold increases whenever `max_leaves` is exceeded, and decreases as the weights
    decay. The tree does not depend on how the points are batched.

    Args:
        dimensions: Number of features.
        max_leaves: Maximum number of subclusters.
        threshold: Initial and minimum radius threshold; None means 0.
        branching: Maximum entry count of an inner node.
        leaf_capacity: Maximum entry count of a bottom node.
    """

    def __init__(
        self,
        dimensions: int,
        max_leaves: int,
        threshold: float | None = None,
        branching: int = 31,
        leaf_capacity: int = 31,
    ) -> None:
        if dimensions < 1 or max_leaves < 1:
            raise ValueError("dimensions and max_leaves must be at least 1")
        if not (3 <= branching <= MAX_NODE_SIZE and 3 <= leaf_capacity <= MAX_NODE_SIZE):
            raise ValueError(f"branching and leaf_capacity must be from 3 to {MAX_NODE_SIZE}")
        if threshold is not None and not 0 <= threshold < math.inf:
            raise ValueError(f"threshold must be a finite number, at least 0, not {threshold}")
        slots = max(branching, leaf_capacity) + 1  # a node overflows before it splits
        width = math.ceil(slots / COLUMN_ALIGNMENT) * COLUMN_ALIGNMENT
        self._entries = allocate_aligned(1, dimensions + 2, width)
        self._children = np.full((1, width), NO_CHILD, np.int64)
        self._sizes = np.zeros(1, np.int64)
        self._header = np.array([0, 0, 1, 0, max_leaves, branching, leaf_capacity], np.int64)
        self._squared_floor = self._squared_threshold = float(threshold or 0) ** 2

    def __len__(self) -> int:
        return int(self._header[LEAVES])

    @property
    def dimensions(self) -> int:
        """The number of features."""
        return int(self._entries.shape[1]) - 2

    @property
    def threshold(self) -> float:
        """The current maximum radius of a leaf."""
        return math.sqrt(self._squared_threshold)

    def insert_points(self, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Insert `points` (n, dimensions) with `weights` (n,), which default to 1."""
        points = as_points(points)
        if points.shape[1] != self.dimensions:
            raise ValueError(f"points must have shape (n, {self.dimensions}), not {points.shape}")
        sample_weights, scatters = as_sample_weights(weights, len(points)), np.zeros(len(points))
        inserted_count = 0
        while inserted_count < len(points):
            inserted_count = self._insert_within_budget(
                points, sample_weights, scatters, inserted_count
            )
            while self._header[LEAVES] > self._header[MAX_LEAVES]:
                self._raise_threshold()
                self._rebuild_tree(*self.get_leaves())

    def decay_weights(self, factor: float) -> None:
        """Multiply the weights and the squared threshold by `factor`.

        Leaves that fall below `MIN_LEAF_WEIGHT` are removed.
        """
        if not 0 <= factor <= 1:
            raise ValueError(f"the decay factor must be from 0 to 1, not {factor}")
        self._entries[:, WEIGHT:] *= factor
        self._squared_threshold = max(self._squared_threshold * factor, self._squared_floor)
        if (self._entries[:, WEIGHT][self._get_leaf_mask()] < MIN_LEAF_WEIGHT).any():
            centroids, weights, scatters = self.get_leaves()
            weights = np.where(weights < MIN_LEAF_WEIGHT, 0.0, weights)
            self._rebuild_tree(centroids, weights, scatters)

    def get_leaves(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return copies of the leaves' centroids (n, dimensions), weights and scatters (n,)."""
        table = self._entries.transpose(0, 2, 1)[self._get_leaf_mask()]
        return table[:, :WEIGHT].copy(), table[:, WEIGHT].copy(), table[:, SCATTER].copy()

    def export_state(self) -> dict[str, NDArray[Any]]:
        """Return the full state as named arrays, for `restore_state`."""
        used = self._get_used_mask()
        return {
            "entries": self._entries.transpose(0, 2, 1)[used],
            "children": self._children[used],
            "sizes": self._sizes[: self._header[NODES]].copy(),
            "header": self._header.copy(),
            "squared_thresholds": np.array([self._squared_floor, self._squared_threshold]),
        }

    @classmethod
    def restore_state(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Create a tree from the `arrays` that `export_state` returned."""
        max_leaves, branching, leaf_capacity = arrays["header"][MAX_LEAVES:].tolist()
        tree = cls(arrays["entries"].shape[1] - 2, max_leaves, None, branching, leaf_capacity)
        tree._header[:] = arrays["header"]
        tree._squared_floor, tree._squared_threshold = arrays["squared_thresholds"].tolist()
        tree._add_nodes(len(arrays["sizes"]) - 1)
        tree._sizes[:] = arrays["sizes"]
        used = tree._get_used_mask()
        tree._entries.transpose(0, 2, 1)[used] = arrays["entries"]
        tree._children[used] = arrays["children"]
        return tree

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore_state, (self.export_state(),)

    def _get_used_mask(self) -> NDArray[np.bool_]:
        return np.arange(self._children.shape[1]) < self._sizes[:, None]

    def _get_leaf_mask(self) -> NDArray[np.bool_]:
        return self._get_used_mask() & np.equal(self._children, NO_CHILD)

    def _add_nodes(self, count: int) -> None:
        entries = allocate_aligned(len(self._sizes) + count, *self._entries.shape[1:])
        entries[: len(self._sizes)] = self._entries
        self._entries = entries
        self._children = np.pad(self._children, ((0, count), (0, 0)), constant_values=NO_CHILD)
        self._sizes = np.pad(self._sizes, (0, count))

    def _insert_within_budget(
        self,
        centroids: Float64Array,
        weights: Float64Array,
        scatters: Float64Array,
        inserted_count: int,
    ) -> int:
        while True:
            nodes = self._entries, self._children, self._sizes, self._header
            inserted_count = cfnodes.insert_features(
                *nodes, self._squared_threshold, centroids, weights, scatters, inserted_count
            )
            if inserted_count == len(centroids) or self._header[LEAVES] > self._header[MAX_LEAVES]:
                return inserted_count
            self._add_nodes(len(self._sizes) // 2 + 4)

    def _raise_threshold(self) -> None:
        merge_thresholds = np.empty(len(self))
        cfnodes.compute_merge_thresholds(
            self._entries, self._children, self._sizes, merge_thresholds
        )
        rank = int(MERGE_FRACTION * len(merge_thresholds))
        # The margin keeps rounding from deciding whether the pair at that rank merges.
        required_threshold = float(np.partition(merge_thresholds, rank)[rank]) * 1.001
        self._squared_threshold = max(
            required_threshold, self._squared_threshold * MIN_THRESHOLD_GROWTH, 1e-300
        )

    def _rebuild_tree(
        self, centroids: Float64Array, weights: Float64Array, scatters: Float64Array
    ) -> None:
        """Clear the tree and insert these leaves.

        High-weight leaves come first, so that they determine the upper levels.
        """
        order = np.argsort(-weights, kind="stable")
        self._sizes[:] = 0
        self._header[[ROOT, HEIGHT, NODES, LEAVES]] = 0, 0, 1, 0
        self._insert_within_budget(centroids[order], weights[order], scatters[order], 0)
