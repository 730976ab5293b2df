"""Alarm rates on the real datasets."""

import polars as pl

from busyhour import Forecaster
from busyhour.stream.time.special_days import load_public_holidays
from tests.support.datasets import DATASETS

HOURS_PER_MONTH = 720
WARMUP = pl.duration(days=14)


def _drop_warmup_hours(traffic):
    timestamp = pl.col("timestamp")
    return traffic.filter(timestamp >= timestamp.min().over("series_id") + WARMUP)


def detect_alarms(traffic, name, **settings):
    """Return the drop and rise alarms that `traffic` raises after each series' warm-up.

    The model uses the calendar of the dataset `name`, and any further `settings`.
    """
    alarms = Forecaster(**DATASETS[name], **settings).update(traffic).alarms()
    hours = _drop_warmup_hours(traffic).select("series_id", raised="timestamp")
    return alarms.filter(pl.col("kind") != "silent").join(hours, on=hours.columns, how="semi")


def compute_monthly_rate(traffic, alarms):
    """Return the number of `alarms` per series-month of `traffic`, excluding the warm-up."""
    return len(alarms) / len(_drop_warmup_hours(traffic)) * HOURS_PER_MONTH


def compute_holiday_ratio(traffic, alarms, holiday_code):
    """Return daily `alarms` on holidays of `holiday_code` relative to other days in `traffic`."""
    days = _drop_warmup_hours(traffic)["timestamp"].dt.date().unique()
    holidays = [*load_public_holidays(holiday_code, range(days.min().year, days.max().year + 1))]
    is_holiday = days.is_in(holidays)
    is_holiday_alarm = alarms["raised"].dt.date().is_in(holidays)
    holiday_rate = is_holiday_alarm.sum() / is_holiday.sum()
    other_rate = (~is_holiday_alarm).sum() / (~is_holiday).sum()
    return holiday_rate / other_rate
