"""`busyhour peaks`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from busyhour.commands.shared.flags import (
    CAPACITY_FLAGS,
    SOURCE_FLAGS,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.report_files import print_output_path, print_summary
from busyhour.commands.shared.session import (
    MODEL_FLAGS_WITHOUT_LEVEL,
    OUT_OPTION,
    Levels,
    Relearn,
    Since,
    State,
    open_session,
)
from busyhour.commands.shared.sources import load_capacities

if TYPE_CHECKING:
    from busyhour.settings import Settings
    from busyhour.stream.records import Forecasts


@add_settings_flags(CAPACITY_FLAGS, MODEL_FLAGS_WITHOUT_LEVEL, SOURCE_FLAGS)
def run_peaks(
    files: TrafficFiles,
    settings: Settings,
    out: Annotated[Path | None, OUT_OPTION] = None,
    since: Since = None,
    state: State = None,
    relearn: Relearn = False,
    level: Levels = None,
) -> None:
    """Forecast the highest of the next 24 hours, and list what is likeliest to overflow."""
    import polars as pl

    from busyhour.consumers.sinks.tables import check_output
    from busyhour.consumers.sinks.writer import open_table_writer
    from busyhour.reports.peak_summary import format_peak_summary
    from busyhour.stream.results.peaks import build_peak_table

    capacity_file, blocking = settings.kafka.capacity_file, settings.kafka.grade_of_service
    if out:
        check_output(out, inputs=[*files, *filter(None, [capacity_file])])
    latest_tables: list[pl.DataFrame] = []

    with (
        open_session(files, settings, since, state, relearn, level) as session,
        open_table_writer(out) if out else nullcontext(lambda _: None) as write,
    ):
        names, model = (
            {*session.traffic.names, *session.engine.shard.names},
            session.engine.settings,
        )
        capacities = load_capacities(settings, session.traffic, names)

        def write_peaks(forecasts: Forecasts) -> None:
            write(table := build_peak_table(forecasts, session.levels, capacities, blocking))
            latest_tables.append(table)
            if since:
                latest_tables[:] = [
                    pl.concat(latest_tables).filter(pl.col("origin") == pl.col("origin").max())
                ]

        peak_count = session.emit_forecasts(write_peaks)
    risk_threshold = settings.viewer.at_risk_chance
    print_summary(
        [format_peak_summary(pl.concat(latest_tables), session.levels[0], model, risk_threshold)],
        out,
    )
    if out:
        print_output_path(f"{peak_count:,} peaks", out)
