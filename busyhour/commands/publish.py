"""`busyhour publish`."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import (
    BROKER_FLAGS,
    SOURCE_FLAGS,
    TIME_FLAGS,
    Follow,
    Partitions,
    Topic,
    TrafficFiles,
    add_settings_flags,
)
from busyhour.commands.shared.signals import stop_on_signal
from busyhour.commands.shared.sources import (
    build_polled_source,
    build_source,
)
from busyhour.commands.shared.terminal import format_flag, print_status, show_progress
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.settings import Settings
    from busyhour.stream.settings import ModelSettings


@add_settings_flags(BROKER_FLAGS, TIME_FLAGS, SOURCE_FLAGS)
def run_publish(
    files: TrafficFiles,
    topic: Topic,
    settings: Settings,
    partitions: Partitions = None,
    follow: Follow = False,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --follow: store how far the source has been sent."),
    ] = None,
) -> None:
    """Send a file's or a query's records to Kafka, in order of time and keyed by series."""
    from busyhour.consumers.kafka.publish import Publisher

    settings.model = settings.model.model_copy(update={"changes": ()})  # the workers apply them
    if follow:
        return _follow_source(files, topic, settings, partitions, state)
    if state:
        raise InputError("--state needs --follow")
    with show_progress("Reading"):
        traffic = build_source(files, settings, hourly_history=False).read(settings.model)
    print_status(traffic.report.build_summary())
    with (
        Publisher(settings.kafka, topic, partitions) as publisher,
        show_progress("Sending", len(traffic)) as on_progress,
    ):
        publisher.send_traffic(traffic, on_progress)
    print_status(f"Sent {len(traffic):,} records of {len(traffic.names):,} series to {topic}")
    _print_worker_flags(traffic.model)


def _follow_source(
    files: list[Path], topic: str, settings: Settings, partitions: int | None, state: Path | None
) -> None:
    from busyhour.consumers.follow import Follower
    from busyhour.consumers.kafka.publish import FollowingPublisher, Publisher
    from busyhour.consumers.state_directory import lock_state_directory
    from busyhour.process.logs import start_logging

    start_logging(format_flag)
    source = build_polled_source(files, settings, state, hourly_history=False)
    with (
        stop_on_signal() as stop,
        lock_state_directory(state) if state else nullcontext(),
        Publisher(settings.kafka, topic, partitions) as publisher,
    ):
        consumer = FollowingPublisher(publisher, settings.model, state, _print_worker_flags)
        Follower(source, consumer).run(stop)


def _print_worker_flags(model: ModelSettings) -> None:
    if required_flags := _build_worker_flags(model):
        print_status(
            f"Messages contain no settings. Start the workers with: {shlex.join(required_flags)}"
        )


def _build_worker_flags(model: ModelSettings) -> list[str]:
    """Return the flags that give a worker the step and the measures of `model`."""
    is_subhourly = model.interval_minutes < 60
    flags = ["--interval-minutes", f"{model.interval_seconds}s"] * is_subhourly
    if is_subhourly and not model.interval_seconds % 60:
        flags[1] = str(model.interval_seconds // 60)
    for name in model.measures or [""]:
        measure, prefix = model.resolve_measure(name), f"{name}=" if name else ""
        # Naming a measure is also what tells a worker that ids end in it.
        flags += ["--rollup", f"{prefix}{measure.rollup}"] * bool(is_subhourly or name)
        if measure.measure_type != ("volume" if measure.rollup == "sum" else "rate"):
            flags += ["--measure-type", f"{prefix}{measure.measure_type}"]
            flags += ["--maximum", f"{prefix}{measure.maximum}"] * bool(measure.maximum)
        flags += ["--missing", f"{prefix}{measure.missing}"] * bool(measure.missing)
        flags += ["--counter", f"{prefix}{measure.counter}"] * bool(measure.counter)
        flags += ["--unit", f"{prefix}{measure.unit}"] * bool(measure.unit)
    return flags
