"""`busyhour forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from busyhour.commands.shared.flags import SOURCE_FLAGS, TrafficFiles, add_settings_flags
from busyhour.commands.shared.report_files import print_output_path
from busyhour.commands.shared.session import (
    MODEL_FLAGS_WITHOUT_LEVEL,
    OUT_OPTION,
    Levels,
    Relearn,
    Since,
    State,
    open_session,
)

if TYPE_CHECKING:
    from busyhour.settings import Settings


@add_settings_flags(MODEL_FLAGS_WITHOUT_LEVEL, SOURCE_FLAGS)
def run_forecast(
    files: TrafficFiles,
    out: Annotated[Path, OUT_OPTION],
    settings: Settings,
    since: Since = None,
    state: State = None,
    relearn: Relearn = False,
    level: Levels = None,
) -> None:
    """Forecast from each series' last hour in a file."""
    from busyhour.consumers.sinks.tables import check_output
    from busyhour.consumers.sinks.writer import open_table_writer
    from busyhour.stream.results.forecasts import iter_forecast_tables

    check_output(out, inputs=files)
    with (
        open_session(files, settings, since, state, relearn, level) as session,
        open_table_writer(out) as write,
    ):
        forecast_count = session.emit_forecasts(
            lambda forecasts: write(iter_forecast_tables(forecasts, session.levels))
        )
    print_output_path(f"{forecast_count:,} forecasts of {settings.model.horizon} hours", out)
