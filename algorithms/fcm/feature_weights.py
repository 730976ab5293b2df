"""Feature weights that minimise the fuzziness of pairwise similarities.

After Wang, Wang and Wang (2004), "Improving fuzzy c-means clustering based on feature-weight
learning", extended with sample weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.arrays import as_points, as_sample_weights
from busyhour.algorithms.kernels.distances import TILE_SIZE, to_tiles
from busyhour.algorithms.kernels.jit import kernel
from busyhour.algorithms.kernels.lanes import (
    DOUBLE_LANES,
    broadcast_double,
    compute_sqrt,
    load,
    multiply_add,
    reduce_sum,
    select_max,
    store_lanes,
)

SIMILARITY_CLIP = 1e-6  # keeps similarities away from 0 and 1
MAX_STEP, MIN_STEP = 0.1, 1e-3


class FeatureWeights(NamedTuple):
    """The learned weight of each feature, and the scale of the similarity function."""

    weights: Float64Array
    beta: float
    """Similarity is 1 / (1 + beta * distance), and averages 0.5 before weighting."""


def learn_feature_weights(
    points: ArrayLike,
    sample_weights: ArrayLike | None = None,
    *,
    floor: float = 0.0,
    max_pairs: int = 20_000,
    max_iterations: int = 200,
    seed: int = 0,
) -> FeatureWeights:
    """Minimise the fuzziness by projected gradient descent, starting from weights of 1.

    Args:
        points: Samples, (n, d).
        sample_weights: Weight of each point; 1 by default.
        floor: Minimum feature weight; the maximum is 1.
        max_pairs: Above this pair count, pairs are sampled in proportion to `sample_weights`.
        max_iterations: Iteration limit.
        seed: Seed of the pair sampling.
    """
    points = as_points(points)
    if not 0 <= floor <= 1:
        raise ValueError(f"the floor of the feature weights must be from 0 to 1, not {floor}")
    first, second, pair_weights = _sample_pairs(
        as_sample_weights(sample_weights, len(points)), max_pairs, seed
    )
    squares = to_tiles(np.square(points[first] - points[second]))
    distances = np.sqrt(squares.sum(axis=1)).reshape(-1)[: len(first)]
    weights = np.ones(points.shape[1])
    if not distances.any():
        return FeatureWeights(weights, 0.0)

    beta = _solve_beta(distances, pair_weights)
    similarity = np.clip(1 / (1 + beta * distances), SIMILARITY_CLIP, 1 - SIMILARITY_CLIP)
    # The fuzziness is a constant plus the sum of these times the weighted similarities.
    costs = to_tiles((pair_weights * np.log2((1 - similarity) / similarity))[:, None])
    gradient, trial_gradient = np.empty((2, len(weights)))
    fuzziness, step_size = _compute_fuzziness(squares, costs, beta, weights, gradient), MAX_STEP
    for _ in range(max_iterations):
        free = np.where(gradient > 0, weights > floor, weights < 1)
        max_gradient = np.abs(gradient * free).max()
        if max_gradient == 0 or step_size < MIN_STEP:
            break
        trial = np.clip(weights - step_size / max_gradient * gradient, floor, 1.0)
        trial_fuzziness = _compute_fuzziness(squares, costs, beta, trial, trial_gradient)
        if trial_fuzziness < fuzziness and trial.any():
            weights, fuzziness, gradient = trial, trial_fuzziness, trial_gradient.copy()
            step_size = min(step_size * 1.5, MAX_STEP)
        else:
            step_size /= 4
    return FeatureWeights(weights, beta)


def _sample_pairs(
    sample_weights: Float64Array, max_pairs: int, seed: int
) -> tuple[Int64Array, Int64Array, Float64Array]:
    """Return the two index arrays of pairs of distinct points, and normalised pair weights."""
    (nonzero_indices,) = np.nonzero(sample_weights)
    if len(nonzero_indices) * (len(nonzero_indices) - 1) // 2 <= max_pairs:
        first, second = nonzero_indices[np.array(np.triu_indices(len(nonzero_indices), 1))]
        products = sample_weights[first] * sample_weights[second]
    else:
        generator = np.random.default_rng(seed)
        sampled = np.repeat(
            np.arange(len(sample_weights)),
            generator.multinomial(max_pairs, sample_weights / sample_weights.sum()),
        )
        first, second = sampled, generator.permutation(sampled)
        first, second = first[first != second], second[first != second]
        products = np.ones(len(first))
    return first, second, products / products.sum()


def _solve_beta(distances: Float64Array, pair_weights: Float64Array) -> float:
    """Solve for a mean similarity of 0.5 by Newton's method.

    The mean is convex in beta, so the iteration converges monotonically from 0.
    """
    # If most pairs are duplicates, no beta reduces the mean to 0.5, so they are excluded.
    if pair_weights[distances == 0].sum() > 0.4:
        pair_weights = pair_weights * (distances > 0) / pair_weights[distances > 0].sum()
    beta = 0.0
    for _ in range(100):
        similarity = 1 / (1 + beta * distances)
        excess = float((pair_weights * similarity).sum()) - 0.5
        if excess < 1e-9:
            break
        beta += excess / float((pair_weights * distances * similarity**2).sum())
    return beta


@kernel
def _compute_fuzziness(
    squares: Float64Array,
    costs: Float64Array,
    beta: float,
    weights: Float64Array,
    gradient: Float64Array,
) -> float:
    """Return the fuzziness without its constant term, and fill `gradient`.

    `squares` and `costs` are tiles of pairs.
    """
    fuzziness, gradient_sums = broadcast_double(0), np.zeros((len(weights), DOUBLE_LANES))
    for t in range(len(squares)):
        for i in range(0, TILE_SIZE, DOUBLE_LANES):
            squared = broadcast_double(0)
            for k in range(len(weights)):
                squared = multiply_add(load(squares, (t, k, i)), weights[k] * weights[k], squared)
            distance = compute_sqrt(squared)
            similarity = 1 / (1 + beta * distance)
            cost = load(costs, (t, 0, i)) * similarity
            fuzziness += cost
            coefficient = cost * similarity / select_max(distance, 1e-100)
            for k in range(len(weights)):
                total = multiply_add(load(squares, (t, k, i)), coefficient, load(gradient_sums, k))
                store_lanes(gradient_sums, k, total)
    for k in range(len(weights)):
        gradient[k] = -beta * weights[k] * reduce_sum(load(gradient_sums, k))
    return reduce_sum(fuzziness)
