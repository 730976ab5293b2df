"""The summary of a read: sources, counts and rejected records."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from busyhour.stream.errors import Message, format_message, join_messages
from busyhour.stream.records import MAX_VALUE


class SkipReason(Enum):
    """The reason that the reader rejected a record."""

    NO_VALUE = "no value"
    A_WORD = "a word that is not a number"
    NOT_A_NUMBER = "a value that is not a number"
    BAD_VALUE = f"a value outside 0 to {MAX_VALUE:g}"
    NO_ID = "no series id"
    BAD_TIME = "no readable time"
    SKIPPED_TIME = "a time that the clocks skipped"
    SUSPECT = "a flag that marks the value as suspect"
    DUPLICATE = "the same series, time and value as another"
    REPLACED = "a later value for the same series and time"


@dataclass
class ReadReport:
    """Counts, time range (Unix seconds), notes and rejections of one read."""

    sources: list[str] = field(default_factory=list)
    """A line for each file: its name and the columns used."""
    record_count: int = 0
    series_count: int = 0
    first_time: int = 0
    last_time: int = 0
    interval_minutes: float = 60
    missing_count: int = 0
    """Intervals with no record, between each series' first and last."""
    empty_series: str = ""
    """The formatted list of series that have no valid record."""
    incomplete_hour: str = ""
    """The warning on a last hour that was rejected as incomplete."""
    notes: list[Message] = field(default_factory=list)
    """Further information, such as the unit of the values."""
    id_columns: list[str] = field(default_factory=list)
    """The columns that made the ids of the last table."""
    decimal: str | None = None
    """The decimal mark of the last table that showed one."""
    skipped_counts: Counter[SkipReason] = field(default_factory=Counter)
    examples: dict[SkipReason, str] = field(default_factory=dict)

    def add_skipped(self, reason: SkipReason, count: int, example: str) -> None:
        """Count `count` records as rejected for `reason`, keeping the reason's first `example`."""
        self.skipped_counts[reason] += count
        self.examples.setdefault(reason, example)

    def describe(self) -> str:
        """Return the text of `build_summary`, with settings spelled as Python keywords."""
        return format_message(self.build_summary())

    def build_summary(self) -> Message:
        """Return a multi-line summary: sources, counts, time range, notes and rejections."""
        lines: list[Message] = [f"Read {source}" for source in self.sources[:5]]
        if len(self.sources) > 5:
            lines.append(f"Read {len(self.sources) - 5:,} more files")
        step = format_interval(60 * self.interval_minutes)
        gaps = f"{self.missing_count:,} missing" if self.missing_count else "no gaps"
        lines.append(
            f"{self.record_count:,} records of {self.series_count:,} series, {step} "
            f"from {format_timestamp(self.first_time)} "
            f"to {format_timestamp(self.last_time)}, {gaps}"
        )
        return join_messages("\n", [*lines, *self.notes, *self.format_problems()])

    def format_problems(self) -> list[str]:
        """Return a line for each rejection reason, and one for series with no valid record."""
        lines = [
            f"Rejected {count:,} with {reason.value}, such as {self.examples[reason]}"
            for reason, count in self.skipped_counts.items()
        ]
        empty_series = self.empty_series and f"No record is left of {self.empty_series}"
        return [*lines, *filter(None, [self.incomplete_hour, empty_series])]


def format_interval(seconds: float) -> str:
    """Return an interval of `seconds` as text, such as "every 15 minutes"."""
    seconds = round(seconds / 86_400) * 86_400 if seconds > 2 * 86_400 else round(seconds)
    size, unit = (60, "minute") if seconds % 60 == 0 else (1, "second")
    if seconds > 3600 and seconds % 3600 == 0:
        size, unit = (86_400, "day") if seconds % 86_400 == 0 else (3600, "hour")
    return f"every {unit}" if seconds == size else f"every {seconds // size} {unit}s"


def format_timestamp(time: int) -> str:
    """Return `time`, in Unix seconds, as ISO 8601 in UTC, omitting zero seconds."""
    return f"{np.datetime64(int(time), 's')}Z".replace(":00Z", "Z")
