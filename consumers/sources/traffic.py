"""The reader's result: validated records, sorted, with times in UTC."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.times import get_current_hour_end, to_wall_clocks
from busyhour.consumers.sources.read_report import ReadReport
from busyhour.stream.records import EARLIEST_TIME, Records
from busyhour.stream.results.groups import Groups
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.columns import to_utc_times
from busyhour.stream.zones import load_zone

BATCH_SIZE = 65_536


@dataclass(frozen=True)
class Traffic:
    """Valid records, one for each series and time, sorted by time and then by series id."""

    names: list[str]
    series: NDArray[np.int32]
    time: NDArray[np.int64]
    value: NDArray[np.float64]
    repeat_shift: NDArray[np.int32] | None
    report: ReadReport
    model: ModelSettings
    """The configured model settings, with the inferred interval and measures."""
    hourly: bool = False
    """Whether each record covers a full hour, although the model's interval is shorter."""
    read_at: int = field(default_factory=get_current_hour_end)
    """The upper bound of the records' send times, in Unix seconds."""
    source_end: int = EARLIEST_TIME
    """If this is one page of a backlog, the time at which the backlog ends."""
    groups: Groups = field(default_factory=dict)
    """The groups that the source itself declares, as Prometheus's labels do."""
    capacities: Mapping[str, float] = field(default_factory=dict)
    """The capacities that the source itself declares, by series id."""

    def __len__(self) -> int:
        return len(self.time)

    def iter_batches(self, size: int = BATCH_SIZE) -> Iterator[Records]:
        """Yield the records in order, in batches of at most `size`."""
        for start in range(0, len(self), size):
            part = slice(start, start + size)
            shift = None if self.repeat_shift is None else self.repeat_shift[part]
            columns = self.series[part], self.time[part], self.value[part], shift
            sent = np.full(len(columns[0]), self.read_at)
            yield Records(self.names, *columns, sent=sent, hourly=self.hourly)

    def to_frame(self) -> pl.DataFrame:
        """Return the records as the columns `series_id`, `timestamp` and `value`."""
        return pl.DataFrame(
            {
                "series_id": pl.Series(self.names, dtype=pl.String).gather(self.series),
                "timestamp": to_utc_times(self.time),
                "value": self.value,
            }
        )


def to_local_times(seconds: NDArray[np.int64], timezone: str) -> pl.Series:
    """Convert Unix `seconds` to naive local datetimes in `timezone`."""
    local_seconds = to_wall_clocks(seconds, load_zone(timezone))
    return pl.Series(local_seconds * 1_000_000).cast(pl.Datetime("us"))
