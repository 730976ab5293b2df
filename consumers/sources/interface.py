"""The interfaces through which the engine reads traffic, and its two simplest sources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from busyhour.consumers.sources.layout.columns import Layout
from busyhour.consumers.sources.reader import read_frame, read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings


class TrafficSource(Protocol):
    """Where traffic comes from."""

    def read(self, model: ModelSettings, *, daily: bool = False) -> Traffic:
        """Return the source's records.

        Args:
            model: The settings so far. `Traffic.model` adds the step and measures of the records.
            daily: Whether one record a day is accepted.
        """


class PolledSource(Protocol):
    """A source that keeps receiving traffic."""

    poll_seconds: float
    """The time to wait between polls."""
    has_independent_traffic: bool
    """Whether each `Traffic` is an input of its own, which may be invalid when the rest are not."""

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The position after the traffic that `poll` has yielded, as JSON values."""

    @checkpoint.setter
    def checkpoint(self, value: dict[str, Any]) -> None: ...

    def poll(self, model: ModelSettings) -> Iterator[Traffic]:
        """Yield the traffic after `checkpoint`, under the settings `model`."""


class SourceUnavailable(InputError):
    """A source cannot be reached now, but may be later."""


@dataclass(frozen=True)
class FileSource:
    """The files or directories `paths`, read as one input with the reader's `settings`."""

    paths: Sequence[Path]
    settings: FileSettings

    def read(self, model: ModelSettings, *, daily: bool = False) -> Traffic:
        """Return the files' records. `model` and `daily` are as in `TrafficSource.read`."""
        return read_traffic(self.paths, self.settings, model, daily=daily)


@dataclass
class FrameSource:
    """The table `frame`, read with the reader's `settings`. Reading sets `layout`."""

    frame: pl.DataFrame
    settings: FileSettings
    layout: Layout | None = None

    def read(self, model: ModelSettings, *, daily: bool = False) -> Traffic:
        """Return the frame's records. `model` and `daily` are as in `TrafficSource.read`."""
        traffic, self.layout = read_frame(self.frame, self.settings, model, daily=daily)
        return traffic
