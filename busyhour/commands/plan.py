"""`busyhour plan`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from busyhour.commands.shared.flags import (
    CAPACITY_FLAGS,
    GROUP_FLAGS,
    MODEL_FLAGS,
    SOURCE_FLAGS,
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
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.settings import Settings
    from busyhour.stream.planning.loads import WeeklyLoads
    from busyhour.stream.results.groups import Groups
    from busyhour.stream.settings import ModelSettings

MAX_PRINTED_ROWS = 10


class _PlanInput(NamedTuple):
    """The weekly loads of a source, with the groups and capacities that it declares itself."""

    history: WeeklyLoads
    model: ModelSettings
    read_summary: str
    groups: Groups
    capacities: Mapping[str, float]


@add_settings_flags(
    CAPACITY_FLAGS,
    GROUP_FLAGS,
    [flag for flag in MODEL_FLAGS if flag.setting != "model.horizon"],
    SOURCE_FLAGS,
)
def run_plan(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Daily, hourly or shorter records, as for forecast."),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Plan from what `forecast --state` keeps, with no FILE."),
    ] = None,
    weeks: Annotated[int, typer.Option(metavar="N", help="Weeks ahead, up to 104.")] = 52,
    threshold: Annotated[
        str,
        typer.Option(metavar="PERCENT", help="The share of its capacity that a series may use."),
    ] = "100",
    growth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[GROUP=]PERCENT", help="Set the yearly growth: 30, or site=A17=50. May repeat."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The weeks, as .csv, .parquet or - (NAME.plan.csv)."),
    ] = None,
    ranking: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The ranking (as --out, but .ranking.csv).")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report (as --out, but .html).")
    ] = None,
) -> None:
    """Forecast weekly busy-hour loads, and rank the series that will run out."""
    from busyhour.analysis.planning import CapacityPlan, PlanRequest
    from busyhour.consumers.inventory.capacities import read_capacities
    from busyhour.consumers.inventory.groups import read_groups
    from busyhour.consumers.sinks.writer import open_table_writer, write_table
    from busyhour.reports import plan_summary as summary
    from busyhour.reports.page import write_page
    from busyhour.reports.plan_report import render_plan_sections

    if bool(files or settings.prometheus.url) == bool(state):
        raise InputError("specify either FILE or --state DIR, or --prometheus URL with --query")
    sources = [state.resolve()] if state else files or []
    capacity_file, groups = settings.kafka.capacity_file, settings.viewer.groups
    default_path = build_default_path(sources, "plan.csv")
    out = out or default_path
    ranking = ranking or build_sibling_path(out, default_path, ".ranking.csv")
    report = report or build_sibling_path(out, default_path, ".html")
    check_outputs([out, ranking], report, [*sources, *filter(None, (capacity_file, groups))])
    request = PlanRequest(
        weeks,
        {} if capacity_file or settings.prometheus.capacity_query else None,
        _parse_percent(threshold, "--threshold"),
        read_groups(groups) if groups else None,
        _parse_growth(growth or []),
        settings.kafka.grade_of_service,
    )

    history, model, read_summary, source_groups, capacities = (
        _load_from_state(state, settings) if state else _read_weekly_loads(sources, settings)
    )
    if capacity_file:  # only now is the traffic's unit known
        capacities = {**capacities, **read_capacities(capacity_file, settings.files, model)}
    request = replace(
        request,
        capacities=capacities or request.capacities,
        groups=request.groups or source_groups or None,
    )
    with show_progress("Planning"):
        capacity_plan = CapacityPlan(history, model, request)
        with open_table_writer(out) as write:
            write(capacity_plan.iter_frames())
            sections = list(render_plan_sections(capacity_plan))
        write_table(capacity_plan.get_ranking_frame(), ranking)
        write_page(
            report, f"Capacity plan for {format_input_title(sources)}", read_summary, sections
        )
    row_label, ranked = next(iter(summary.split_ranking(capacity_plan).items()))
    top_rows = summary.build_ranking_table(capacity_plan, ranked[:MAX_PRINTED_ROWS], row_label)
    print_summary(
        [
            summary.format_headline(capacity_plan),
            *summary.build_notes(capacity_plan),
            "",
            top_rows.to_text(),
        ],
        out,
        ranking,
    )
    print_status(f"Wrote {out}, {ranking} and {report}")


def _parse_percent(text: str, flag: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"{flag} must be a percentage, such as 80, not {text!r}") from None
    if 0 < abs(percent) < 1 and not text.endswith("%"):
        raise InputError(
            f"{flag} must be a percentage, and {text!r} is ambiguous: write {100 * percent:g}, or "
            f"{text}%"
        )
    return percent


def _parse_growth(items: list[str]) -> dict[str, float]:
    from busyhour.stream.results.groups import NETWORK_GROUP

    parts = [item.rpartition("=") for item in items]
    growths = {name or NETWORK_GROUP: _parse_percent(text, "--growth") for name, _, text in parts}
    if len(growths) < len(items):
        raise InputError(f"--growth is set twice for the same group: {', '.join(items)}")
    return growths


def _read_weekly_loads(files: list[Path], settings: Settings) -> _PlanInput:
    """Read `files`, or the Prometheus query in `settings`. The records are freed on return."""
    from busyhour.analysis.weekly import compute_weekly_loads

    with show_progress("Reading"):
        traffic = build_source(files, settings).read(settings.model, daily=True)
    print_status(traffic.report.build_summary())
    history, read_summary = compute_weekly_loads(traffic), traffic.report.describe()
    return _PlanInput(history, traffic.model, read_summary, traffic.groups, traffic.capacities)


def _load_from_state(state: Path, settings: Settings) -> _PlanInput:
    from busyhour.consumers.schema.units import check_units, get_units
    from busyhour.consumers.state_directory import load_engine

    engine = load_engine(state)
    check_units(engine.notes.get("units", {}), get_units(settings.model))
    if "changes" in settings.model.model_fields_set:
        engine.replace_changes(settings.model.changes)
    engine.finish_input()
    shard = engine.shard
    history = shard.get_weekly_loads()
    summary = f"Read {len(history.names):,} series from {state}, in {shard.settings.timezone}"
    print_status(summary)
    changes = {"level": settings.model.level, "unit": shard.settings.unit or settings.model.unit}
    return _PlanInput(history, shard.settings.model_copy(update=changes), summary, {}, {})
