"""A canonical form of weighted rows, independent of their order and of duplicates."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array


def deduplicate_rows(
    rows: Float64Array, sample_weights: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the distinct `rows` (n, d) and their summed `sample_weights` (n,).

    Rows of weight 0 are dropped. The order is a deterministic shuffle, because tables are often
    sorted, which is the worst case for a CF-tree.
    """
    (order,) = np.nonzero(sample_weights)
    if not len(order):
        raise ValueError("the sample weights are all zero")
    order = order[np.argsort(rows[order, 0])]
    first_column = rows[order, 0]
    is_duplicate = np.r_[False, first_column[1:] == first_column[:-1]]
    if is_duplicate.any():  # a sort on all columns is slow, so it is applied only to ties
        tied = is_duplicate | np.roll(is_duplicate, -1)
        order[tied] = order[tied][np.lexsort(rows[order[tied]].T[::-1])]
        (indices,) = np.nonzero(is_duplicate)
        is_duplicate[indices] = (rows[order[indices]] == rows[order[indices - 1]]).all(axis=1)
    (starts,) = np.nonzero(~is_duplicate)
    shuffle = np.random.default_rng(0).permutation(len(starts))
    summed_weights = np.add.reduceat(sample_weights[order], starts)
    return rows.take(order[starts][shuffle], 0), summed_weights[shuffle]
