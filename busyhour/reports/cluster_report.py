"""The sections of `cluster`'s HTML report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from busyhour.algorithms.birch.phases import OUTLIER_RADII
from busyhour.algorithms.fcm.validity import Validity
from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.analysis.clusters import Clusters
from busyhour.analysis.feature_matrix import FeatureMatrix
from busyhour.analysis.weeks import DAY_NAMES
from busyhour.reports.charts import (
    GREY,
    TEXT_COLOUR,
    Trace,
    build_band,
    build_line,
    build_reference_line,
    escape_labels,
    get_colour,
    render_chart,
)
from busyhour.reports.cluster_summary import (
    MAX_OUTLIER_ROWS,
    build_cluster_table,
    build_outlier_table,
    format_headline,
    format_weekend,
)
from busyhour.reports.page import (
    render_grid,
    render_headline,
    render_name_lists,
    render_note,
    render_section,
)
from busyhour.reports.text import Html, Table
from busyhour.stream.time.hours import HOURS_PER_DAY

MAX_OUTLIER_PLOTS, MAX_POINTS, MAX_RANKED_ROWS, MAX_MEMBER_NAMES = 4, 3000, 10, 200
_INDEX_TITLES = {
    "partition_coefficient": "Partition coefficient (higher is better)",
    "partition_entropy": "Partition entropy (lower is better)",
    "xie_beni": "Xie-Beni (lower is better)",
    "fukuyama_sugeno": "Fukuyama-Sugeno (lower is better)",
}


def render_cluster_sections(clusters: Clusters) -> Iterator[Html]:
    """Yield the report's sections for `clusters`."""
    yield _render_clusters(clusters)
    yield _render_members(clusters)
    if len(clusters.outliers):
        yield _render_outliers(clusters)
    yield _render_factors(clusters)
    yield _render_scores(clusters)
    yield _render_validity(clusters)


def _build_column_axis(features: FeatureMatrix) -> tuple[list[str], dict[str, Any]]:
    columns, axis = escape_labels(features.columns), {"type": "category"}
    if features.hours is None:
        return columns, axis
    starts = [i for i, hour in enumerate(features.hours) if hour % HOURS_PER_DAY == 0]
    days = [DAY_NAMES[features.hours[i] // HOURS_PER_DAY] for i in starts]
    return columns, axis | {"tickvals": starts, "ticktext": days, "ticklabelshift": 16}


def _render_profile_chart(clusters: Clusters, caption: str, traces: list[Trace], **y: Any) -> Html:
    features = clusters.features
    y |= {"title": "standard deviations"} if clusters.has_mixed_units else {}
    y |= {"type": "log", "dtick": 1} if features.scale == "log" else {}
    y |= {"title": "× own mean", "rangemode": "tozero"} if features.hours else {}  # noqa: RUF001
    return render_chart(
        caption, traces, _build_column_axis(features)[1], y | {"hoverformat": ".3~g"}
    )


def _render_clusters(clusters: Clusters) -> Html:
    features, profiles = clusters.features, clusters.profiles
    x, _ = _build_column_axis(features)
    medians = [
        build_line(x, p[1], f"Cluster {n + 1}", get_colour(n)) for n, p in enumerate(profiles)
    ]
    shared_axis = {"range": [0, 1.05 * profiles.max()]} if features.hours else {}
    cluster_charts = (
        _render_profile_chart(
            clusters,
            f"Cluster {n + 1}: {len(clusters.members[n]):,} {features.row_label}",
            [
                *build_band(x, low, high, "middle 80%", get_colour(n)),
                build_line(x, median, "median", get_colour(n)),
            ],
            **shared_axis,
        )
        for n, (low, median, high) in enumerate(profiles)
    )
    legend = (
        f"{format_weekend(features)} is the weekend's mean traffic relative to the other days', "
        "and night is that of 00:00 to 06:00 relative to the rest of the day."
    )
    summary, *notes = format_headline(clusters).splitlines()
    return render_section(
        "Clusters",
        render_headline(summary),
        *map(render_note, notes),
        build_cluster_table(clusters).to_html(),
        *([render_note(legend)] if features.hours else []),
        _render_profile_chart(clusters, "Typical weeks" if features.hours else "Medians", medians),
        render_grid(cluster_charts),
    )


def _render_members(clusters: Clusters) -> Html:
    features, names = clusters.features, clusters.features.get_names()
    names_by_heading = {
        f"Cluster {n}": names.gather(rows).to_list() for n, rows in enumerate(clusters.members, 1)
    }
    if len(clusters.outliers):
        names_by_heading["Outliers"] = names.gather(clusters.outliers).to_list()
    for reason in features.exclusion_reasons.drop_nulls().unique().sort():
        excluded_names = features.select_names(features.exclusion_reasons == reason)
        names_by_heading[f"Excluded: {reason}"] = excluded_names.to_list()
    return render_section(
        "Members",
        render_note("The most typical come first."),
        render_name_lists(names_by_heading, MAX_MEMBER_NAMES),
    )


def _render_outliers(clusters: Clusters) -> Html:
    features, names = clusters.features, clusters.features.get_names()
    x, _ = _build_column_axis(features)
    plots = []
    for row in clusters.outliers[:MAX_OUTLIER_PLOTS].tolist():
        label = clusters.grouping.labels[row]
        traces = [
            build_line(x, clusters.profiles[label, 1], f"Cluster {label + 1}", get_colour(label)),
            build_line(x, clusters.to_plot_scale(features.values[row]), "outlier", TEXT_COLOUR),
        ]
        plots.append(_render_profile_chart(clusters, names[row], traces))
    note = f"These are more than {OUTLIER_RADII:g} radii from the nearest cluster."
    if len(clusters.outliers) > MAX_OUTLIER_ROWS:
        note += f" The farthest {MAX_OUTLIER_ROWS} are listed."
    return render_section(
        "Outliers",
        render_note(note),
        render_grid(plots),
        build_outlier_table(clusters).to_html(),
    )


def _render_factors(clusters: Clusters) -> Html:
    grouping, factors = clusters.grouping, clusters.grouping.factors
    x, axis = _build_column_axis(clusters.features)
    factor_count = len(factors.variance_ratios)
    names = [f"Factor {n + 1}" for n in range(factor_count)]
    shares = (factors.eigenvalues / max(factors.eigenvalues.sum(), 1))[: max(10, factor_count + 5)]
    order = np.arange(len(shares)) + 1
    bars = {"type": "bar", "x": order, "y": shares, "name": "share (blue if kept)"}
    bars["marker"] = {"color": [get_colour(0) if n <= factor_count else GREY for n in order]}
    scree = [bars, build_line(order, shares.cumsum(), "cumulative", TEXT_COLOUR, markers=True)]
    loadings = {"type": "heatmap", "x": x, "y": names, "z": factors.loadings.T.round(2).tolist()}
    loadings |= {"zmin": -1, "zmax": 1, "colorbar": {"thickness": 12}, "name": ""}
    loadings["colorscale"] = [[0, get_colour(0)], [0.5, "#ffffff"], [1, "#c2402a"]]
    weights = {"type": "bar", "x": names, "y": grouping.feature_weights, "name": "weight"}
    weights["marker"] = {"color": get_colour(0)}
    percent = {"tickformat": ".0%", "range": [0, 1.03]}
    return render_section(
        "Factors",
        render_note(
            "Correlated columns form one factor. A loading is a column's "
            "correlation with a factor, after varimax rotation."
        ),
        render_grid(
            [
                render_chart(
                    "Scree plot: variance by component", scree, {"title": "component"}, percent
                ),
                render_chart(
                    "Feature weights in fuzzy c-means", [weights], {}, {"range": [0, 1.03]}
                ),
            ]
        ),
        render_chart(
            "Loadings",
            [loadings],
            axis,
            {"autorange": "reversed", "dtick": 1},
            height=110 + 20 * factor_count,
            hovermode="closest",
        ),
        render_chart(
            "Communalities: the share of each column's variance that the factors explain",
            [build_line(x, factors.communalities, "communality", get_colour(0))],
            axis,
            percent,
            height=200,
        ),
    )


def _render_scores(clusters: Clusters) -> Html:
    grouping, names = clusters.grouping, clusters.features.get_names()
    composite = grouping.factors.compute_composite(grouping.scores)
    stride = -(-len(composite) // MAX_POINTS)
    second = grouping.scores[:, 1] if grouping.scores.shape[1] > 1 else grouping.distances

    def build_scatter(rows: Int64Array, name: str, marker: dict[str, Any]) -> Trace:
        trace = {"x": grouping.scores[rows, 0].round(3), "y": second[rows].round(3), "name": name}
        return trace | {
            "mode": "markers",
            "marker": marker,
            "text": escape_labels(names.gather(rows)),
        }

    points, boxes = [], []
    for n, rows in enumerate(clusters.members):
        marker = {"color": get_colour(n), "size": 7 if len(names) < 300 else 4, "opacity": 0.75}
        points.append(build_scatter(rows[::stride], f"Cluster {n + 1}", marker))
        box = {"type": "box", "y": composite[rows[::stride]].round(3), "name": f"Cluster {n + 1}"}
        boxes.append(box | {"marker": marker, "boxpoints": False, "showlegend": False})
    if len(clusters.outliers):
        cross = {"color": TEXT_COLOUR, "symbol": "x", "size": 6}
        points.append(build_scatter(clusters.outliers[::-stride], "outliers", cross))

    def render_ranking(title: str, rows: Int64Array) -> Html:
        cells = [
            [names[row], str(grouping.labels[row] + 1), f"{composite[row]:z.2f}"]
            for row in rows.tolist()
        ]
        return Table([title, "nearest cluster", "composite"], cells).to_html()

    order = np.argsort(-composite, kind="stable")
    row_count = min(MAX_RANKED_ROWS, len(order) // 2)
    y = {"title": "Factor 2" if grouping.scores.shape[1] > 1 else "radii from the centre"}
    caption = "Factor scores" + (f" (1 point in {stride})" if stride > 1 else "")
    return render_section(
        "Scores",
        render_note(
            "The composite score is the mean of the factor scores, weighted by their variance."
        ),
        render_grid(
            [
                render_chart(
                    caption, points, {"title": "Factor 1"}, y, height=380, hovermode="closest"
                ),
                render_chart("Composite scores", boxes, {}, {}, height=380, hovermode="closest"),
                render_ranking("highest", order[:row_count]),
                render_ranking("lowest", order[::-1][:row_count]),
            ]
        ),
    )


def _render_validity(clusters: Clusters) -> Html:
    grouping = clusters.grouping
    if not clusters.searched:
        rows = [[f"{t.m:g}", *(f"{n:,.3f}" for n in t.validity)] for t in grouping.search.trials]
        return render_section(
            "How many clusters",
            render_note("The count was set. The indices are of fuzzy c-means at each fuzzifier m."),
            Table(["m", *(_INDEX_TITLES[index] for index in Validity._fields)], rows).to_html(),
        )
    axis = {"title": "clusters", "dtick": 1 + len(grouping.silhouettes) // 20}
    marks = [build_reference_line("x", len(clusters.members))]
    widths = build_line(
        [*grouping.silhouettes],
        [*grouping.silhouettes.values()],
        "BIRCH",
        TEXT_COLOUR,
        markers=True,
    )
    charts = [
        render_chart("Silhouette of BIRCH (higher is better)", [widths], axis, {}, shapes=marks)
    ]
    for index in Validity._fields:
        traces = []
        for n, m in enumerate(sorted({trial.m for trial in grouping.search.trials})):
            trials = [trial for trial in grouping.search.trials if trial.m == m]
            values = [
                getattr(t.validity, index) if t.distinct == t.clusters else np.nan for t in trials
            ]
            counts = [trial.clusters for trial in trials]
            traces.append(build_line(counts, values, f"m = {m:g}", get_colour(n), markers=True))
        y = {"type": "log"} if index == "xie_beni" else {}
        charts.append(render_chart(_INDEX_TITLES[index], traces, axis, y, shapes=marks))
    criterion = (
        "silhouette" if clusters.method == "birch" else _INDEX_TITLES[clusters.index].split(" (")[0]
    )
    return render_section(
        "How many clusters",
        render_note(
            f"The dotted line marks the selected count ({criterion} decided). The four indices are "
            "of fuzzy c-means at each fuzzifier m. A point is missing where centres coincided."
        ),
        render_grid(charts),
    )
