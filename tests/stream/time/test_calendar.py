from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from busyhour.stream.errors import InputError
from busyhour.stream.events import Event
from busyhour.stream.settings import ModelSettings
from busyhour.stream.snapshot import dump_shard, load
from busyhour.stream.state.holiday_names import rename_estimated_days
from busyhour.stream.time.calendar import compute_checksum
from busyhour.stream.time.special_days import build_special_days, load_public_holidays
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    forecast_matrix,
    make_shard,
    records_from_matrix,
    to_epoch_seconds,
)


def make_local_times(start, hours, zone="UTC"):
    return [
        datetime.fromtimestamp(start + h * SECONDS_PER_HOUR, ZoneInfo(zone)) for h in range(hours)
    ]


def make_office_table(times, closed=(), opened=(), series=4):
    """Return traffic that is high from 09:00 to 17:00 on working days."""
    working = [t.date() in opened or (t.weekday() < 5 and t.date() not in closed) for t in times]
    clean = np.array(
        [10 + 90 * (w and 9 <= t.hour < 17) for t, w in zip(times, working, strict=True)]
    )
    return clean[:, None] * np.exp(
        0.05 * np.random.default_rng(0).normal(size=(len(times), series))
    )


def get_noon_forecast(forecasts, times, day):
    """Return the mean noon forecast for `day`, from the preceding midnight."""
    origin = next(h for h, t in enumerate(times) if t.date() == day) - 1
    return forecasts.forecast[origin, :, 12].mean()


@pytest.mark.parametrize(
    "change", [to_epoch_seconds(2024, 3, 31, 1), to_epoch_seconds(2024, 10, 27, 1)]
)
def test_peak_keeps_local_hour_across_dst_change(change):
    start = change - 3 * HOURS_PER_WEEK * SECONDS_PER_HOUR
    times = make_local_times(start, 5 * HOURS_PER_WEEK, "Europe/Rome")
    clean = np.array([[20 + 100 * np.exp(-abs(t.hour - 20))] for t in times])
    table = clean * np.exp(0.03 * np.random.default_rng(0).normal(size=clean.shape))
    forecasts = forecast_matrix(table, start, timezone="Europe/Rome")
    assert np.diff(forecasts.origin[:, 0]).tolist() == [SECONDS_PER_HOUR] * (len(times) - 1)
    for origin in range(3 * HOURS_PER_WEEK - 2 * HOURS_PER_DAY, 5 * HOURS_PER_WEEK - HOURS_PER_DAY):
        np.testing.assert_allclose(
            forecasts.forecast[origin, 0], clean[origin + 1 :][:HOURS_PER_DAY, 0], rtol=0.1
        )
    assert abs(forecasts.anomaly[2 * HOURS_PER_WEEK :]).max() < 1


def test_first_holiday_is_forecast_as_sunday_without_affecting_later_days():
    start, liberation = to_epoch_seconds(2024, 3, 4), date(2024, 4, 25)
    times = make_local_times(start, 10 * HOURS_PER_WEEK)
    table = make_office_table(times, closed={date(2024, 4, 1), liberation, date(2024, 5, 1)})
    forecasts = forecast_matrix(table, start, holidays="IT")
    assert get_noon_forecast(forecasts, times, liberation) < 20
    for later in (date(2024, 4, 8), date(2024, 5, 9)):
        assert get_noon_forecast(forecasts, times, later) == pytest.approx(100, rel=0.08)
    assert get_noon_forecast(forecast_matrix(table, start), times, liberation) > 80


def test_make_up_sunday_is_forecast_as_working_day():
    start, sunday = to_epoch_seconds(2024, 8, 12), date(2024, 9, 29)
    times = make_local_times(start, 8 * HOURS_PER_WEEK)
    closed = {date(2024, 9, 16), date(2024, 9, 17)}
    forecasts = forecast_matrix(
        make_office_table(times, closed, {date(2024, 9, 14), sunday}), start, holidays="CN"
    )
    assert get_noon_forecast(forecasts, times, sunday) == pytest.approx(100, rel=0.15)


def test_event_effect_is_retained_for_over_a_year():
    start, fairs = to_epoch_seconds(2024, 1, 1), [date(2024, 2, 7), date(2025, 3, 12)]
    times = make_local_times(start, 64 * HOURS_PER_WEEK)
    table = make_office_table(times, series=2) * [[4 if t.date() in fairs else 1] for t in times]
    forecasts = forecast_matrix(
        table, start, events=tuple(Event(name="fair", start=day) for day in fairs)
    )
    assert get_noon_forecast(forecasts, times, fairs[0]) < 120
    assert get_noon_forecast(forecasts, times, fairs[1]) > 250
    assert get_noon_forecast(forecasts, times, fairs[1] + timedelta(7)) == pytest.approx(
        100, rel=0.1
    )


def test_adjacent_and_season_days_have_stable_names():
    italy, china = (build_special_days(code, (), range(2024, 2026)) for code in ("IT", "CN"))
    assert italy[date(2024, 4, 26)].name == "bridge day"
    assert italy[date(2024, 4, 30)].name == "eve of a holiday"
    assert italy[date(2024, 12, 30)].name == italy[date(2025, 12, 30)].name
    assert china[date(2024, 2, 10)].name == china[date(2025, 1, 29)].name == "Lunar New Year +0"


def test_unknown_holiday_calendar_raises_input_error():
    with pytest.raises(InputError, match="no holiday calendar for 'XX'"):
        make_shard(holidays="XX")


def test_friday_weekend_gives_same_forecasts_as_saturday_weekend():
    start = to_epoch_seconds(2024, 10, 7)
    table = make_office_table(make_local_times(start, 2 * HOURS_PER_WEEK))
    italy = forecast_matrix(table, start, holidays="IT")
    arabia = forecast_matrix(table, start - HOURS_PER_DAY * SECONDS_PER_HOUR, holidays="SA")
    np.testing.assert_allclose(arabia.forecast, italy.forecast, rtol=1e-3)


def test_restored_shard_keeps_weekday_offset_when_country_changes():
    start = to_epoch_seconds(2024, 9, 30)
    table = make_office_table(make_local_times(start, 3 * HOURS_PER_WEEK))
    first = make_shard()
    first.process_records(records_from_matrix(table[: 2 * HOURS_PER_WEEK], start))
    second = load(dump_shard(first), ModelSettings(holidays="SA")).shard
    rest = records_from_matrix(
        table[2 * HOURS_PER_WEEK :], start + 2 * HOURS_PER_WEEK * SECONDS_PER_HOUR
    )
    assert_forecasts_equal(
        second.process_records(rest).forecasts, first.process_records(rest).forecasts
    )


def test_holiday_name_is_unchanged_when_date_is_estimated():
    holidays = load_public_holidays("PK", range(2024, 2030))
    exact, estimated = (
        min(d for d in holidays.get_named("Eid al-Adha") if d.year == y) for y in (2024, 2029)
    )
    assert holidays[estimated] == f"{holidays[exact]} (estimated)"
    days = build_special_days("PK", (), range(2024, 2030))
    assert days[exact].name == days[estimated].name
    holiday_keys = np.array([[0, compute_checksum(f"{holidays[estimated]} 1")]], np.uint32)
    rename_estimated_days(holiday_keys, "PK")
    assert holiday_keys.tolist() == [[0, compute_checksum(days[exact].name)]]


@pytest.mark.parametrize("code", ["RU", "EG", "RS", "PK", "IT", "UY"])
def test_christmas_season_requires_holiday_on_25_december(code):
    days = build_special_days(code, (), range(2025, 2027))
    assert any(day.name == "Christmas +4" for day in days.values()) == (code in ("IT", "UY"))


def test_mixed_case_subdivision_is_accepted():
    assert build_special_days("DE-Augsburg", (), range(2025, 2026))[date(2025, 8, 8)].one_off


def test_year_without_holidays_logs_warning(caplog):
    for code in "UA", "IT":
        make_shard(holidays=code).process_records(
            records_from_matrix(np.ones((3, 1)), to_epoch_seconds(2025, 3, 3))
        )
    assert caplog.messages == [
        "The calendar of UA has no holidays in 2025: list any days off in the events setting"
    ]
