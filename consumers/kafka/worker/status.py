"""A worker's liveness and readiness, which /healthz and /readyz read from other threads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SLOW_SECONDS = 3.0
_STUCK_SECONDS = 600.0


class Status:
    """The worker's last reported readiness, and the start time of its pending broker request."""

    def __init__(self) -> None:
        self.report_readiness("starting")
        self._request_started_at: float | None = None

    def report_readiness(self, not_ready_reason: str | None) -> None:
        """Record a heartbeat and the current `not_ready_reason`, which is None when ready."""
        self._not_ready_reason, self._last_reported_at = not_ready_reason, time.monotonic()

    @contextmanager
    def track_request(self) -> Iterator[None]:
        """Time the enclosed broker request. The worker is not ready while it is overdue."""
        self._request_started_at = time.monotonic()
        try:
            yield
        finally:
            self._request_started_at = None

    def get_unhealthy_reason(self) -> str | None:
        """Return why the process needs a restart, or None. A Kafka outage is not a reason."""
        idle_seconds = time.monotonic() - self._last_reported_at
        return f"no progress for {idle_seconds:.0f} s" if idle_seconds > _STUCK_SECONDS else None

    def get_not_ready_reason(self) -> str | None:
        """Return why the worker is not processing records, or None if it is ready."""
        started_at = self._request_started_at
        if started_at is not None and time.monotonic() - started_at > _SLOW_SECONDS:
            return "Kafka is not responding"
        return self.get_unhealthy_reason() or self._not_ready_reason
