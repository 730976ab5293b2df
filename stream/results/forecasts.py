"""Forecasts as a table with a row for each series, origin and horizon."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from busyhour.stream.records import Forecasts, Source
from busyhour.stream.results.levels import iter_band_columns
from busyhour.stream.time.columns import to_utc_times
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_SOURCES = pl.Series([source.label for source in Source])
_ROWS_PER_CHUNK = 250_000


def build_forecast_table(forecasts: Forecasts, levels: Sequence[float]) -> pl.DataFrame:
    """Return the table of `forecasts`. `levels` are those of their bands, in percent."""
    origins = forecasts.origin
    row_count, horizon = forecasts.forecast.shape
    row_indices = pl.Series(np.repeat(np.arange(row_count, dtype=np.uint32), horizon))
    steps = np.arange(1, horizon + 1, dtype=np.int32)
    extra_bands = zip(
        [*iter_band_columns(levels)][2:], forecasts.further_bands.swapaxes(0, 1), strict=True
    )
    return pl.DataFrame(
        {
            "series_id": get_series_ids(forecasts).gather(row_indices),
            "origin": to_utc_times(np.repeat(origins, horizon)),
            "timestamp": to_utc_times((origins[:, None] + SECONDS_PER_HOUR * steps).ravel()),
            "horizon": np.tile(steps, row_count),
            "forecast": forecasts.forecast.ravel(),
            "lower": forecasts.lower.ravel(),
            "upper": forecasts.upper.ravel(),
            "regime": np.repeat(forecasts.regime, horizon),
            "source": _SOURCES.gather(np.repeat(forecasts.source, horizon)),
            "mean": forecasts.mean.ravel(),
        }
        | {name: edge.ravel() for name, edge in extra_bands}
    )


def iter_forecast_tables(forecasts: Forecasts, levels: Sequence[float]) -> Iterator[pl.DataFrame]:
    """Yield `build_forecast_table(forecasts, levels)` in chunks of bounded size."""
    step = _ROWS_PER_CHUNK // forecasts.forecast.shape[1]
    for start in range(0, len(forecasts), step):
        yield build_forecast_table(forecasts.select_rows(slice(start, start + step)), levels)


def get_series_ids(forecasts: Forecasts) -> pl.Series:
    """Return the series id of each row of `forecasts`."""
    codes, inverse = np.unique(forecasts.series, return_inverse=True)
    names = [forecasts.names[index] for index in codes.tolist()]
    return pl.Series(names, dtype=pl.String).gather(inverse)
