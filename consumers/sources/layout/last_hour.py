"""Detection of an hourly export that was made before its last hour ended."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.sources.read_report import format_timestamp
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.measures import Measure
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

_MIN_DAYS, _MAX_DAYS = 3, 14
_MAX_SAMPLED_SERIES = 200
_MAX_FRACTION = 0.7
"""A last hour with more of its expected traffic is taken as complete."""
_MIN_FRACTION_OF_FEW_SERIES = 0.2
"""With one or two series, a last hour with less is more probably an outage."""
_MIN_DEVIATIONS = 6
"""The last hour's decrease in logarithms, as a multiple of the earlier hours' mean deviation."""


def drop_incomplete_hour(traffic: Traffic, measures: list[Measure]) -> Traffic:
    """Return hourly `traffic` without the volumes of its last hour, if that is partly filled.

    Such an hour is low in all series at once, by far more than the usual noise. `measures` has
    the resolved measure of each series.
    """
    is_volume = np.array([measure.rollup == "sum" and not measure.counter for measure in measures])
    last_time = int(traffic.time[-1])
    if last_time - traffic.time[0] < _MIN_DAYS * HOURS_PER_DAY * SECONDS_PER_HOUR:
        return traffic
    if not is_volume.any() or not (fraction := _estimate_filled_fraction(traffic, is_volume)):
        return traffic
    keep = (traffic.time <= last_time - SECONDS_PER_HOUR // 2) | ~is_volume[traffic.series]
    traffic.report.incomplete_hour = (
        f"Rejected {len(keep) - keep.sum():,} in the last hour, {format_timestamp(last_time)}, "
        f"as incomplete: it has about {fraction:.0%} of the expected traffic. "
        "If the export is complete, the whole network has lost traffic"
    )
    traffic.report.record_count = int(keep.sum())
    traffic.report.last_time = int(traffic.time[keep][-1])
    shifts = traffic.repeat_shift
    return replace(
        traffic,
        series=traffic.series[keep],
        time=traffic.time[keep],
        value=traffic.value[keep],
        repeat_shift=None if shifts is None else shifts[keep],
    )


def _estimate_filled_fraction(traffic: Traffic, is_volume: NDArray[np.bool_]) -> float | None:
    """Return the last hour's fraction of its expected traffic, or None if the hour is complete."""
    last_time = traffic.time[-1]
    first_time = last_time - _MAX_DAYS * HOURS_PER_DAY * SECONDS_PER_HOUR
    rows = slice(int(np.searchsorted(traffic.time, first_time)), None)
    is_sampled = np.zeros_like(is_volume)
    is_sampled[np.flatnonzero(is_volume)[:: 1 + is_volume.sum() // _MAX_SAMPLED_SERIES]] = True
    mask = is_sampled[traffic.series[rows]] & (traffic.value[rows] > 0)
    age, change = pl.col("age"), pl.col("change")
    hours = (
        pl.LazyFrame(
            {
                "series": traffic.series[rows][mask],
                "age": np.rint((last_time - traffic.time[rows][mask]) / SECONDS_PER_HOUR),
                "level": np.log(traffic.value[rows][mask]),
            }
        )
        .sort("series", maintain_order=True)
        .with_columns(change=pl.col("level").diff())
        .filter(age.diff() == -1, pl.col("series").diff() == 0)
        .with_columns(change - change.median().over("series", age % HOURS_PER_DAY))
        .group_by("age")
        .agg(change.median(), upper=change.quantile(0.75, "higher"), series_count=pl.len())
        .sort("age")
        .collect()
    )
    if len(hours) < _MIN_DAYS * HOURS_PER_DAY or hours["age"][0]:
        return None
    changes, series_counts = hours["change"].to_numpy(), hours["series_count"].to_numpy()
    fraction = float(np.exp(changes[0]))
    is_incomplete = (
        fraction < _MAX_FRACTION
        and hours["upper"][0] < changes[0] / 8  # at least three quarters of the series are low
        and -changes[0] > _MIN_DEVIATIONS * np.abs(changes[1:]).clip(0, -changes[0] / 2).mean()
        and 2 * series_counts[0] > series_counts.max()
        and (series_counts[0] > 2 or fraction > _MIN_FRACTION_OF_FEW_SERIES)
    )
    return fraction if is_incomplete else None
