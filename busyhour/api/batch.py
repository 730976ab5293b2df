"""`plan`, `backtest`, `cross_validate` and `cluster`, for notebooks and programs.

Each takes a pandas or polars frame or a file, and returns the command's table in that kind of
frame. Further keywords are the model's settings and the reader's, such as `timezone`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import date
from inspect import signature
from pathlib import Path
from typing import Any

import polars as pl

from busyhour.algorithms.fcm.validity import ValidityIndex
from busyhour.algorithms.grouping import Method
from busyhour.analysis.backtest import compute_backtest
from busyhour.analysis.clusters import ClusterOptions, find_clusters
from busyhour.analysis.cross_validation import compute_cross_validation
from busyhour.analysis.planning import CapacityPlan, PlanRequest
from busyhour.analysis.tables import build_table_features, describe_features, read_tables
from busyhour.analysis.weekly import compute_weekly_loads
from busyhour.analysis.weeks import compute_typical_weeks
from busyhour.api.frames import FrameStyle, get_library, infer_frame_style, to_polars_frame
from busyhour.api.keywords import (
    emit_warning,
    list_read_warnings,
    read_inventory_settings,
    read_optional_groups,
    to_optional_table_source,
    to_table_source,
    to_traffic_source,
    validate_settings,
)
from busyhour.consumers.inventory.capacities import load_matched_capacities, read_capacities
from busyhour.consumers.schema.id_matching import match_groups
from busyhour.consumers.schema.ids import normalize_id
from busyhour.consumers.schema.times import parse_time_setting
from busyhour.consumers.sinks.tables import check_output
from busyhour.consumers.sources.interface import FileSource, FrameSource
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.reports.backtest_report import render_backtest_sections
from busyhour.reports.backtest_summary import build_series_frame
from busyhour.reports.cluster_report import render_cluster_sections
from busyhour.reports.page import write_page
from busyhour.reports.plan_report import render_plan_sections
from busyhour.reports.text import Html
from busyhour.stream.errors import InputError, format_message
from busyhour.stream.lineage import get_lineage
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.results.groups import NETWORK_GROUP
from busyhour.stream.settings import ModelSettings

ReportPath = str | os.PathLike[str] | None


def plan(traffic: Any, weeks: int = 52, **keywords: Any) -> Any:
    """Return a capacity plan: a row for each series and week ahead.

    Args:
        traffic: A frame or a file of daily, hourly or shorter records.
        weeks: Weeks ahead, up to 104.
        **keywords: The model's and the reader's settings, and these options:
            `capacities`, a file, frame or mapping; `threshold`, the usable percentage of a
            capacity; `groups`, a file or frame; `growth`, in percent a year, for the network or
            as a mapping by group; `grade_of_service`; `ranking`, to return the ranking instead;
            `report`, the HTML file to write.
    """
    plan_options = {
        name: keywords.pop(name) for name in keywords.keys() & signature(build_plan).parameters
    }
    parsed, style = _read_input(traffic, keywords, plan_options.get("groups"), daily=True)
    if parsed.capacities:
        plan_options.setdefault("capacities", parsed.capacities)
    return build_plan(compute_weekly_loads(parsed), parsed.model, style, weeks, **plan_options)


def build_plan(
    history: WeeklyLoads,
    model: ModelSettings,
    style: FrameStyle,
    weeks: int,
    *,
    capacities: Any = None,
    threshold: float = 100,
    groups: Any = None,
    growth: float | Mapping[Any, float] | None = None,
    grade_of_service: float | None = None,
    ranking: bool = False,
    report: ReportPath = None,
) -> Any:
    """Return the plan for the weekly loads `history`, as a frame.

    Args:
        history: Weekly loads of all series.
        model: Supplies the measures and the time zone.
        style: The library and the column types of the returned frame.
        weeks: Forecast horizon in weeks, up to 104.
        capacities: Capacity by series or group: a file, frame or mapping.
        threshold: The limit of a traffic measure, in percent of its capacity.
        groups: The groups of each series: a file or frame.
        growth: Growth override in percent a year, for the network or by group or series name.
        grade_of_service: Erlang B blocking probability. None omits the channel counts.
        ranking: Whether to return the ranking instead of a row for each series and week.
        report: Path of the HTML report to write, or None.
    """
    if not isinstance(growth, Mapping):
        growth = {} if growth is None else {NETWORK_GROUP: growth}
    if capacities is not None:
        capacities = read_capacities(to_table_source(capacities), FileSettings(), model)
    request = PlanRequest(
        weeks,
        capacities,
        threshold,
        read_optional_groups(groups),
        {normalize_id(name): percent for name, percent in growth.items()},
        grade_of_service,
    )
    capacity_plan = CapacityPlan(history, model, request)
    emit_warning(*capacity_plan.omissions)
    _write_report(report, "Capacity plan", "", render_plan_sections(capacity_plan))
    table = capacity_plan.get_ranking_frame() if ranking else pl.concat(capacity_plan.iter_frames())
    return style.to_native_frame(table, model.timezone)


def backtest(
    traffic: Any,
    *,
    since: str | date | None = None,
    svr: bool = False,
    sample: int | None = None,
    capacities: Any = None,
    groups: Any = None,
    report: ReportPath = None,
    **keywords: Any,
) -> Any:
    """Return rolling-origin scores: a row for each series and method.

    Args:
        traffic: A frame or a file.
        since: The first origin; by default, the last quarter of the traffic, up to four weeks.
        svr: Whether to add Clustered SVR and one plain SVR, which are slow.
        sample: How many series Holt-Winters and the SVRs are scored on.
        capacities: A file, frame or mapping; adds the scores of overloads to the report.
        groups: A file or frame; adds the scores of totals to the report.
        report: The HTML file to write.
        **keywords: The model's and the reader's settings.
    """
    if sample is not None and sample < 1:
        raise InputError(f"sample must be at least 1, not {sample}")
    parsed, style = _read_input(traffic, keywords, groups)
    model, names, first_origin = parsed.model, {*parsed.names}, None
    if since is not None:
        first_origin = parse_time_setting(str(since), model.timezone, "since")
    capacity_by_id, capacity_warning = load_matched_capacities(
        to_optional_table_source(capacities), FileSettings(), model, names
    )
    memberships = get_lineage(model).extend_groups(read_optional_groups(groups) or parsed.groups)
    members, group_warning = match_groups(memberships, names, model.measures, "groups")
    capacity_by_id = {**parsed.capacities, **capacity_by_id}
    result = compute_backtest(
        parsed, first_origin, svr, sample, _ignore_progress, capacity_by_id, members
    )
    emit_warning(capacity_warning, group_warning, result.rejections.describe())
    _write_report(report, "Backtest", parsed.report.describe(), render_backtest_sections(result))
    return style.to_native_frame(build_series_frame(result), parsed.model.timezone)


def cross_validate(traffic: Any, windows: int = 1, step: int = 24, **keywords: Any) -> Any:
    """Return past forecasts beside the actual traffic, each made with no look-ahead.

    The columns are `series_id`, `timestamp`, `origin`, `value`, `forecast`, `lower` and `upper`.
    For a frame with Nixtla's names, the first four are `unique_id`, `ds`, `cutoff` and `y`.

    Args:
        traffic: A frame, a file or a `Prometheus` query.
        windows: The number of origins. The last one's horizon ends with the traffic.
        step: Hours from one origin to the next.
        **keywords: The model's and the reader's settings, such as `horizon`.
    """
    parsed, style = _read_input(traffic, keywords)
    table, rejections = compute_cross_validation(parsed, windows, step)
    emit_warning(rejections)
    if style.nixtla:
        table = table.rename({"origin": "cutoff", "value": "y"})
    return style.to_native_frame(table, parsed.model.timezone)


def cluster(
    data: Any,
    clusters: int | range | None = None,
    *,
    method: Method = "birch",
    table: bool = False,
    log: bool = False,
    fuzziness: float | Sequence[float] = (),
    validity: ValidityIndex = "xie_beni",
    variance: float | None = None,
    loadings: bool = False,
    report: ReportPath = None,
    **keywords: Any,
) -> Any:
    """Return cluster labels: a row for each series or, with `table`, for each row.

    Args:
        data: A frame or a file.
        clusters: The number of clusters, or a range to search.
        method: `birch` or `fcm`.
        table: Whether `data` is any table of numbers, and not traffic.
        log: With `table`, whether to take logarithms.
        fuzziness: FCM's exponent m, or several to search.
        validity: The index that selects among FCM's partitions.
        variance: The percentage of the variance that the factors must hold.
        loadings: Whether to return the factor loadings instead.
        report: The HTML file to write.
        **keywords: The model's and the reader's settings.
    """
    counts = f"{clusters.start}-{clusters.stop - 1}" if isinstance(clusters, range) else clusters
    options = ClusterOptions(
        method,
        None if counts is None else str(counts),
        fuzziness if isinstance(fuzziness, Sequence) else [fuzziness],
        validity,
        variance,
    )
    if table:
        files = validate_settings(FileSettings, keywords)
        source = to_traffic_source(data, files)
        rows = (
            read_tables(source.paths, files)
            if isinstance(source, FileSource)
            else to_polars_frame(data)
        )
        features, style = build_table_features(rows, files, log), None
        read_summary = format_message(describe_features(features))
    elif log:
        raise InputError("log=True requires table=True")
    else:
        parsed, style = _read_input(data, keywords)
        features = compute_typical_weeks(parsed, parsed.model)
        read_summary = parsed.report.describe()
    result = find_clusters(features, options)
    _write_report(report, "Clusters", read_summary, render_cluster_sections(result))
    frame = result.build_loadings_frame() if loadings else result.build_label_frame()
    if style:
        return style.to_native_frame(frame, "UTC")  # it holds no times
    return FrameStyle(library=get_library(data)).convert_library(frame)


def _ignore_progress(*_: object) -> nullcontext[Callable[[float], None]]:
    return nullcontext(lambda _: None)


def _read_input(
    traffic: Any, keywords: dict[str, Any], groups: Any = None, daily: bool = False
) -> tuple[Traffic, FrameStyle]:
    reader_options = {
        name: keywords.pop(name) for name in keywords.keys() & FileSettings.model_fields
    }
    files = validate_settings(FileSettings, reader_options)
    keywords = read_inventory_settings(keywords, files.date_order, groups)
    model = validate_settings(ModelSettings, keywords)
    source = to_traffic_source(traffic, files, hourly_history=True)
    if isinstance(source, FrameSource) and source.frame.is_empty():
        raise InputError("the frame is empty")
    parsed = source.read(model, daily=daily)
    emit_warning(*list_read_warnings(source, parsed, model))
    return parsed, infer_frame_style(traffic, source) or FrameStyle()


def _write_report(
    report: ReportPath, title: str, read_summary: str, sections: Iterable[Html]
) -> None:
    if report is not None:
        check_output(Path(report), (".html",))
        write_page(Path(report), title, read_summary, sections)
