"""Kernels on the nodes of a CF-tree.

`entries[node, :, slot]` is one clustering feature: its centroid, then its weight, then its scatter
(summed squared deviations). Slots are contiguous, so one vector operation processes many entries.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.distances import measure_columns
from busyhour.algorithms.kernels.jit import jit_allocating_helper, jit_helper, kernel

WEIGHT, SCATTER = -2, -1  # rows of an entry
ROOT, HEIGHT, NODES, LEAVES, MAX_LEAVES, BRANCHING, LEAF_CAPACITY = range(7)  # items of `header`
NO_CHILD = -1
MAX_HEIGHT = 64
# An outlier barely changes a high-weight leaf's radius, so its distance to the leaf is also limited
# to this many thresholds: the maximum distance at which two single points merge.
MAX_GAP_THRESHOLDS = 2.0
# Merging high-weight leaves adds more error, so that limit is divided by up to sqrt(MAX_INERTIA).
MAX_INERTIA = 6.0


@jit_helper
def _compute_required_threshold(squared_gap: float, inertia: float) -> float:
    """Return the squared threshold that permits a merge across `squared_gap`.

    `inertia` is the product of the two weights divided by their sum.
    """
    return squared_gap * min(max(inertia, 1.0), MAX_INERTIA) / MAX_GAP_THRESHOLDS**2


@jit_helper
def _measure_siblings(
    entries: Float64Array, node: int, size: int, point: Float64Array, distances: Float64Array
) -> None:
    """Fill `distances[a, b]` with the squared distances between the entries of `node`."""
    for a in range(size):
        for k in range(len(point)):
            point[k] = entries[node, k, a]
        measure_columns(entries, node, size, point, distances[a])


@jit_helper
def _link_child(
    entries: Float64Array,
    children: Int64Array,
    sizes: Int64Array,
    parent: int,
    slot: int,
    node: int,
) -> None:
    """Point entry `slot` of `parent` to `node`, and store the sum of that node's features."""
    children[parent, slot] = node
    weight = scatter = 0.0
    for j in range(sizes[node]):
        weight += entries[node, WEIGHT, j]
        scatter += entries[node, SCATTER, j]
    for k in range(entries.shape[1] - 2):
        moment = axis_scatter = 0.0
        for j in range(sizes[node]):
            moment += entries[node, WEIGHT, j] * entries[node, k, j]
        mean = entries[parent, k, slot] = moment / weight
        for j in range(sizes[node]):
            axis_scatter += entries[node, WEIGHT, j] * (entries[node, k, j] - mean) ** 2
        scatter += axis_scatter
    entries[parent, WEIGHT, slot] = weight
    entries[parent, SCATTER, slot] = scatter


@jit_allocating_helper
def _split_node(
    entries: Float64Array, children: Int64Array, sizes: Int64Array, node: int, sibling: int
) -> None:
    """Split the entries of `node` with the empty `sibling`, seeded by the farthest pair."""
    size = sizes[node]
    distances = np.empty((size, entries.shape[2]))
    _measure_siblings(entries, node, size, np.empty(entries.shape[1] - 2), distances)
    first = second = 0
    max_distance = -1.0
    for a in range(size):
        for b in range(a):
            if distances[a, b] > max_distance:
                max_distance, first, second = distances[a, b], a, b
    distance_difference = np.empty(size)
    retained_count = 0
    for j in range(size):
        distance_difference[j] = distances[first, j] - distances[second, j]
        retained_count += distance_difference[j] < 0
    min_size = max(2, size // 4)  # unbalanced splits would increase the tree's height
    retained_count = min(max(retained_count, min_size), size - min_size)
    sizes[node] = sizes[sibling] = 0
    for j in range(size):
        rank = 0
        for other in range(size):
            rank += (distance_difference[other] < distance_difference[j]) | (
                (other < j) & (distance_difference[other] == distance_difference[j])
            )
        destination = node if rank < retained_count else sibling
        for k in range(entries.shape[1]):
            entries[destination, k, sizes[destination]] = entries[node, k, j]
        children[destination, sizes[destination]] = children[node, j]
        sizes[destination] += 1


@jit_allocating_helper
def _split_upward(
    entries: Float64Array,
    children: Int64Array,
    sizes: Int64Array,
    header: Int64Array,
    path: Int64Array,
) -> None:
    capacity = header[LEAF_CAPACITY]
    for level in range(header[HEIGHT], -1, -1):
        node, sibling = path[level, 0], header[NODES]
        if sizes[node] <= capacity:
            return
        _split_node(entries, children, sizes, node, sibling)
        header[NODES] += 1
        if level:
            parent, slot = path[level - 1, 0], path[level - 1, 1]
        else:
            parent, slot = header[NODES], 0
            sizes[parent] = 1
            header[ROOT] = parent
            header[NODES] += 1
            header[HEIGHT] += 1
        _link_child(entries, children, sizes, parent, slot, node)
        _link_child(entries, children, sizes, parent, sizes[parent], sibling)
        sizes[parent] += 1
        capacity = header[BRANCHING]


@kernel
def insert_features(
    entries: Float64Array,
    children: Int64Array,
    sizes: Int64Array,
    header: Int64Array,
    squared_threshold: float,
    centroids: Float64Array,
    weights: Float64Array,
    scatters: Float64Array,
    start: int,
) -> int:
    """Insert clustering features until the leaf limit is exceeded or no node is free.

    Returns the index of the first row that was not inserted.

    Args:
        entries: Clustering features, (nodes, d + 2, slots).
        children: Child node of each entry, (nodes, slots).
        sizes: Entry count of each node.
        header: The tree's counters and limits.
        squared_threshold: Maximum squared radius of a leaf.
        centroids: Centroids to insert, (n, d).
        weights: Their weights, (n,).
        scatters: Their summed squared deviations, (n,).
        start: Index of the first row to insert.
    """
    dimensions = centroids.shape[1]
    path = np.empty((MAX_HEIGHT, 2), np.int64)
    distances = np.empty(entries.shape[2])
    for i in range(start, len(centroids)):
        height = header[HEIGHT]
        if header[LEAVES] > header[MAX_LEAVES] or header[NODES] + height + 2 > len(sizes):
            return i
        weight, scatter = weights[i], scatters[i]
        if weight <= 0:
            continue
        point = centroids[i]
        node = header[ROOT]
        absorbed = False
        for level in range(height + 1):
            path[level, 0] = node
            if sizes[node] == 0:
                break
            slot = np.uint64(measure_columns(entries, node, sizes[node], point, distances))
            path[level, 1] = slot
            block = np.uint64(node)  # unsigned indices skip the negative-index check
            entry_weight = entries[block, WEIGHT, slot]
            entry_scatter = entries[block, SCATTER, slot]
            weight_fraction = weight / (entry_weight + weight)
            merged = entry_scatter + scatter + entry_weight * weight_fraction * distances[slot]
            if level == height:
                # A leaf above a decayed threshold still absorbs points that reduce its radius.
                limit = max(squared_threshold, entry_scatter / entry_weight)
                inertia = entry_weight * weight_fraction
                near = _compute_required_threshold(distances[slot], inertia) <= limit
                absorbed = near and merged <= (entry_weight + weight) * limit
                if not absorbed:
                    break
            for k in range(dimensions):
                entries[block, k, slot] += weight_fraction * (point[k] - entries[block, k, slot])
            entries[block, WEIGHT, slot] = entry_weight + weight
            entries[block, SCATTER, slot] = merged
            node = children[block, slot]
        if not absorbed:
            free_slot = sizes[node]
            for k in range(dimensions):
                entries[node, k, free_slot] = point[k]
            entries[node, WEIGHT, free_slot] = weight
            entries[node, SCATTER, free_slot] = scatter
            children[node, free_slot] = NO_CHILD
            sizes[node] += 1
            header[LEAVES] += 1
            if sizes[node] > header[LEAF_CAPACITY]:
                _split_upward(entries, children, sizes, header, path)
    return len(centroids)


@kernel
def compute_merge_thresholds(
    entries: Float64Array, children: Int64Array, sizes: Int64Array, out: Float64Array
) -> None:
    """Write to `out` the squared threshold at which each leaf merges with its nearest sibling.

    `entries`, `children` and `sizes` are the tree's arrays, as in `insert_features`.
    """
    point = np.empty(entries.shape[1] - 2)
    distances = np.empty((entries.shape[2], entries.shape[2]))
    leaf = 0
    for node in range(len(sizes)):
        if children[node, 0] != NO_CHILD:
            continue
        _measure_siblings(entries, node, sizes[node], point, distances)
        for a in range(sizes[node]):
            min_distance, b = np.inf, a
            for other in range(sizes[node]):
                if other != a and distances[a, other] < min_distance:
                    min_distance, b = distances[a, other], other
            weight_a, weight_b = entries[node, WEIGHT, a], entries[node, WEIGHT, b]
            scatter = entries[node, SCATTER, a] + entries[node, SCATTER, b]
            inertia = weight_a * weight_b / (weight_a + weight_b)
            merged = (scatter + inertia * min_distance) / (weight_a + weight_b)
            out[leaf] = max(merged, _compute_required_threshold(min_distance, inertia))
            leaf += 1
