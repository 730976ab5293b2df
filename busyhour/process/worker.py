"""Runs a worker as a process, with logging, signal handlers and HTTP probes."""

import faulthandler
import logging
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING

from busyhour.consumers.kafka.clients.stalls import StallMonitor
from busyhour.consumers.kafka.input.dead_letters import REASONS
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.worker.status import Status
from busyhour.process.listen import bind_listener
from busyhour.process.logs import start_logging
from busyhour.process.probes import serve_probes
from busyhour.settings import Settings
from busyhour.stream.errors import Setting, format_keyword

if TYPE_CHECKING:
    from busyhour.consumers.sources.traffic import Traffic

log = logging.getLogger(__name__)


def run_worker(
    settings: Settings,
    until_idle: bool,
    history: Sequence[Path],
    format_setting: Callable[[Setting], str] = format_keyword,
) -> None:
    """Run a worker until SIGINT or SIGTERM, then log its totals.

    Args:
        settings: The Kafka, model and file settings.
        until_idle: Whether to stop once the group has committed the current backlog.
        history: Traffic files that warm-start new shards.
        format_setting: Formats each `Setting` in the log.
    """
    start_logging(format_setting)
    faulthandler.enable()  # prints a traceback if a C library crashes
    stop = _install_stop_handlers()
    metrics, status = WorkerMetrics(REASONS), Status()
    stall_monitor = StallMonitor(
        settings.kafka, [settings.kafka.dead_letter_topic, settings.kafka.evidence_topic]
    )
    metrics.registry.register(stall_monitor)

    def check_readiness() -> str | None:
        return stall_monitor.get_not_ready_reason() or status.get_not_ready_reason()

    metrics.ready.set_function(lambda: check_readiness() is None)

    def read_history() -> Traffic:
        from busyhour.consumers.sources.reader import read_traffic

        measures = settings.kafka.fields.value
        model = settings.model.model_copy(update={"changes": ()})  # each topic applies its own
        traffic = read_traffic(history, settings.files, model, measures=measures)
        log.info("%s", traffic.report.describe())
        return traffic

    with ExitStack() as stack:
        if settings.kafka.listen:
            listener = bind_listener(settings.kafka.listen)
            stack.enter_context(serve_probes(listener, metrics, status, check_readiness))
            host, port = listener.getsockname()[:2]
            log.info("serving /metrics, /healthz and /readyz", extra={"host": host, "port": port})
        # Imported late: the model is slow to import, and the probes must respond meanwhile.
        from busyhour.consumers.kafka.worker.job import prepare_job
        from busyhour.consumers.kafka.worker.loop import Worker
        from busyhour.consumers.kafka.worker.partition.history import History

        job = prepare_job(settings.kafka, settings.model, settings.files, settings.viewer.groups)
        worker = Worker(job, metrics, status, History(job, read_history) if history else None)
        stack.enter_context(stall_monitor.run_in_background())
        worker.run(stop, until_idle)
    counts = {}
    for family in metrics.registry.collect():
        name = family.name.removeprefix("busyhour_")
        if name in ("records", "forecasts", "dead_letters"):
            totals = (sample.value for sample in family.samples if sample.name.endswith("_total"))
            counts[name] = int(sum(totals))
    log.info("stopped", extra=counts | {"output_topic": settings.kafka.output_topic})


def _install_stop_handlers() -> Event:
    """Return an event that the first signal sets. A second signal kills the process, safely."""
    stop, signal_numbers = Event(), (signal.SIGINT, signal.SIGTERM)

    def handle_signal(*_: object) -> None:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
        # Set from another thread: the signal may have interrupted this one inside the event's lock.
        Thread(target=stop.set).start()

    for signal_number in signal_numbers:
        signal.signal(signal_number, handle_signal)
    return stop
