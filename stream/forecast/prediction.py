"""The prediction kernel: each forecast is emitted, retained for training, or both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper, jit_kernel_no_alloc
from busyhour.algorithms.kernels.lanes import load, prefetch_line, select_min, store_lanes
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.cold_start import forecast_first_day, widen_unseen_hours
from busyhour.stream.forecast.distribution import write_curves
from busyhour.stream.forecast.explanation import explain_busy_hour
from busyhour.stream.forecast.model import (
    ABOVE,
    Model,
    compute_band_edges,
    cube_lanes,
    forecast_day,
    record_terms,
)
from busyhour.stream.forecast.peak.estimate import (
    compute_peak_quantiles,
    estimate_peak,
    has_dropped_below,
)
from busyhour.stream.forecast.sampling import ForecastRequests
from busyhour.stream.records import Source
from busyhour.stream.series.features import Features
from busyhour.stream.series.outliers import get_max_valid_root
from busyhour.stream.series.prefetching import prefetch_features
from busyhour.stream.series.state.state import LEVEL, SCALARS
from busyhour.stream.time.hours import HOURS_PER_DAY


class ForecastBuffers(NamedTuple):
    """The prediction kernel's output buffers, with one row per emitted hour."""

    curves: Float32Array
    """Shape (curves, rows, days ahead * 24), in the order defined in `distribution.py`."""
    next_day: Float32Array
    peak_quantiles: Float32Array
    down: NDArray[np.bool_]
    regime: NDArray[np.int32]
    source: NDArray[np.uint8]
    busy_parts: Float32Array
    # These two are inputs: the multipliers of the bands to write, and each row's maximum.
    bands: Float32Array
    max_values: Float32Array


@jit_helper
def _write_sample_metadata(
    sample: StructuredRow,
    row: StructuredRow,
    features: StructuredRow,
    day_ahead: int,
    age_days: int,
) -> None:
    store_lanes(sample.descriptor, 0, load(features.descriptor, 0))
    sample.slot = row.slot
    sample.origin = row.hour
    sample.day_ahead = day_ahead
    sample.created_day = age_days
    sample.level, sample.age = features.running[SCALARS, LEVEL], features.age
    sample.max_valid_root = get_max_valid_root(features)


@jit_inline_helper
def _write_next_day(
    output: ForecastBuffers,
    row: int,
    sample: StructuredRow,
    day_model: StructuredRow,
    feature_row: StructuredRow,
) -> None:
    median, max_value = load(sample.median, 0), output.max_values[row]
    store_lanes(output.next_day, (row, 0), select_min(cube_lanes(median), max_value))
    store_lanes(
        output.next_day,
        (row, 1),
        cube_lanes(compute_band_edges(sample, day_model.deciles, median)[ABOVE]),
    )
    store_lanes(
        output.peak_quantiles,
        row,
        select_min(compute_peak_quantiles(sample, day_model, feature_row), max_value),
    )
    output.down[row] = has_dropped_below(feature_row, tuning.DOWN_SHARE)


@jit_helper
def _write_constant(output: ForecastBuffers, row: int, day_ahead: int, value: float) -> None:
    value = min(value, output.max_values[row])
    for curve in range(len(output.curves)):
        store_lanes(output.curves, (curve, row, day_ahead * HOURS_PER_DAY), value)
    for curve in range(2):
        store_lanes(output.next_day, (row, curve), value)
    store_lanes(output.peak_quantiles, row, value)


@jit_kernel_no_alloc
def predict(
    model: Model,
    calendar: StructuredArray,
    logs: StructuredArray,
    samples: StructuredArray,
    rows: StructuredArray,
    features: Features,
    memberships: StructuredArray,
    requests: ForecastRequests,
    output: ForecastBuffers,
) -> None:
    """Compute the requested forecasts for a batch of closed hours.

    Args:
        model: The shard's model weights.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        logs: The stage's one-row `LOG` table.
        samples: The `SAMPLE` buffer, to which samples are appended. Its last row is scratch.
        rows: The batch's `CLOSED_HOUR` rows.
        features: The features of each row.
        memberships: The `MEMBERSHIP` of each row.
        requests: Which rows to emit and to sample.
        output: Receives the emitted forecasts.
    """
    log, output_row = logs[0], 0
    is_trained = log.days >= tuning.MIN_TRAINING_DAYS
    for row_index in range(len(rows)):
        if not requests.day_masks[row_index]:
            continue
        row = rows[row_index]
        feature_row = features.rows[row_index]
        is_emitted = requests.emitted[row_index]
        regime = memberships[row_index].regime[0] if is_trained else -1
        source = Source.MODEL if is_trained else Source.SEASONAL_BLEND
        sampled_days = (
            requests.sampled[row_index] if feature_row.age and not feature_row.constant else 0
        )
        for day_ahead in range(len(model.days)):
            is_retained = sampled_days >> day_ahead & 1 and log.samples < len(samples) - 1
            if not (is_emitted or is_retained):
                continue
            sample = samples[log.samples if is_retained else len(samples) - 1]
            if feature_row.constant:
                source = Source.CONSTANT
                _write_constant(output, output_row, day_ahead, row.value)
                continue
            if feature_row.age:
                window = features.windows[row_index, day_ahead]
                hour_of_week = calendar[row.hour].of_week
                forecast_day(
                    sample,
                    model,
                    day_ahead,
                    memberships[row_index],
                    window,
                    feature_row,
                    hour_of_week,
                )
                if widen_unseen_hours(sample, model.days[day_ahead], feature_row):
                    source = Source.UNSEEN_HOURS
                if is_emitted and not day_ahead:
                    explain_busy_hour(output.busy_parts[output_row], sample, window)
            else:
                regime = forecast_first_day(
                    sample, model, day_ahead, feature_row, row.hour, calendar
                )
                source = Source.REGIME_SHAPE if regime >= 0 else Source.RECENT_LEVEL
            day_model = model.days[day_ahead]
            if not day_ahead:
                next_index = min(row_index + 1, len(rows) - 1)
                if requests.day_masks[next_index]:  # the remaining work is already in the cache
                    prefetch_features(features.rows[next_index], features.windows, next_index)
                    prefetch_line(memberships, next_index)
                estimate_peak(sample, day_model, feature_row)
            if is_retained:
                record_terms(sample, model, day_ahead, memberships[row_index])
                _write_sample_metadata(sample, row, feature_row, day_ahead, log.days)
                log.samples += 1
            if is_emitted:
                bands, max_value = output.bands[day_ahead], output.max_values[output_row]
                write_curves(
                    output.curves,
                    output_row,
                    day_ahead,
                    sample,
                    day_model,
                    bands,
                    max_value,
                    feature_row.week_mean,
                )
                if not day_ahead:
                    _write_next_day(output, output_row, sample, day_model, feature_row)
        if is_emitted:
            output.regime[output_row], output.source[output_row] = regime, source.value
            output_row += 1
