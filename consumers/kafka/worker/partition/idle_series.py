"""Detects series that have stopped reporting, by wall-clock time."""

import time
from collections.abc import Iterable


class IdleSeriesTracker:
    """Reports a series once, after a full period without records follows a period with one.

    Args:
        period_seconds: The length of a period.
        recent_names: The series to treat as seen in the previous period.
    """

    def __init__(self, period_seconds: float, recent_names: Iterable[str]) -> None:
        self._period_seconds = period_seconds
        self._period_started_at = time.monotonic()
        self._seen: set[str] = set()
        self._previously_seen = set(recent_names)

    def record_arrival(self, names: Iterable[str]) -> None:
        """Mark the series `names` as seen in the current period."""
        self._seen.update(names)

    def pop_idle_series(self) -> list[str]:
        """Return the newly idle series and start a new period, if the current one has elapsed."""
        if time.monotonic() - self._period_started_at < self._period_seconds:
            return []
        idle_names = self._previously_seen - self._seen
        self._period_started_at = time.monotonic()
        self._previously_seen, self._seen = self._seen, set()
        return list(idle_names)
