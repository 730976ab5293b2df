"""`busyhour incidents`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.faults import check_fault_output, detect_faults, print_omissions
from busyhour.commands.shared.flags import (
    ALARM_FLAGS,
    GROUP_FLAGS,
    MODEL_FLAGS,
    SOURCE_FLAGS,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.report_files import print_output_path, print_summary
from busyhour.commands.shared.session import OUT_OPTION, Relearn, State, open_session
from busyhour.commands.shared.terminal import print_status

if TYPE_CHECKING:
    from busyhour.settings import Settings


@add_settings_flags(GROUP_FLAGS, ALARM_FLAGS, MODEL_FLAGS, SOURCE_FLAGS)
def run_incidents(
    files: TrafficFiles,
    settings: Settings,
    out: Annotated[Path | None, OUT_OPTION] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Omit the incidents raised before then.")
    ] = None,
    state: State = None,
    relearn: Relearn = False,
) -> None:
    """Say what failed: one incident for each fault, named for its cell, site or region."""
    from busyhour.consumers.sinks.writer import write_table
    from busyhour.reports.alarm_summary import format_incident_summary
    from busyhour.stream.results.incidents.ranking import PUBLIC_COLUMNS

    check_fault_output(out, files, settings)
    with open_session(files, settings, since, state, relearn, hourly_history=False) as session:
        detect_faults(session, settings)
        engine = session.engine
        table = engine.build_incident_table(session.since, int(session.traffic.time[0]))
        if out:
            write_table(table.select(PUBLIC_COLUMNS), out)
    print_summary([format_incident_summary(table, engine.settings)], out)
    if not engine.groups and len(engine.shard) > 1:
        print_status("Set --groups to attribute incidents to a site, hub or region")
    print_omissions(session, len(engine.get_open_incidents()) - table["end"].null_count())
    if out:
        print_output_path(f"{len(table):,} incidents", out)
