"""`busyhour simulate`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import (
    BROKER_FLAGS,
    Cells,
    Days,
    Partitions,
    Topic,
    add_settings_flags,
)
from busyhour.commands.shared.signals import exit_on_signal
from busyhour.commands.shared.terminal import print_status, show_progress

if TYPE_CHECKING:
    from busyhour.settings import Settings

_POLL_SECONDS = 5


@add_settings_flags(BROKER_FLAGS)
def run_simulate(
    settings: Settings,
    topic: Topic,
    partitions: Partitions = None,
    cells: Cells = 500,
    days: Days = 28,
    once: Annotated[bool, typer.Option("--once", help="Exit after sending the history.")] = False,
) -> None:
    """Send a simulated network's traffic to Kafka: its history, then each hour as it ends."""
    with exit_on_signal():
        from busyhour.consumers.kafka.publish import Publisher
        from busyhour.simulator import Network

        # Traffic is a function of the hour, so a restart only repeats what was sent before.
        network = Network(cells, recurring_faults=True)
        next_hour = network.to_hour(time.time()) - 24 * days
        with Publisher(settings.kafka, topic, partitions) as publisher:
            while True:
                if (pending_hours := network.to_hour(time.time()) - next_hour) > 0:
                    with show_progress("Sending", pending_hours) as advance:
                        for records in network.iter_batches(next_hour, pending_hours):
                            publisher.send(records, network.capacity)
                            advance(len(records) / cells)
                    next_hour += pending_hours
                    print_status(
                        f"Sent {pending_hours:,} h of traffic for {cells:,} simulated cells "
                        f"to {topic}."
                    )
                if once:
                    return
                time.sleep(_POLL_SECONDS)
