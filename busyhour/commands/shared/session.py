"""The options and the steps that the commands which run a file through the engine share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import MODEL_FLAGS
from busyhour.commands.shared.sources import build_source
from busyhour.commands.shared.terminal import print_status, show_progress
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.consumers.engine import Engine
    from busyhour.consumers.sinks.interface import Sink
    from busyhour.consumers.sources.traffic import Traffic
    from busyhour.consumers.state_directory import StateDirectory
    from busyhour.settings import Settings
    from busyhour.stream.records import Forecasts
    from busyhour.stream.settings import ModelSettings
    from busyhour.stream.shard import EmitSince

OUT_OPTION = typer.Option(
    metavar="FILE", help="A .csv or .parquet file; - is CSV on standard output."
)
Since = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Use every hour since then as an origin, with no look-ahead."
    ),
]
State = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Resume from the last run that used this directory."),
]
Relearn = Annotated[
    bool, typer.Option("--relearn", help="Learn again from the hours in --state, after a change.")
]
Levels = Annotated[
    list[float] | None,
    typer.Option(metavar="PERCENT", help="The band's coverage (80). Repeat for further bands."),
]
MODEL_FLAGS_WITHOUT_LEVEL = [flag for flag in MODEL_FLAGS if flag.setting != "model.level"]


@dataclass(frozen=True)
class Session:
    """One command's traffic, and the engine that is to process it."""

    traffic: Traffic
    engine: Engine
    levels: list[float]
    since: int | None
    state_directory: StateDirectory | None

    def process_traffic(
        self, description: str, sink: Sink | None = None, emit_since: EmitSince = None
    ) -> None:
        """Process all of the traffic, save the state, and print what was rejected.

        Args:
            description: The progress bar's label.
            sink: Receives the results.
            emit_since: The earliest origin to forecast from. With no `sink`, none is made.
        """
        from busyhour.stream.records import NEVER

        engine = self.engine
        emit_since = NEVER if sink is None else emit_since
        with show_progress(description, len(self.traffic)) as on_progress:
            engine.shard.add_bands(self.levels[1:])
            engine.process_traffic(self.traffic, sink, emit_since, on_progress)
            if self.state_directory:  # with its last hour still open, for the next file to complete
                self.state_directory.save(engine)
            engine.finish_input(sink, emit_since)
        self._print_rejections()

    def emit_forecasts(
        self, on_forecasts: Callable[[Forecasts], None], warmup_seconds: int = 0
    ) -> int:
        """Process the traffic, and return the number of forecasts.

        Args:
            on_forecasts: Receives those of every origin from `since` on or, with no `since`,
                each series' latest.
            warmup_seconds: How long before `since` the origins start.
        """
        from busyhour.consumers.latest_results import iter_latest_forecasts
        from busyhour.consumers.sinks.interface import ForecastSink
        from busyhour.consumers.sinks.latest import LastForecastSink

        sink = ForecastSink(on_forecasts)
        if self.since is None:
            last_forecasts = LastForecastSink(self.traffic)
            self.process_traffic("Forecasting", last_forecasts, last_forecasts.get_emit_since)
            pending_names = set(self.engine.find_reporting_series())
            for forecasts in last_forecasts.drain_forecasts(pending_names):
                sink.add_forecasts(forecasts)
            # These are only in the stored state, or their last record was a repeat or rejected.
            for forecasts in iter_latest_forecasts(
                self.engine.shard, sorted(pending_names), self.levels
            ):
                sink.add_forecasts(forecasts)
            self._print_rejections()
        else:
            self.process_traffic("Forecasting", sink, self.since - warmup_seconds)
        require_results(sink.forecast_count)
        return sink.forecast_count

    def _print_rejections(self) -> None:
        if summary := self.engine.pop_rejections().to_message():
            print_status(summary)


def require_results(count: int) -> None:
    """Raise InputError if `count`, the number of results, is 0."""
    if not count:
        raise InputError(
            "no new records to forecast from: every hour was rejected, is before --since, or is "
            "in --state already"
        )


@contextmanager
def open_session(
    files: list[Path],
    settings: Settings,
    since: str | None = None,
    state: Path | None = None,
    relearn: bool = False,
    level: list[float] | None = None,
    hourly_history: bool = True,
) -> Iterator[Session]:
    """Read the traffic and open the engine. The state is replaced only if the block succeeds.

    Args:
        files: The traffic.
        settings: All settings.
        since: The value of --since.
        state: The state directory.
        relearn: Whether changed settings may have the model learned again.
        level: The bands' levels, in percent.
        hourly_history: Whether Prometheus may roll a large history up into hours.
    """
    from concurrent.futures import ThreadPoolExecutor

    from busyhour.consumers.schema.times import parse_time_setting
    from busyhour.stream.results.levels import validate_levels

    if relearn and not state:
        raise InputError("--relearn needs --state")
    levels = validate_levels(level, settings.model.level)
    model = settings.model.model_copy(update={"level": levels[0]})
    first_origin = None if since is None else parse_time_setting(since, model.timezone, "since")

    from busyhour.consumers.engine import Engine
    from busyhour.consumers.state_directory import lock_state_directory

    with lock_state_directory(state) if state else nullcontext() as directory:
        if directory:  # so that the reader converts to the stored units and step
            model = directory.complete_settings(model)

        def open_engine(model: ModelSettings) -> Engine:
            return directory.open(model, relearn) if directory else Engine(model, None)

        with ThreadPoolExecutor(1) as executor, show_progress("Reading"):
            engine_future = executor.submit(open_engine, model)
            traffic = build_source(files, settings, first_origin, hourly_history).read(model)
        engine = engine_future.result() if traffic.model == model else open_engine(traffic.model)
        print_status(traffic.report.build_summary())
        if first_origin is not None and first_origin > traffic.time[-1]:
            raise InputError(f"--since {since} is later than every record")
        traffic = replace(traffic, model=engine.settings)
        yield Session(traffic, engine, levels, first_origin, directory)
