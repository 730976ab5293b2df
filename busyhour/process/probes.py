"""A worker's /metrics, /healthz and /readyz endpoints. No response contains a series id."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.worker.status import Status


@contextmanager
def serve_probes(
    listener: socket.socket,
    metrics: WorkerMetrics,
    status: Status,
    check_readiness: Callable[[], str | None] | None = None,
) -> Iterator[None]:
    """Serve the endpoints from a background thread for the duration of the context.

    Args:
        listener: A listening socket, which is closed on exit.
        metrics: The source of /metrics.
        status: The source of /healthz and /readyz.
        check_readiness: Returns why the worker is not ready, or None. It overrides `status`.
    """
    check_readiness = check_readiness or status.get_not_ready_reason
    checks = {"/healthz": status.get_unhealthy_reason, "/readyz": check_readiness}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):  # otherwise a client disconnect logs a traceback
                super().handle()

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                code, body = 200, generate_latest(metrics.registry)
            elif path in checks:
                reason = checks[path]()
                code, body = 503 if reason else 200, f"{reason or 'ok'}\n".encode()
            else:
                code, body = 404, b"try /metrics, /healthz or /readyz\n"
            self.send_response(code)
            self.send_header("content-type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
