"""Times as the columns of result tables."""

import polars as pl

from busyhour.algorithms.kernels.array_types import Int64Array


def to_utc_times(seconds: Int64Array) -> pl.Series:
    """Return `seconds`, which count from 1970, as a column of UTC datetimes."""
    return pl.Series(seconds * 1_000_000).cast(pl.Datetime("us", "UTC"))
