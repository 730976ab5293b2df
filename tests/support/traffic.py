"""Synthetic traffic for shard tests. A matrix has shape (hours, series), with NaN for a gap."""

from dataclasses import fields, replace
from datetime import UTC, datetime

import numpy as np

from busyhour.stream.records import NEVER, Forecasts, Records, concat_forecasts
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard

SECONDS_PER_HOUR, HOURS_PER_DAY, HOURS_PER_WEEK = 3600, 24, 168


def to_epoch_seconds(*parts):
    """Return the Unix time of the UTC `datetime` whose arguments are `parts`."""
    return int(datetime(*parts, tzinfo=UTC).timestamp())


MONDAY = to_epoch_seconds(2024, 1, 8)


def make_shard(retire=True, **settings):
    """Create a shard with the model `settings`. `retire` enables eviction of stale series."""
    return Shard(ModelSettings(**settings), retire)


def make_daily_traffic(hours, series=1, noise=0.05, seed=0, peak=20):
    """Return a noisy matrix with a daily cycle, and the same matrix without noise.

    Args:
        hours: Number of rows.
        series: Number of columns.
        noise: Standard deviation of the log-normal noise.
        seed: Seed of the random generator.
        peak: Hour of the day with the highest traffic.
    """
    rng = np.random.default_rng(seed)
    wave = 100 + 70 * np.cos((np.arange(hours) - peak) * 2 * np.pi / HOURS_PER_DAY)
    noiseless = wave[:, None] * rng.uniform(0.5, 2, series)
    return noiseless * np.exp(noise * rng.normal(size=noiseless.shape)), noiseless


def make_office_traffic(hours, series=1, noise=0.08, seed=0):
    """Return matrices like `make_daily_traffic`, but with low traffic at weekends.

    `hours`, `series`, `noise` and `seed` have the same meaning. The first hour is a Monday's.
    """
    rng, hour = np.random.default_rng(seed), np.arange(hours)
    weekend = hour % HOURS_PER_WEEK >= 5 * HOURS_PER_DAY
    daily_peak = np.exp(-np.square((hour % HOURS_PER_DAY - np.where(weekend, 16, 13)) / 4) / 2)
    profile = 20 + np.where(weekend, 35, 100) * daily_peak
    noiseless = profile[:, None] * rng.uniform(0.5, 2, series)
    return noiseless * np.exp(noise * rng.normal(size=noiseless.shape)), noiseless


def records_from_matrix(matrix, start=MONDAY, step=SECONDS_PER_HOUR):
    """Convert `matrix` to records, with rows `step` seconds apart from the Unix time `start`."""
    rows, series = np.nonzero(~np.isnan(matrix))
    names = [f"s{number}" for number in range(matrix.shape[1])]
    return Records(names, series.astype(np.int32), start + rows * step, matrix[rows, series])


def records_from_tuples(*triples, start=MONDAY):
    """Convert `triples` of (name, hours after the Unix time `start`, value) to records."""
    names = list(dict.fromkeys(name for name, _, _ in triples))
    return Records(
        names,
        np.array([names.index(name) for name, _, _ in triples], np.int32),
        np.array([start + round(hours * SECONDS_PER_HOUR) for _, hours, _ in triples], np.int64),
        np.array([value for _, _, value in triples], np.float64),
    )


def slice_records(source, first, stop):
    """Return the records of `source` from index `first` up to, but excluding, `stop`."""
    row_slice = slice(first, stop)
    return Records(
        source.names, source.series[row_slice], source.time[row_slice], source.value[row_slice]
    )


def forecast_matrix(matrix, start=MONDAY, **settings):
    """Return forecasts of `matrix`, with each field shaped (hours, series, ...).

    `matrix` has no gaps and begins at the Unix time `start`. `settings` configure the model.
    """
    forecasts = make_shard(**settings).process_records(records_from_matrix(matrix, start)).forecasts
    columns = (getattr(forecasts, field.name) for field in fields(Forecasts)[1:])
    return Forecasts(forecasts.names, *(c.reshape(*matrix.shape, *c.shape[1:]) for c in columns))


def compute_relative_error(forecasts, noiseless, origins):
    """Return the WAPE of `forecasts` against `noiseless` in the day after each of `origins`."""
    actual = np.stack([noiseless[origin + 1 : origin + 1 + HOURS_PER_DAY].T for origin in origins])
    return abs(forecasts.forecast[list(origins)] - actual).sum() / actual.sum()


def assert_forecasts_equal(left, right):
    """Assert that `left` and `right`, each a `Forecasts` or a list of them, are identical."""
    left, right = (
        concat_forecasts(side, ()) if isinstance(side, list) else side for side in (left, right)
    )
    assert [left.names[code] for code in left.series] == [right.names[c] for c in right.series]
    for field in fields(Forecasts)[2:]:
        np.testing.assert_array_equal(
            getattr(left, field.name), getattr(right, field.name), err_msg=field.name
        )


def detect_alarms(matrix, start=MONDAY, **settings):
    """Return the final state of each alarm of `matrix`, in the order raised.

    Times are hours after the Unix time `start`. `settings` configure the model.
    """
    shard = make_shard(**settings)
    alarm_events = [
        *shard.process_records(records_from_matrix(matrix, start), NEVER).alarms,
        *shard.get_open_alarms(),
    ]
    latest_events = {(alarm.series_id, alarm.kind, alarm.raised): alarm for alarm in alarm_events}
    return to_hour_offsets(latest_events.values(), start)


def to_hour_offsets(alarms, start=MONDAY):
    """Return `alarms` with their times converted to hours after the Unix time `start`."""

    def get_hour_offsets(alarm):
        times = {name: getattr(alarm, name) for name in ("start", "raised", "end")}
        return {name: time and (time - start) // SECONDS_PER_HOUR for name, time in times.items()}

    return [replace(alarm, **get_hour_offsets(alarm)) for alarm in alarms]
