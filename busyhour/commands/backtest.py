"""`busyhour backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import (
    CAPACITY_FLAGS,
    GROUP_FLAGS,
    MODEL_FLAGS,
    SOURCE_FLAGS,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.report_files import (
    build_default_path,
    check_outputs,
    format_input_title,
    print_summary,
)
from busyhour.commands.shared.sources import build_source, load_capacities, load_groups
from busyhour.commands.shared.terminal import print_status, show_progress

if TYPE_CHECKING:
    from busyhour.settings import Settings


@add_settings_flags(CAPACITY_FLAGS[:1], GROUP_FLAGS, MODEL_FLAGS, SOURCE_FLAGS)
def run_backtest(
    files: TrafficFiles,
    settings: Settings,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report (NAME.backtest.html).")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write each series' scores, as .csv, .parquet or -."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The first origin (the last 25% of the file, up to 4 weeks)."
        ),
    ] = None,
    svr: Annotated[
        bool, typer.Option("--svr", help="Add Clustered SVR and one plain SVR, which are slow.")
    ] = False,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Series for Holt-Winters (200) and for the SVRs (10)."
        ),
    ] = None,
) -> None:
    """Score the engine on a file's last weeks, beside simpler forecasters."""
    from concurrent.futures import ThreadPoolExecutor

    from busyhour.consumers.schema.id_matching import match_groups
    from busyhour.consumers.schema.times import parse_time_setting
    from busyhour.consumers.sinks.writer import write_table

    model, report = settings.model, report or build_default_path(files, "backtest.html")
    capacity_file, groups = settings.kafka.capacity_file, settings.viewer.groups
    check_outputs([out] if out else [], report, [*files, *filter(None, [capacity_file, groups])])
    first_origin = None if since is None else parse_time_setting(since, model.timezone, "since")

    with ThreadPoolExecutor(1) as executor, show_progress("Reading"):
        read_future = executor.submit(build_source(files, settings, first_origin).read, model)
        from busyhour.analysis.backtest import compute_backtest
        from busyhour.reports import backtest_summary as summary
        from busyhour.reports.backtest_report import render_backtest_sections
        from busyhour.reports.derived_summary import iter_derived_tables
        from busyhour.reports.page import write_page

        traffic = read_future.result()
    print_status(traffic.report.build_summary())
    read_summary = traffic.report.describe()

    model, names = traffic.model, {*traffic.names}
    capacities = load_capacities(settings, traffic, names)
    memberships = load_groups(settings, traffic)
    members, warning = match_groups(memberships, names, model.measures, str(groups))
    if warning:
        print_status(warning)
    backtest = compute_backtest(
        traffic, first_origin, svr, sample, show_progress, capacities, members
    )
    write_page(
        report,
        f"Backtest of {format_input_title(files)}",
        read_summary,
        render_backtest_sections(backtest),
    )
    if out:
        write_table(summary.build_series_frame(backtest), out)
    lines = [summary.format_headline(backtest), *summary.build_notes(backtest)]
    for tier, title, methods in summary.iter_comparisons(backtest):
        lines += ["", title, summary.build_method_table(backtest, tier, methods).to_text()]
    for title, _, table in iter_derived_tables(backtest):
        lines += ["", title, table.to_text()]
    print_summary(lines, out)
    print_status(f"Wrote {report}" + (f" and {out}" if out else ""))
