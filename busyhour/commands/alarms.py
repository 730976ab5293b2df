"""`busyhour alarms`."""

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

if TYPE_CHECKING:
    from busyhour.settings import Settings


@add_settings_flags(GROUP_FLAGS, ALARM_FLAGS, MODEL_FLAGS, SOURCE_FLAGS)
def run_alarms(
    files: TrafficFiles,
    settings: Settings,
    out: Annotated[Path | None, OUT_OPTION] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Omit the alarms raised before then.")
    ] = None,
    state: State = None,
    relearn: Relearn = False,
) -> None:
    """Find each series' drops, rises and silences, and the incident of each."""
    from busyhour.consumers.sinks.writer import write_table
    from busyhour.reports.alarm_summary import format_alarm_summary

    check_fault_output(out, files, settings)
    with open_session(files, settings, since, state, relearn, hourly_history=False) as session:
        detect_faults(session, settings)
        engine, input_start = session.engine, int(session.traffic.time[0])
        table = engine.build_alarm_table(session.since, input_start)
        if out:
            write_table(table, out)
    print_summary(
        [format_alarm_summary(table, engine.build_incident_table(), engine.settings)], out
    )
    print_omissions(session, len(engine.shard.get_open_alarms()) - table["end"].null_count())
    if out:
        print_output_path(f"{len(table):,} alarms", out)
