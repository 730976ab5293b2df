"""The steps that `alarms` and `incidents` share."""

from pathlib import Path
from typing import TYPE_CHECKING

from busyhour.commands.shared.session import Session
from busyhour.commands.shared.sources import load_groups
from busyhour.commands.shared.terminal import print_status

if TYPE_CHECKING:
    from busyhour.settings import Settings


def check_fault_output(out: Path | None, files: list[Path], settings: Settings) -> None:
    """Raise InputError if `out` is unwritable, or is among `files` or the groups of `settings`."""
    from busyhour.consumers.sinks.tables import check_output

    if out:
        check_output(out, inputs=[*files, *filter(None, [settings.viewer.groups])])


def detect_faults(session: Session, settings: Settings) -> None:
    """Process the traffic of `session`, with the groups in `settings` or else the stored ones."""
    from busyhour.consumers.schema.id_matching import match_groups

    engine, traffic = session.engine, session.traffic
    groups, warning = match_groups(
        load_groups(settings, traffic),
        {*traffic.names, *engine.shard.names},
        engine.settings.measures,
        str(settings.viewer.groups),
    )
    if warning:
        print_status(warning)
    engine.track_incidents(groups or None)
    session.process_traffic("Detecting faults")


def print_omissions(session: Session, omitted_count: int) -> None:
    """Report the young series of `session`, and `omitted_count` open rows before --since."""
    if warmup_count := session.engine.shard.count_series_in_warmup():
        print_status(
            f"Not checked for drops or rises: {warmup_count:,} series "
            "with under three days of history"
        )
    if omitted_count:
        print_status(f"Omitted, but still open: {omitted_count:,} raised before --since")
