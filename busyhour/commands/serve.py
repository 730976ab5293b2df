"""`busyhour serve`."""

import threading
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import (
    ALARM_FLAGS,
    BROKER_FLAGS,
    CAPACITY_FLAGS,
    GROUP_FLAGS,
    MODEL_FLAGS,
    SOURCE_FLAGS,
    VIEWER_FLAGS,
    Flag,
    Follow,
    add_settings_flags,
)
from busyhour.commands.shared.session import Relearn, State, open_session, require_results
from busyhour.commands.shared.signals import exit_on_signal, stop_on_signal
from busyhour.commands.shared.sources import build_polled_source, load_capacities, load_groups
from busyhour.commands.shared.terminal import format_flag, print_status
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.consumers.viewer.view import View
    from busyhour.settings import Settings

_FLAGS = (
    *GROUP_FLAGS,
    Flag("kafka.output_topic", str, "TOPIC"),
)


@add_settings_flags(
    CAPACITY_FLAGS, _FLAGS, BROKER_FLAGS, VIEWER_FLAGS, ALARM_FLAGS, MODEL_FLAGS, SOURCE_FLAGS
)
def run_serve(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]", help="Traffic to show in place of the workers' topics."),
    ] = None,
    follow: Follow = False,
    state: State = None,
    relearn: Relearn = False,
) -> None:
    """Serve a file, a query or the workers as a page, a JSON API and Prometheus remote read."""
    with exit_on_signal():
        from busyhour.consumers.inventory.groups import read_groups
        from busyhour.consumers.viewer.view import View

        groups = settings.viewer.groups
        view = View(settings.viewer, read_groups(groups) if groups else None)
        view.model = settings.model
        if follow:
            _follow_source(view, files or [], settings, state, relearn)
        elif files or settings.prometheus.url:
            _serve_files(view, files or [], settings, state, relearn)
        elif state:
            raise InputError(
                "--state needs FILE or --prometheus: workers store their state in Kafka"
            )
        else:
            _follow_topics(view, settings)


def _follow_source(
    view: View, files: list[Path], settings: Settings, state: Path | None, relearn: bool
) -> None:
    from busyhour.consumers.follow import Follower
    from busyhour.consumers.state_directory import lock_state_directory
    from busyhour.live import LiveService
    from busyhour.process.logs import start_logging
    from busyhour.web.server import serve_in_background

    source = build_polled_source(files, settings, state)
    start_logging(format_flag)
    view.feed.file = files[0].resolve().name if files else "Prometheus"
    with lock_state_directory(state) if state else nullcontext() as directory:
        service = LiveService(view, settings, directory, relearn)
        follower = Follower(source, service)
        with serve_in_background(view, settings.model.timezone) as url:
            follower.poll()
            print_status(f"Following {view.feed.file}. Ctrl-C stops. The page is at {url}")
            with stop_on_signal() as stop:
                follower.run(stop)


def _serve_files(
    view: View, files: list[Path], settings: Settings, state: Path | None, relearn: bool
) -> None:
    from busyhour.web.server import serve_in_background

    view.feed.file = ", ".join(file.name for file in files) or "Prometheus"
    with serve_in_background(view, settings.model.timezone) as url:
        _load_files(view, files, settings, state, relearn)
        print_status(f"Ctrl-C stops. The page is at {url}")
        threading.Event().wait()


def _load_files(
    view: View, files: list[Path], settings: Settings, state: Path | None, relearn: bool
) -> None:
    from busyhour.consumers.schema.id_matching import match_groups
    from busyhour.consumers.viewer.local_feed import LocalFeed

    with open_session(files, settings, None, state, relearn) as session:
        names, model = set(session.traffic.names), session.engine.settings
        capacities = load_capacities(settings, session.traffic, names)
        view.model, memberships = model, load_groups(settings, session.traffic)
        label = str(settings.viewer.groups)
        view.groups, warning = match_groups(memberships, names, model.measures, label)
        if warning:
            print_status(warning)
        feed = LocalFeed(view, "file", session.engine, capacities, settings.kafka.grade_of_service)
        feed.publish_stored_state()
        session.process_traffic("Forecasting", feed, feed.compute_first_origin(session.traffic))
        require_results(len(view.store))
        feed.publish_report()
    if omitted_count := len(session.engine.shard) - len(view.store):
        print_status(
            f"Omitted {omitted_count:,} series. For those that ended earlier, raise --history-hours"
        )


def _follow_topics(view: View, settings: Settings) -> None:
    from busyhour.consumers.kafka.clients.stalls import StallMonitor
    from busyhour.consumers.kafka.tail import Tail
    from busyhour.consumers.viewer.kafka_feed import load_all_shards, poll_into_view
    from busyhour.process.logs import start_logging
    from busyhour.web.server import serve_in_background

    start_logging(format_flag)
    if settings.kafka.capacity_file:
        print_status(
            "On Kafka, capacities come from the workers, so the viewer does not read their file."
        )
    model = settings.model
    timezone = model.timezone if "timezone" in model.model_fields_set else None
    stall_monitor = StallMonitor(settings.kafka)
    with (
        serve_in_background(view, timezone, stall_monitor=stall_monitor) as url,
        stall_monitor.run_in_background(),
        closing(Tail(settings.kafka)) as tail,
    ):
        print_status(f"Following the topic {settings.kafka.output_topic}. The page is at {url}")
        load_all_shards(tail, view)
        _check_groups(view, str(settings.viewer.groups))
        while True:
            poll_into_view(tail, view)


def _check_groups(view: View, source: str) -> None:
    """Warn of ids in the groups file `source` with no traffic. Their series may start later."""
    from busyhour.consumers.schema.id_matching import match_groups

    with view.read(fresh=True) as status:
        try:
            _, warning = match_groups(
                view.groups, status.group_index.names, status.group_index.measures, source
            )
        except InputError as error:
            warning = str(error)
    if warning:
        print_status(warning)
