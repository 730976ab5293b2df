"""The interface through which the engine delivers results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from busyhour.stream.records import Forecasts, ProcessResult


class Sink(Protocol):
    """Where results go."""

    def add_result(self, result: ProcessResult) -> None:
        """Consume `result`, the output of one batch of records. Results arrive in order."""


@dataclass
class ForecastSink:
    """Passes the forecasts to `on_forecasts`, counts them, and ignores the rest of each result."""

    on_forecasts: Callable[[Forecasts], None]
    forecast_count: int = 0

    def add_result(self, result: ProcessResult) -> None:
        """Pass on the forecasts of `result`."""
        self.add_forecasts(result.forecasts)

    def add_forecasts(self, forecasts: Forecasts) -> None:
        """Pass on `forecasts`, unless there are none."""
        if len(forecasts):
            self.forecast_count += len(forecasts)
            self.on_forecasts(forecasts)
