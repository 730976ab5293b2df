"""Invalid timestamps, time zones and polled counters, on the real broker."""

import zoneinfo
from importlib.resources import files

import polars as pl

from busyhour.stream.zones import load_zone
from tests.support.cli import run_cli
from tests.support.kafka_harness import format_hour, make_message

CELLS = [f"c{number}" for number in range(20)]


def test_clock_errors_are_dead_letters_and_valid_records_are_forecast(harness):
    def get_clock_error(cell, hour):
        year_2000 = -25 * 8760 * (cell == 0 and 10 <= hour < 40)
        return year_2000 + 14 * 24 * (cell < 12 and hour == 50) + 24 * (cell == 19 and hour == 55)

    sent = [(cell, hour, get_clock_error(cell, hour)) for hour in range(60) for cell in range(20)]
    harness.send(
        make_message(CELLS[cell], hour + error_hours, 5.0) for cell, hour, error_hours in sent
    )
    harness.run()
    correct = [
        (CELLS[cell], format_hour(hour)) for cell, hour, error_hours in sent if not error_hours
    ]
    assert [(m["series_id"], m["origin"]) for m in harness.read_forecast_messages()] == correct
    reasons = {
        int(dead_letter["offset"]): dead_letter["reason"]
        for dead_letter in harness.read_dead_letters()
    }
    assert reasons == {
        offset: "too_late" if error_hours < 0 else "ahead_of_clock"
        for offset, (_, _, error_hours) in enumerate(sent)
        if error_hours
    }


def test_timestamps_later_than_send_time_are_rejected(harness):
    harness.send(make_message("a", hour + 70 * 8760 * (5 <= hour < 35), 5.0) for hour in range(40))
    harness.run()
    assert [m["origin"] for m in harness.read_forecast_messages()] == [
        format_hour(h) for h in (*range(5), *range(35, 40))
    ]
    assert len(harness.read_dead_letters()) == 30


def test_five_minute_counter_polls_are_summed_by_hour(harness):
    polls = [poll for poll in range(37) if poll != 17]
    harness.send(make_message("a", (4 + 5 * poll) / 60, (10**9 * poll) % 2**32) for poll in polls)
    harness.run(model={"interval_minutes": 5, "counter": 32})
    hours = {m["origin"]: m["actual"] for m in harness.read_forecast_messages()}
    assert hours == {format_hour(hour): 12e9 for hour in range(3)}


def test_file_and_topic_use_same_time_zone_database(harness, tmp_path):
    """The system zone file is replaced by one that still ends DST in November 2026."""
    (tmp_path / "America").mkdir()
    stale = (files("tzdata") / "zoneinfo/America/Los_Angeles").read_bytes()
    (tmp_path / "America/Vancouver").write_bytes(stale)
    message = {"series_id": "a", "timestamp": "2026-12-15T12:00", "value": 5}
    pl.DataFrame([message]).write_csv(tmp_path / "in.csv")
    harness.send([("a", message)])
    load_zone.cache_clear()
    zoneinfo.ZoneInfo.clear_cache()
    zoneinfo.reset_tzpath([tmp_path])
    try:
        harness.run(model={"timezone": "America/Vancouver"})
        flags = "--timezone", "America/Vancouver", "--out", tmp_path / "out.csv"
        run_cli("forecast", tmp_path / "in.csv", *flags)
    finally:
        zoneinfo.reset_tzpath()
    assert harness.read_forecast_messages()[0]["origin"] == "2026-12-15T19:00:00Z"
    assert pl.read_csv(tmp_path / "out.csv")["origin"][0] == "2026-12-15T19:00:00+00:00"
