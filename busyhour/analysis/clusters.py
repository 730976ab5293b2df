"""Clustering of a feature matrix, and its output tables. Output labels start at 1."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from busyhour.algorithms.fcm.validity import ValidityIndex
from busyhour.algorithms.grouping import FUZZIFIERS, Grouping, Method, group_rows
from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.analysis.feature_matrix import FeatureMatrix
from busyhour.stream.errors import InputError, Setting

MIN_SAMPLES = 3
DEFAULT_MAX_CLUSTERS, MAX_CLUSTERS = 12, 100
MAX_PROFILE_SAMPLES = 5000  # sufficient for a cluster's percentiles


@dataclass(frozen=True)
class Clusters:
    """A feature matrix with its clustering, and the method and validity index that were used."""

    features: FeatureMatrix
    grouping: Grouping
    method: Method
    index: ValidityIndex
    searched: bool
    """Whether more than one cluster count was evaluated."""

    @cached_property
    def members(self) -> list[Int64Array]:
        """Each cluster's rows without its outliers, nearest to the centre first."""
        order = np.argsort(self.grouping.distances, kind="stable")
        order = order[~self.grouping.outliers[order]]
        labels = self.grouping.labels[order]
        return [order[labels == label] for label in range(self.grouping.memberships.shape[1])]

    @cached_property
    def outliers(self) -> Int64Array:
        """The row indices of the outliers, in descending order of distance."""
        (rows,) = np.nonzero(self.grouping.outliers)
        return rows[np.argsort(-self.grouping.distances[rows], kind="stable")]

    @cached_property
    def profiles(self) -> Float64Array:
        """The 10th, 50th and 90th percentiles of the members' values, (clusters, 3, columns)."""
        tables = (
            self.features.values[rows[:: 1 + len(rows) // MAX_PROFILE_SAMPLES]]
            for rows in self.members
        )
        return self.to_plot_scale(np.array([np.quantile(t, [0.1, 0.5, 0.9], 0) for t in tables]))

    @cached_property
    def has_mixed_units(self) -> bool:
        """Whether a table's columns differ too much in size to share an axis."""
        factors = self.grouping.factors
        sizes = (np.abs(factors.mean) + factors.scale)[np.isfinite(factors.scale)]
        is_unscaled = self.features.scale == "plain"
        return bool(is_unscaled and len(sizes) and sizes.max() > 20 * sizes.min())

    def to_plot_scale(self, values: Float64Array) -> Float64Array:
        """Return `values` as z-scores if the columns have mixed units, otherwise untransformed."""
        if self.has_mixed_units:
            return self.grouping.factors.standardise_table(values)
        return self.features.invert_scale(values)

    def build_label_frame(self) -> pl.DataFrame:
        """Return one row per input row. An outlier has a null `cluster` and a `nearest_cluster`."""
        grouping, reasons = self.grouping, self.features.exclusion_reasons
        numeric_columns = {
            "membership": grouping.memberships.max(axis=1),
            "distance": grouping.distances,
            "composite": grouping.factors.compute_composite(grouping.scores),
            **{
                f"membership_{n}": memberships
                for n, memberships in enumerate(grouping.memberships.T, 1)
            },
            **{f"factor_{n}": scores for n, scores in enumerate(grouping.scores.T, 1)},
        }
        results = pl.DataFrame(
            {
                "cluster": pl.Series(grouping.labels + 1).set(pl.Series(grouping.outliers), None),
                "outlier": grouping.outliers,
                "nearest_cluster": grouping.labels + 1,
                **{name: column.round(4) + 0.0 for name, column in numeric_columns.items()},
            }
        )
        row = (reasons.is_null().cum_sum().cast(pl.Int64) - 1).set(reasons.is_not_null(), None)
        results = results.select(pl.all().gather(row)).with_columns(set_aside=reasons)
        ids = self.features.ids
        renamed_columns = {
            name: f"{name} (input)" for name in ids.columns if name in results.columns
        }
        return ids.rename(renamed_columns).hstack(results)

    def build_loadings_frame(self) -> pl.DataFrame:
        """Return the loadings and the communality of each clustered column."""
        factors = self.grouping.factors
        numeric_columns = {f"factor_{n}": column for n, column in enumerate(factors.loadings.T, 1)}
        numeric_columns["communality"] = factors.communalities
        rounded = {name: column.round(4) + 0.0 for name, column in numeric_columns.items()}
        return pl.DataFrame({"column": self.features.columns, **rounded})


@dataclass(frozen=True)
class ClusterOptions:
    """Validated clustering options.

    Attributes:
        method: "birch" or "fcm".
        clusters: A cluster count, or a range such as "10-26". None selects a default range.
        fuzziness: Candidate fuzzifiers; empty selects the defaults.
        validity: Validity index for FCM.
        variance: Percentage of the variance that the factors explain.
    """

    method: Method = "birch"
    clusters: str | None = None
    fuzziness: Sequence[float] = ()
    validity: ValidityIndex = "xie_beni"
    variance: float | None = None

    def __post_init__(self) -> None:
        self.parse_counts()
        for name, argument, literal_type in (
            ("method", self.method, Method),
            ("validity", self.validity, ValidityIndex),
        ):
            if argument not in get_args(literal_type):
                choices = ", ".join(get_args(literal_type))
                raise InputError(t"{Setting(name)} must be one of {choices}, not {argument!r}")
        if not all(1 < m <= 10 for m in self.fuzziness):
            raise InputError(
                t"{Setting('fuzziness')} must be above 1 and at most 10, not "
                t"{', '.join(map(str, self.fuzziness))}"
            )
        if self.variance is not None and not 1 <= self.variance <= 100:
            raise InputError(t"{Setting('variance')} must be from 1 to 100, not {self.variance:g}")

    def parse_counts(self) -> range | None:
        """Return the candidate cluster counts, or None if `clusters` is not set."""
        if self.clusters is None:
            return None
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", self.clusters.replace(" ", ""))
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high <= MAX_CLUSTERS:
            raise InputError(
                t"{Setting('clusters')} must be an integer from 1 to {MAX_CLUSTERS}, or a range "
                t"such as 10-26, not {self.clusters!r}"
            )
        return range(low, high + 1)


def find_clusters(features: FeatureMatrix, options: ClusterOptions) -> Clusters:
    """Cluster the rows of `features` according to `options`."""
    sample_count = len(features.values)
    # With a wide search range, validity indices tend toward one cluster per row.
    max_count = max(math.ceil(math.sqrt(sample_count)), sample_count // 5, 2)
    counts = options.parse_counts() or range(2, min(max_count, DEFAULT_MAX_CLUSTERS) + 1)
    if sample_count < (min_samples := max(MIN_SAMPLES, min(counts))):
        reasons = features.exclusion_reasons.drop_nulls()
        exclusion_note = (
            f" ({len(reasons):,} excluded: {reasons.mode().sort()[0]})" if len(reasons) else ""
        )
        raise InputError(
            f"found {sample_count} {features.row_label} to cluster{exclusion_note}, expected at "
            f"least {min_samples}"
        )
    with threadpool_limits(1):  # on small matrices, thread synchronisation dominates
        grouping = group_rows(
            features.values,
            counts,
            options.method,
            variance_share=options.variance and options.variance / 100,
            index=options.validity,
            fuzzifiers=options.fuzziness or FUZZIFIERS,
        )
    return Clusters(features, grouping, options.method, options.validity, len(counts) > 1)
