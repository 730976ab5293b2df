"""What a partition has produced since its last commit."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from busyhour.consumers.kafka.input.dead_letters import DeadLetter
from busyhour.consumers.kafka.messages import KeyedMessages

_FORECASTS_PER_BATCH = 1000

Encoder = Callable[[slice], KeyedMessages]
"""Encodes a slice of the rows of one `Forecasts`."""


@dataclass
class Outbox:
    """A partition's uncommitted output."""

    consumed_count: int = 0
    forecasts: list[tuple[int, Encoder]] = field(default_factory=list)
    """The row count and the encoder of each batch."""
    dead_letters: list[DeadLetter] = field(default_factory=list)
    messages: list[tuple[str, KeyedMessages]] = field(default_factory=list)
    """Encoded messages, with their topic."""
    raised_alarm_counts: Counter[str] = field(default_factory=Counter)
    """The alarm openings among `messages`, by kind."""
    summary: bytes | None = None
    _forecast_bytes: int = 0

    @property
    def nbytes(self) -> int:
        """The size of the output, in bytes. Forecasts count once they have been encoded."""
        message_bytes = sum(len(value) for _, (_, values) in self.messages for value in values)
        dead_letter_bytes = sum(len(dead_letter.packed) for dead_letter in self.dead_letters)
        return self._forecast_bytes + message_bytes + dead_letter_bytes

    def add_messages(self, topic: str, messages: KeyedMessages) -> None:
        """Queue `messages` for `topic`."""
        if messages[0]:
            self.messages.append((topic, messages))

    def iter_forecast_messages(self) -> Iterator[KeyedMessages]:
        """Yield the forecast messages in batches, so that sending overlaps with encoding."""
        self._forecast_bytes = 0
        for row_count, encode in self.forecasts:
            for start in range(0, row_count, _FORECASTS_PER_BATCH):
                keys, values = encode(slice(start, start + _FORECASTS_PER_BATCH))
                self._forecast_bytes += sum(map(len, values))
                yield keys, values

    def __bool__(self) -> bool:
        return any(
            (self.consumed_count, self.forecasts, self.dead_letters, self.messages, self.summary)
        )
