"""Rate limiting for repeated log messages."""

import time

_INTERVAL_SECONDS = 60.0


class Throttle:
    """A rate limiter that allows one event a minute for each key."""

    def __init__(self) -> None:
        self._next_allowed_at: dict[str, float] = {}

    def try_acquire(self, key: str = "") -> bool:
        """Return whether an event for `key` is allowed now, and if so start a new interval."""
        if allowed := time.monotonic() >= self._next_allowed_at.get(key, 0.0):
            self._next_allowed_at[key] = time.monotonic() + _INTERVAL_SECONDS
        return allowed
