"""Timeouts for library calls that can block indefinitely after a broker outage."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

_CLOSE_TIMEOUT_SECONDS = 2.0


def run_with_timeout[Result](timeout_seconds: float, call: Callable[[], Result]) -> Result:
    """Return the result of `call`, or raise TimeoutError after `timeout_seconds`.

    A call that times out continues in its daemon thread.
    """
    future: Future[Result] = Future()

    def run_call() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_call, daemon=True).start()
    return future.result(timeout_seconds)


def close_ignoring_errors(close: Callable[[], object]) -> None:
    """Call `close` with a timeout and ignore its errors: the broker expires what remains open."""
    with suppress(Exception):
        run_with_timeout(_CLOSE_TIMEOUT_SECONDS, close)
