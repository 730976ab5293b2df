"""Signal handling for the commands that run until they are stopped."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """Exit the block without an error on Ctrl-C or SIGTERM."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def stop_on_signal() -> Iterator[Event]:
    """Yield an event that Ctrl-C or SIGTERM sets. A second signal exits the block at once."""
    stop = Event()

    def handle_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    previous_handlers = {
        n: signal.signal(n, handle_signal) for n in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with suppress(KeyboardInterrupt):
            yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
