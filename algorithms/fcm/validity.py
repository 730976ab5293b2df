"""Validity indices of a fuzzy partition, and a grid search over (m, c)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from busyhour.algorithms.fcm.cmeans import FuzzyPartition, Initialization, fit_fuzzy_cmeans

ValidityIndex = Literal["partition_coefficient", "partition_entropy", "xie_beni", "fukuyama_sugeno"]


class Validity(NamedTuple):
    """Sample-weighted validity indices. Lower is better, except for the partition coefficient."""

    partition_coefficient: float
    partition_entropy: float
    xie_beni: float
    """Infinite if there is only one centre, or if two centres are equal."""
    fukuyama_sugeno: float

    def get_cost(self, index: ValidityIndex) -> float:
        """Return the value of `index`, negated if necessary so that lower is better."""
        value: float = getattr(self, index)
        return -value if index == "partition_coefficient" else value


def compute_validity(partition: FuzzyPartition) -> Validity:
    """Return the validity indices of `partition`."""
    u, total_weight = partition.memberships, partition.sample_weights.sum()
    relative_weights = partition.sample_weights[:, None] / total_weight
    fuzzy_weights = partition.fuzzy_weights
    compactness = float((fuzzy_weights * partition.squared_distances).sum())
    offsets = np.square((partition.centres - partition.mean) * partition.feature_weights)
    separations = partition.squared_separations[np.triu_indices(len(offsets), 1)]
    min_separation = float(separations.min()) if len(separations) else 0.0
    xie_beni = compactness / float(total_weight) / min_separation if min_separation > 0 else np.inf
    dispersion = float((fuzzy_weights.sum(axis=0) * offsets.sum(axis=1)).sum())
    return Validity(
        partition_coefficient=float((relative_weights * u * u).sum()),
        partition_entropy=float(-(relative_weights * u * np.log(np.maximum(u, 1e-300))).sum()),
        xie_beni=xie_beni,
        fukuyama_sugeno=compactness - dispersion,
    )


class Trial(NamedTuple):
    """The result of one (m, c) candidate. `distinct` counts its non-coincident centres."""

    m: float
    clusters: int
    distinct: int
    validity: Validity


@dataclass(frozen=True)
class SearchResult:
    """The best partition of a grid search, and all of its trials."""

    best: FuzzyPartition
    trials: list[Trial]


def search_partitions(
    points: ArrayLike,
    cluster_counts: Iterable[int] = range(2, 13),
    fuzzifiers: Iterable[float] = (1.3, 1.5, 2.0),
    *,
    index: ValidityIndex = "xie_beni",
    start: Initialization = "hill_climbing",
    random_starts: int = 0,
    seed: int = 0,
    tolerance: float = 1e-3,
    **options: Any,
) -> SearchResult:
    """Fit every (m, c), and select the best partition, preferring those with distinct centres.

    Args:
        points: Samples, (n, d).
        cluster_counts: Candidate values of c.
        fuzzifiers: Candidate values of m.
        index: Validity index that ranks the trials.
        start: Initialisation of each trial's first fit.
        random_starts: Additional random initialisations; the lowest objective is retained.
        seed: Seed of the first fit, incremented for each restart.
        tolerance: Convergence tolerance of each fit.
        **options: Passed to `fit_fuzzy_cmeans`.
    """
    if index not in Validity._fields:
        raise ValueError(f"the validity index must be one of {', '.join(Validity._fields)}")
    starts: list[Initialization] = [start]
    starts += ["random"] * random_starts
    counts, trials = list(cluster_counts), []
    best, best_rank = None, (True, np.inf)
    for m in fuzzifiers:
        for clusters in counts:
            fits = (
                fit_fuzzy_cmeans(
                    points,
                    clusters,
                    m,
                    start=initialization,
                    seed=seed + n,
                    tolerance=tolerance,
                    **options,
                )
                for n, initialization in enumerate(starts)
            )
            partition = min(fits, key=lambda fit: fit.objective) if random_starts else next(fits)
            trial = Trial(m, clusters, partition.distinct_count, compute_validity(partition))
            trials.append(trial)
            rank = (trial.distinct < clusters, trial.validity.get_cost(index))
            if best is None or rank < best_rank:
                best, best_rank = partition, rank
    if best is None:
        raise ValueError("the search needs at least one cluster count and one fuzzifier")
    return SearchResult(best, trials)
