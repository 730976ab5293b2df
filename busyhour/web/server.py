"""Runs the viewer's HTTP server in a background thread."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol, RequestResponseCycle

from busyhour.consumers.kafka.clients.stalls import StallMonitor
from busyhour.consumers.viewer.view import View
from busyhour.process.listen import bind_listener, parse_listen
from busyhour.web.app import create_app
from busyhour.web.auth import load_required_token

_MAX_CONNECTIONS = 256
_IDLE_TIMEOUT_SECONDS = 5


class _IdleTimeoutProtocol(H11Protocol):
    """Closes a connection that does not send a request's complete headers in time.

    uvicorn's own timeout starts only after a response, and any received byte cancels it.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timer()

    def on_response_complete(self) -> None:
        self._start_idle_timer()  # first: the base class may start a pipelined request
        super().on_response_complete()

    def _start_idle_timer(self) -> None:
        self.loop.call_later(_IDLE_TIMEOUT_SECONDS, self._close_if_idle, self.cycle)

    def _close_if_idle(self, previous_request: RequestResponseCycle | None) -> None:
        if self.cycle is previous_request:
            self.transport.close()


@contextmanager
def serve_in_background(
    view: View,
    timezone: str | None = None,
    simulated: bool = False,
    stall_monitor: StallMonitor | None = None,
) -> Iterator[str]:
    """Serve until the block ends, and yield the page's URL.

    Args:
        view: The state to serve. Its settings give the address and the token.
        timezone: The zone to display; None for that of the workers.
        simulated: Whether the page labels the traffic as simulated.
        stall_monitor: Adds stalled output topics to the readiness probe and the metrics.
    """
    host, _ = parse_listen(view.settings.listen)
    token = load_required_token(view.settings, host)
    config = uvicorn.Config(
        create_app(
            view, token=token, timezone=timezone, simulated=simulated, stall_monitor=stall_monitor
        ),
        log_config=None,
        access_log=False,
        lifespan="off",
        http=_IdleTimeoutProtocol,
        ws="none",
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    with bind_listener(view.settings.listen) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
