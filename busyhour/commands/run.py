"""`busyhour run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import (
    ALARM_FLAGS,
    BROKER_FLAGS,
    CAPACITY_FLAGS,
    FILE_FLAGS,
    GROUP_FLAGS,
    MODEL_FLAGS,
    Flag,
    add_settings_flags,
)
from busyhour.commands.shared.terminal import format_flag
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.settings import Settings

_FLAGS = (
    Flag("kafka.topics", list[str], "TOPIC", "--topic"),
    Flag("kafka.output_topic", str, "TOPIC"),
    Flag("kafka.group", str, "NAME"),
    Flag("kafka.listen", str, "HOST:PORT"),
    Flag("kafka.schema_registry", str, "URL"),
    Flag("kafka.schema_file", Path, "FILE"),
    Flag("kafka.schema_message", str, "NAME"),
    Flag("kafka.emit_since", str, "TIME"),
    Flag("kafka.rekey", bool),
    *CAPACITY_FLAGS,
    *GROUP_FLAGS,
    Flag("kafka.relearn", bool),
    Flag("kafka.accept_gap", bool),
)


@add_settings_flags(BROKER_FLAGS, _FLAGS, MODEL_FLAGS, ALARM_FLAGS, FILE_FLAGS)
def start_worker(
    settings: Settings,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once all that the topics hold is committed.")
    ] = False,
    history: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Past traffic, to warm new shards before they go live."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Say what the newest messages hold, and write nothing.")
    ] = False,
) -> None:
    """Forecast from Kafka to Kafka, exactly once. Start more workers to share the partitions."""
    if not settings.kafka.topics:
        raise InputError("no input topic is set: specify one with --topic")
    for path in history or ():
        if not path.exists():
            raise InputError(f"--history: there is no file {path}")
    if check:
        return _check_input_topics(settings)
    from busyhour.process.worker import run_worker

    run_worker(settings, until_idle, history or [], format_flag)


def _check_input_topics(settings: Settings) -> None:
    from busyhour.consumers.kafka.worker.check import check_topics
    from busyhour.consumers.kafka.worker.job import prepare_job

    samples = check_topics(prepare_job(settings.kafka, settings.model, settings.files))
    for sample in samples:
        print(*sample.describe(format_flag), sep="\n")
    if failed_topics := [sample.topic for sample in samples if not sample.accepted]:
        raise InputError(f"{failed_topics[0]} yields no records, or more than 10% are rejected")
