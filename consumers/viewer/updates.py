"""Converts a shard's forecasts to the rows that decoding their messages would give."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.consumers.schema.forecast_message import LATEST_DTYPE, STORED_FIELDS
from busyhour.stream.records import Forecasts
from busyhour.stream.results.peaks import compute_forecast_columns
from busyhour.stream.results.store import Updates
from busyhour.stream.results.totals import CURVE_NAMES


def build_updates(
    shard: str,
    forecasts: Forecasts,
    level: float,
    capacity: Float64Array | None = None,
    grade_of_service: float | None = None,
) -> Updates:
    """Return the store's rows for the `forecasts` of `shard`.

    `level`, `capacity` and `grade_of_service` are as in `compute_peak_risk`.
    """
    columns = compute_forecast_columns(forecasts, level, capacity, grade_of_service)
    latest_fields = np.empty(len(forecasts), LATEST_DTYPE)
    for field in STORED_FIELDS:
        latest_fields[field.name] = columns[field.name]
    curves = np.stack([columns[name] for name in CURVE_NAMES], axis=1)
    return Updates(shard, columns["series_id"], latest_fields, curves)
