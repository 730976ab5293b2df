"""Summary text and tables of `cluster`, for both the terminal and the HTML report."""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.analysis.clusters import Clusters
from busyhour.analysis.feature_matrix import FeatureMatrix
from busyhour.analysis.weeks import DAY_NAMES, format_hour_of_week
from busyhour.reports.text import Table, escape_unprintable, format_count
from busyhour.stream.time.hours import HOURS_PER_DAY

WEAK_SILHOUETTE = 0.25
NIGHT_HOURS = 6
MAX_OUTLIER_ROWS = 50


def format_headline(clusters: Clusters) -> str:
    """Return a one-line summary of `clusters`, followed by one line per warning or note."""
    grouping, features = clusters.grouping, clusters.features
    best, count = grouping.search.best, len(clusters.members)
    method = "BIRCH" if clusters.method == "birch" else f"fuzzy c-means with m = {best.m:g}"
    outliers = format_count(len(clusters.outliers), "outlier")
    factors = format_count(grouping.scores.shape[1], "factor")
    lines = [
        f"{format_count(count, 'cluster')} and {outliers} among {len(features.values):,} "
        f"{features.row_label}, by {method} on {factors} with "
        f"{grouping.factors.variance_ratios.sum():.0%} of the variance. "
        f"The silhouette is {grouping.silhouette:.2f}."
    ]
    if count == 1 and not grouping.factors.eigenvalues.any():
        lines.append(f"The {features.row_label} do not differ.")
    elif count > 1 and grouping.silhouette < WEAK_SILHOUETTE:
        lines.append(
            "That is low: the clusters overlap, and other partitions would score about the same."
        )
    if clusters.method == "fcm" and best.distinct_count < len(best.centres):
        lines.append(
            f"Only {best.distinct_count} of {len(best.centres)} centres are distinct: "
            "reduce the fuzziness or the number of clusters."
        )
    reasons = features.exclusion_reasons.drop_nulls().rename("reason").value_counts()
    top_reasons = reasons.sort("count", "reason", descending=[True, False]).head(5)
    for reason, excluded_count in top_reasons.rows():
        reason = escape_unprintable(reason)
        lines.append(f"Excluded {excluded_count:,} of the {features.row_label}: {reason}.")
    return "\n".join([*lines, *features.notes])


def build_cluster_table(clusters: Clusters) -> Table:
    """Return the size, characteristics and most typical member of each of `clusters`."""
    features, names = clusters.features, clusters.features.get_names()
    rows = []
    for label, members in enumerate(clusters.members):
        if features.hours is None:
            traits = _describe_extreme_columns(clusters, label)
        else:
            traits = _describe_week(features, clusters.profiles[label, 1])
        size, share = f"{len(members):,}", f"{len(members) / len(names):.0%}"
        rows.append([str(label + 1), size, share, *traits, names[int(members[0])]])
    if features.hours is None:
        header, text_columns = ["high in", "low in"], [0, 3, 4, 5]
    else:
        header = ["busiest hour", "peak / mean", format_weekend(features), "night"]
        text_columns = [0, 3, 7]
    return Table(
        ["cluster", features.row_label, "share", *header, "most typical"], rows, text_columns
    )


def format_weekend(features: FeatureMatrix) -> str:
    """Return the weekend days of `features`, as in "Sat-Sun"."""
    return "-".join(DAY_NAMES[day] for day in features.weekend)


def _describe_week(features: FeatureMatrix, week: Float64Array) -> list[str]:
    hours = np.array(features.hours)

    def format_relative_mean(mask: NDArray[np.bool_]) -> str:
        is_defined = mask.any() and week[~mask].any()
        return f"{week[mask].mean() / week[~mask].mean():.0%}" if is_defined else "-"

    return [
        format_hour_of_week(hours[week.argmax()]),
        f"{week.max() / week.mean():.1f}" if week.any() else "-",
        format_relative_mean(np.isin(hours // HOURS_PER_DAY, features.weekend)),
        format_relative_mean(hours % HOURS_PER_DAY < NIGHT_HOURS),
    ]


def _describe_extreme_columns(clusters: Clusters, label: int) -> list[str]:
    """Return the columns with the cluster's highest mean z-scores, and those with its lowest."""
    mean = clusters.features.values[clusters.members[label]].mean(axis=0)
    z_scores = clusters.grouping.factors.standardise_table(mean)

    def format_top_columns(scores: Float64Array) -> str:
        indices = [index for index in np.argsort(-scores)[:3] if scores[index] > 0.25]
        return ", ".join(clusters.features.columns[index] for index in indices) or "-"

    return [format_top_columns(z_scores), format_top_columns(-z_scores)]


def build_outlier_table(clusters: Clusters, limit: int = MAX_OUTLIER_ROWS) -> Table:
    """Return the `limit` most distant outliers of `clusters`."""
    grouping, names = clusters.grouping, clusters.features.get_names()
    rows = [
        [names[row], str(grouping.labels[row] + 1), f"{grouping.distances[row]:,.1f}"]
        for row in clusters.outliers[:limit].tolist()
    ]
    return Table(["outlier", "nearest cluster", "radii from it"], rows)
