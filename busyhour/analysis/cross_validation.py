"""Rolling-origin forecasts beside the traffic that followed them."""

from numbers import Integral

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.analysis.history import roll_up_hourly
from busyhour.consumers.engine import Engine
from busyhour.consumers.sinks.interface import ForecastSink
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Message
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.records import NEVER
from busyhour.stream.results.forecasts import build_forecast_table
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_COLUMNS = ("series_id", "timestamp", "origin", "value", "forecast", "lower", "upper")


def compute_cross_validation(
    traffic: Traffic, windows: int, step: int
) -> tuple[pl.DataFrame, Message]:
    """Return a row for each series, origin and observed hour ahead, and a summary of rejections.

    Args:
        traffic: The records.
        windows: The number of origins. The last one's horizon ends with the traffic.
        step: Hours from one origin to the next.
    """
    for name, count in ("windows", windows), ("step", step):
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a positive integer, not {count!r}")
    model, hourly = traffic.model, roll_up_hourly(traffic, traffic.model)
    span_hours = model.horizon + step * (windows - 1)
    available_hours = int(np.ptp(hourly.time)) // SECONDS_PER_HOUR if len(hourly) else 0
    if span_hours > available_hours:
        raise InputError(
            f"{windows:,} windows with a step of {step:,} and a horizon of {model.horizon} need "
            f"over {span_hours:,} hours of traffic, but the input has {available_hours + 1:,}"
        )
    last_origin = int(hourly.time[-1]) // SECONDS_PER_HOUR - model.horizon
    origin_hours = last_origin - step * np.arange(windows)

    def select_origins(hours: ClosedHours) -> Int64Array:
        return np.where(np.isin(hours.times // SECONDS_PER_HOUR, origin_hours), -NEVER, NEVER)

    engine = Engine(model)
    tables: list[pl.DataFrame] = []
    sink = ForecastSink(lambda chunk: tables.append(build_forecast_table(chunk, [model.level])))
    engine.process_traffic(traffic, sink, select_origins)
    engine.finish_input(sink, select_origins)
    if not tables:
        raise InputError("no series has a record at any of the origins")
    table = pl.concat(tables).join(hourly.to_frame(), on=["series_id", "timestamp"])
    table = table.unique(_COLUMNS[:3], keep="last").sort("series_id", "origin", "timestamp")
    return table.select(_COLUMNS), engine.rejections.to_message()
