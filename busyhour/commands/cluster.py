"""`busyhour cluster`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from busyhour.commands.shared.flags import (
    MODEL_FLAGS,
    SOURCE_FLAGS,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.report_files import (
    build_default_path,
    build_sibling_path,
    check_outputs,
    format_input_title,
    print_summary,
)
from busyhour.commands.shared.sources import build_source
from busyhour.commands.shared.terminal import print_status, show_progress
from busyhour.stream.errors import InputError, format_message

if TYPE_CHECKING:
    from busyhour.analysis.feature_matrix import FeatureMatrix
    from busyhour.settings import Settings

_CALENDAR_FLAGS = [f for f in MODEL_FLAGS if f.setting not in ("model.horizon", "model.level")]


@add_settings_flags(_CALENDAR_FLAGS, SOURCE_FLAGS)
def run_cluster(
    files: TrafficFiles,
    settings: Settings,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The labels, as .csv, .parquet or - (NAME.clusters.csv)."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report (as --out, but .html).")
    ] = None,
    loadings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The loadings (as --out, but .loadings.csv)."),
    ] = None,
    table: Annotated[
        bool, typer.Option("--table", help="Cluster the rows of any table of numbers.")
    ] = False,
    log: Annotated[
        bool, typer.Option("--log", help="With --table: take logarithms, as rates often need.")
    ] = False,
    method: Annotated[Literal["birch", "fcm"], typer.Option(help="How to cluster.")] = "birch",
    clusters: Annotated[
        str | None,
        typer.Option(
            metavar="N|LOW-HIGH", help="How many, or the range to search, up to 100 (2-12)."
        ),
    ] = None,
    fuzziness: Annotated[
        list[float] | None,
        typer.Option(metavar="M", help="FCM's m. Repeat to search several (1.15, 1.3, 1.5, 2)."),
    ] = None,
    validity: Annotated[
        Literal["xie_beni", "partition_coefficient", "partition_entropy", "fukuyama_sugeno"],
        typer.Option(
            metavar="INDEX",
            help="FCM's validity index: also partition_coefficient, "
            "partition_entropy or fukuyama_sugeno.",
        ),
    ] = "xie_beni",
    variance: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="What the factors hold (85, and every strong factor)."
        ),
    ] = None,
) -> None:
    """Group series by their typical week, or the rows of a table."""
    from busyhour.analysis.clusters import ClusterOptions, find_clusters
    from busyhour.consumers.sinks.writer import write_table
    from busyhour.reports.cluster_report import render_cluster_sections
    from busyhour.reports.cluster_summary import (
        build_cluster_table,
        build_outlier_table,
        format_headline,
    )
    from busyhour.reports.page import write_page

    options = ClusterOptions(method, clusters, fuzziness or (), validity, variance)
    if table and not files:
        raise InputError("--table needs FILE")
    if log and not table:
        raise InputError("--log requires --table")
    default_path = build_default_path(files, "clusters.csv")
    out = out or default_path
    report = report or build_sibling_path(out, default_path, ".html")
    loadings = loadings or build_sibling_path(out, default_path, ".loadings.csv")
    check_outputs([out, loadings], report, files)

    features, read_summary = _read_features(files, settings, table, log)
    with show_progress("Clustering"):
        result = find_clusters(features, options)
        write_table(result.build_label_frame(), out)
        write_table(result.build_loadings_frame(), loadings)
        write_page(
            report,
            f"Clusters in {format_input_title(files)}",
            read_summary,
            render_cluster_sections(result),
        )
    outliers = ["", build_outlier_table(result, 10).to_text()] if len(result.outliers) else []
    print_summary(
        [format_headline(result), "", build_cluster_table(result).to_text(), *outliers],
        out,
        loadings,
    )
    print_status(f"Wrote {out}, {loadings} and {report}")


def _read_features(
    files: list[Path], settings: Settings, table: bool, log: bool
) -> tuple[FeatureMatrix, str]:
    """Return the features and a summary of the input. The records are freed on return."""
    from busyhour.analysis.tables import build_table_features, describe_features, read_tables
    from busyhour.analysis.weeks import compute_typical_weeks

    if table:
        features = build_table_features(read_tables(files, settings.files), settings.files, log)
        print_status(summary := describe_features(features))
        return features, format_message(summary)
    with show_progress("Reading"):
        traffic = build_source(files, settings).read(settings.model)
    print_status(traffic.report.build_summary())
    read_summary = traffic.report.describe()
    return compute_typical_weeks(traffic, traffic.model), read_summary
