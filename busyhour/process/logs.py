"""Logging to standard error: one JSON line for each event, or plain text on a terminal."""

import json
import logging
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from string.templatelib import Template

from busyhour.stream.errors import InputError, Setting, format_keyword, format_message

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_REPEAT_SECONDS = 10.0


class LogFormatter(logging.Formatter):
    """Formats a record and its `extra` fields as one line.

    Args:
        as_text: Whether to write plain text instead of JSON.
        format_setting: Formats each `Setting` in a template or an `InputError`, whether that is
            the record's message, one of its arguments or an `extra` field.
    """

    def __init__(self, as_text: bool, format_setting: Callable[[Setting], str]) -> None:
        super().__init__()
        self._as_text, self._format_setting = as_text, format_setting

    def format(self, record: logging.LogRecord) -> str:
        """Return the log line of `record`."""
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), str(self._render_value(record.msg))
        if args := record.args:
            message %= tuple(map(self._render_value, args)) if isinstance(args, tuple) else args
        fields = {
            name: self._render_value(value)
            for name, value in vars(record).items()
            if name not in _STANDARD_FIELDS
        }
        if self._as_text:
            pairs = [f"{name}={json.dumps(value, default=str)}" for name, value in fields.items()]
            return " ".join([timestamp, level, repr(message)[1:-1], *pairs])
        event = {"time": timestamp, "level": level, "message": message}
        return json.dumps(event | fields, default=str)

    def _render_value(self, value: object) -> object:
        if isinstance(value, Template | InputError):
            return format_message(value, self._format_setting)
        return value


class _RateLimitFilter(logging.Filter):
    """Rate-limits each third-party logger: in an outage, Kafka clients log many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._suppressed_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("busyhour"):
            return True
        if time.monotonic() < self._suppressed_until.get(record.name, 0):
            return False
        self._suppressed_until[record.name] = time.monotonic() + _REPEAT_SECONDS
        return True


def start_logging(format_setting: Callable[[Setting], str] = format_keyword) -> None:
    """Send log records to standard error, formatting each `Setting` with `format_setting`.

    Third-party loggers stay at ERROR: at lower levels they log their options, including passwords.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(sys.stderr.isatty(), format_setting))
    handler.addFilter(_RateLimitFilter())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("busyhour").setLevel(logging.INFO)
