"""Status lines and progress, on standard error. Standard output is reserved for results."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from busyhour.stream.errors import Message, Setting, format_message

LOG_INTERVAL_SECONDS = 10.0


def format_flag(setting: Setting) -> str:
    """Return `setting` as a command-line flag: `--counter 64`."""
    flag = "--" + setting.name.replace("_", "-")
    return flag if setting.value is None else f"{flag} {shlex.quote(str(setting.value))}"


def print_status(message: Message) -> None:
    """Print `message` to standard error, with settings as flags and control characters escaped."""
    text = format_message(message, format_flag)
    escaped = (c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print("".join(escaped), file=sys.stderr, flush=True)


@contextmanager
def show_progress(
    description: str, total: float | None = None
) -> Iterator[Callable[[float], None]]:
    """Yield a callback that adds to the progress toward `total`, labelled `description`.

    A terminal shows a bar. A log gets a line every LOG_INTERVAL_SECONDS.
    """
    if not sys.stderr.isatty():
        yield _create_progress_logger(description, total)
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def _create_progress_logger(description: str, total: float | None) -> Callable[[float], None]:
    completed, last_log_time = 0.0, time.monotonic()

    def advance_progress(amount: float) -> None:
        nonlocal completed, last_log_time
        completed += amount
        if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            progress = f"{completed / total:.0%}" if total else f"{completed:,.0f}"
            print_status(f"{description}: {progress}")

    return advance_progress
