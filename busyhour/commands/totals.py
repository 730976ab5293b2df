"""`busyhour totals`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from busyhour.commands.shared.flags import (
    GROUP_FLAGS,
    SOURCE_FLAGS,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.report_files import print_output_path
from busyhour.commands.shared.session import (
    MODEL_FLAGS_WITHOUT_LEVEL,
    OUT_OPTION,
    Levels,
    Relearn,
    Since,
    State,
    open_session,
    require_results,
)
from busyhour.commands.shared.sources import load_groups
from busyhour.commands.shared.terminal import print_status

if TYPE_CHECKING:
    from busyhour.settings import Settings
    from busyhour.stream.results.aggregation import Totals


@add_settings_flags(GROUP_FLAGS, MODEL_FLAGS_WITHOUT_LEVEL, SOURCE_FLAGS)
def run_totals(
    files: TrafficFiles,
    out: Annotated[Path, OUT_OPTION],
    settings: Settings,
    since: Since = None,
    state: State = None,
    relearn: Relearn = False,
    level: Levels = None,
) -> None:
    """Forecast the traffic of the whole network, and of groups such as sites and regions."""
    from busyhour.consumers.latest_results import (
        build_aggregator,
        compute_latest_totals,
        sync_aggregator,
    )
    from busyhour.consumers.sinks.tables import check_output
    from busyhour.consumers.sinks.writer import open_table_writer
    from busyhour.stream.results.aggregation import build_total_table
    from busyhour.stream.time.hours import HOURS_PER_WEEK, SECONDS_PER_HOUR

    groups = settings.viewer.groups
    check_output(out, inputs=[*files, *filter(None, [groups])])
    counts: list[int] = []

    with (
        open_session(files, settings, since, state, relearn, level) as session,
        open_table_writer(out) as write,
    ):
        engine, levels = session.engine, session.levels
        aggregator, warning = build_aggregator(
            engine.shard,
            load_groups(settings, session.traffic),
            str(groups),
            len(levels),
            session.traffic.names,
        )
        if warning:
            print_status(warning)

        def write_totals(totals: list[Totals]) -> None:
            if totals:
                write(build_total_table(aggregator.grouping.names, totals, levels))
                counts.extend(len(total.groups) for total in totals)

        if (first_origin := session.since) is None:
            session.emit_forecasts(aggregator.update_latest)
            write_totals([compute_latest_totals(engine.shard, aggregator, levels)])
        else:
            sync_aggregator(engine.shard, aggregator, levels)
            session.emit_forecasts(
                lambda forecasts: write_totals([*aggregator.iter_totals(forecasts, first_origin)]),
                HOURS_PER_WEEK * SECONDS_PER_HOUR,  # a total's band is calibrated on its last week
            )
            write_totals([*aggregator.close_origin(first_origin)])
        require_results(sum(counts))
    print_output_path(f"{sum(counts):,} totals of {settings.model.horizon} hours", out)
