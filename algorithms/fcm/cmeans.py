"""Fuzzy c-means (Bezdek, 1981), with sample weights and feature weights."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from busyhour.algorithms.fcm.sweep import CentreUpdater
from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.algorithms.kernels.arrays import as_floats, as_points, as_sample_weights
from busyhour.algorithms.kernels.distances import (
    TILE_SIZE,
    build_scaled_tiles,
    compute_tile_distances,
    to_tiles,
)

Initialization = Literal["hill_climbing", "random"] | Float64Array

SEED_CANDIDATES = 4
COINCIDENCE_TOLERANCE = 0.05  # centres closer than this fraction of `rms_radius` are coincident


@dataclass(frozen=True)
class FuzzyPartition:
    """A fitted clustering. Distances are feature-weighted; centres are in the points' units."""

    centres: Float64Array
    """Shape (c, d)."""
    memberships: Float64Array
    """Shape (n, c); each row sums to 1."""
    squared_distances: Float64Array
    """Shape (n, c)."""
    sample_weights: Float64Array
    feature_weights: Float64Array
    mean: Float64Array
    rms_radius: float
    """The root mean squared distance of the points from their mean."""
    m: float
    iterations: int
    converged: bool

    @property
    def objective(self) -> float:
        """The sum of squared distances, weighted by `fuzzy_weights`."""
        return float((self.fuzzy_weights * self.squared_distances).sum())

    @property
    def fuzzy_weights(self) -> Float64Array:
        """The sample weights times the memberships to the power m, (n, c)."""
        return self.sample_weights[:, None] * self.memberships**self.m

    @property
    def labels(self) -> Int64Array:
        """The index of each point's nearest centre, which also has its largest membership."""
        return np.asarray(self.squared_distances.argmin(axis=1))

    @property
    def squared_separations(self) -> Float64Array:
        """The squared distances between centres, (c, c)."""
        scaled = self.centres * self.feature_weights
        return np.asarray(np.square(scaled[:, None] - scaled).sum(axis=2))

    def find_coincident_centres(self, tolerance: float = COINCIDENCE_TOLERANCE) -> Int64Array:
        """Return, for each centre, the lowest centre index within `tolerance * rms_radius`."""
        coincident = self.squared_separations <= (tolerance * self.rms_radius) ** 2
        return np.asarray(coincident.argmax(axis=1))

    @property
    def distinct_count(self) -> int:
        """The number of non-coincident centres. If it is below c, reduce m or c."""
        return int((self.find_coincident_centres() == np.arange(len(self.centres))).sum())


def fit_fuzzy_cmeans(
    points: ArrayLike,
    clusters: int,
    m: float = 2.0,
    *,
    sample_weights: ArrayLike | None = None,
    feature_weights: ArrayLike | None = None,
    start: Initialization = "hill_climbing",
    seed: int = 0,
    tolerance: float = 1e-4,
    max_iterations: int = 300,
) -> FuzzyPartition:
    """Fit fuzzy c-means by alternating optimisation.

    Args:
        points: Samples, (n, d).
        clusters: Number of centres.
        m: Fuzzifier, above 1.
        sample_weights: Weight of each point; 1 by default.
        feature_weights: Scale of each feature in distances; 1 by default.
        start: Initialisation method, or initial centres, whose order is preserved. Hill climbing
            adds any missing centres.
        seed: Seed of the random initialisation.
        tolerance: Largest centre shift at convergence, as a fraction of the RMS radius.
        max_iterations: Iteration limit.
    """
    points = as_points(points)
    sample_weights = as_sample_weights(sample_weights, len(points))
    if clusters < 1:
        raise ValueError(f"clusters must be at least 1, not {clusters}")
    if not sample_weights.sum() > 0:
        raise ValueError("the sample weights are all zero")
    scale = np.ones(points.shape[1]) if feature_weights is None else as_floats(feature_weights)
    mean = np.einsum("i,ik->k", sample_weights, points) / sample_weights.sum()
    tiles = to_tiles(points, mean, scale)
    squared_radii = _compute_centre_distances(tiles, sample_weights, np.zeros_like(mean))
    rms_radius = float(np.sqrt(np.average(squared_radii, weights=sample_weights)))

    if not isinstance(start, str):
        centres = _init_by_hill_climbing(
            tiles, sample_weights, clusters, list((as_floats(start) - mean) * scale)
        )
    elif start == "hill_climbing":
        centres = _init_by_hill_climbing(tiles, sample_weights, clusters, [])
    elif start == "random":
        centres = _init_random_centres(tiles, sample_weights, clusters, seed)
    else:
        raise ValueError(f"start must be 'hill_climbing', 'random' or centres, not {start!r}")

    updater, tiled_weights = CentreUpdater(tiles, centres, m), to_tiles(sample_weights[:, None])
    iterations, converged = 0, False
    while iterations < max_iterations and not converged:
        converged = updater.update_centres(tiled_weights) <= (tolerance * rms_radius) ** 2
        iterations += 1
    squared, memberships = updater.assign_points(len(points))

    ignored = scale == 0
    centres = centres / np.where(ignored, 1.0, scale)
    if ignored.any():  # features of weight 0 still have a mean in each cluster
        fuzzy_weights = sample_weights[:, None] * memberships**m
        totals = np.maximum(fuzzy_weights.sum(axis=0), np.finfo(float).tiny)
        centres[:, ignored] = np.einsum(
            "ij,ik->jk", fuzzy_weights / totals, (points - mean)[:, ignored]
        )
    return FuzzyPartition(
        centres + mean,
        memberships,
        squared,
        sample_weights,
        scale,
        mean,
        rms_radius,
        m,
        iterations,
        converged,
    )


def compute_memberships(
    points: ArrayLike, centres: ArrayLike, m: float, feature_weights: ArrayLike | None = None
) -> Float64Array:
    """Return the memberships (n, c) of `points` in `centres`.

    `m` and `feature_weights` are as in `fit_fuzzy_cmeans`.
    """
    return assign_points(points, centres, m, feature_weights)[1]


def assign_points(
    points: ArrayLike, centres: ArrayLike, m: float, feature_weights: ArrayLike | None = None
) -> tuple[Float64Array, Float64Array]:
    """Return the squared distances and memberships, both (n, c), of `points` to `centres`.

    `m` and `feature_weights` are as in `fit_fuzzy_cmeans`.
    """
    points = as_floats(points)
    tiles, scaled_centres = build_scaled_tiles(points, centres, feature_weights)
    return CentreUpdater(tiles, scaled_centres, m).assign_points(len(points))


def _get_point(tiles: Float64Array, row: int | Int64Array) -> Float64Array:
    return tiles[row // TILE_SIZE, :, row % TILE_SIZE].copy()


def _compute_centre_distances(
    tiles: Float64Array, sample_weights: Float64Array, centre: Float64Array
) -> Float64Array:
    return compute_tile_distances(tiles, centre[None])[0, : len(sample_weights)]


def _init_by_hill_climbing(
    tiles: Float64Array, sample_weights: Float64Array, clusters: int, centres: list[Float64Array]
) -> Float64Array:
    """Extend `centres` (default: the first point) with the points of largest summed distance."""
    if len(centres) > clusters:
        raise ValueError(f"{len(centres)} starting centres are too many for {clusters} clusters")
    centres = centres or [_get_point(tiles, int(np.flatnonzero(sample_weights)[0]))]
    distance_sums = np.where(sample_weights > 0, 0.0, -np.inf)
    for centre_index in range(clusters - 1 if len(centres) < clusters else 0):
        distances = np.sqrt(_compute_centre_distances(tiles, sample_weights, centres[centre_index]))
        distance_sums += distances
        distance_sums[distances == 0] = -np.inf  # exclude points that are already centres
        if centre_index + 1 == len(centres):
            farthest = int(distance_sums.argmax())
            centres.append(
                _get_point(tiles, farthest) if distance_sums[farthest] > -np.inf else centres[0]
            )
    return np.array(centres)


def _init_random_centres(
    tiles: Float64Array, sample_weights: Float64Array, clusters: int, seed: int
) -> Float64Array:
    """Select centres by greedy k-means++, from `SEED_CANDIDATES` samples for each."""
    errors, chosen = np.full(len(sample_weights), np.inf), []
    cumulative_weights = sample_weights.cumsum()
    for draws in 1 - np.random.default_rng(seed).random((clusters, SEED_CANDIDATES)):
        indices = cumulative_weights.searchsorted(draws * cumulative_weights[-1])
        candidates = _get_point(tiles, indices)
        squared = compute_tile_distances(tiles, candidates)[:, : len(sample_weights)]
        candidate_errors = np.minimum(errors, sample_weights * squared)
        best = candidate_errors.sum(axis=1).argmin()
        chosen.append(candidates[best])
        errors = candidate_errors[best]
        cumulative_weights = errors.cumsum() if errors.any() else cumulative_weights
    return np.array(chosen)
