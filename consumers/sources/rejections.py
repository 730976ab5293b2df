"""A summary of the records that a shard rejected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from busyhour.consumers.sources.read_report import format_timestamp
from busyhour.stream.errors import InputError, Message, format_message, join_messages
from busyhour.stream.records import Reason, Rejection
from busyhour.stream.settings import ModelSettings


@dataclass
class RejectionSummary:
    """How many records a shard rejected, with the first rejection for each reason."""

    counts: Counter[Reason] = field(default_factory=Counter)
    first_by_reason: dict[Reason, Rejection] = field(default_factory=dict)
    stale_series: set[str] = field(default_factory=set)
    """The series that have no forecast because their last record is too old."""

    def add_rejections(self, rejections: list[Rejection]) -> None:
        """Count `rejections`."""
        for rejection in rejections:
            self.counts[rejection.reason] += rejection.count
            self.first_by_reason.setdefault(rejection.reason, rejection)

    def describe(self) -> str:
        """Return `to_message()` as text, for logs and reports."""
        return format_message(self.to_message())

    def to_message(self) -> Message:
        """Return a line for each reason; "" if nothing was rejected."""
        lines: list[Message] = []
        for reason, first in self.first_by_reason.items():
            count = self.counts[reason]
            lead = f"Rejected {count:,} of the records, such as" if count else "Check"
            time = format_timestamp(first.time)
            lines.append(t"{lead} {first.series_id} at {time}: {reason.explanation}")
        if self.stale_series:
            lines.append(
                f"No forecast for {len(self.stale_series):,} stale series, such as "
                f"{min(self.stale_series)}: their records end over four days before the others'"
            )
        return join_messages("\n", lines)


def reject_undeclared_counters(
    counters: Sequence[str], names: Sequence[str], model: ModelSettings
) -> None:
    """Raise InputError if most series of a measure look like undeclared counters.

    Args:
        counters: The ids of the series that look like counters.
        names: The ids of all series.
        model: Knows the measures.
    """
    if not counters:
        return
    counter_counts = Counter(model.split_id(name)[1] for name in counters)
    series_counts = Counter(model.split_id(name)[1] for name in names)
    for name in counters:
        measure = model.split_id(name)[1]
        if 2 * counter_counts[measure] > series_counts[measure]:
            raise InputError(t"{name}: {Reason.CUMULATIVE.explanation}")
