from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from busyhour.stream.errors import InputError

ROME = ZoneInfo("Europe/Rome")


def build_local_csv(times):
    rows = [
        f"{timestamp.astimezone(ROME):%F %H:%M},{value}" for value, timestamp in enumerate(times)
    ]
    return "\n".join(["time,value", *rows])


@pytest.mark.parametrize("minutes", [60, 15])
@pytest.mark.parametrize("day", [(3, 31), (10, 27)])
def test_dst_transition_preserves_every_record(read, day, minutes):
    start = datetime(2024, *day, tzinfo=UTC) - timedelta(hours=6)
    times = [start + timedelta(minutes=minutes * step) for step in range(48)]
    traffic = read(build_local_csv(times), timezone="Europe/Rome", interval_minutes=minutes)
    assert traffic.to_frame()["timestamp"].to_list() == times
    assert traffic.value.tolist() == list(range(48))
    assert traffic.repeat_shift is None


def test_repeated_hour_with_empty_first_value_uses_second_occurrence(read):
    traffic = read("time,value\n2024-10-27 02:00,\n2024-10-27 02:00,5", timezone="Europe/Rome")
    assert traffic.to_frame()["timestamp"].to_list() == [datetime(2024, 10, 27, 1, tzinfo=UTC)]


def test_file_starting_in_repeated_hour_has_repeat_shift(read):
    traffic = read("time,value\n2024-10-27 02:00,4\n2024-10-27 03:00,5", timezone="Europe/Rome")
    assert traffic.repeat_shift.tolist() == [3600, 0]


def test_nonexistent_local_time_is_rejected(read):
    rows = "".join(f"2024-03-31 {hour}:00,1\n" for hour in range(24))
    traffic = read("time,value\n" + rows, timezone="Europe/Rome")
    assert len(traffic) == 23
    assert "the clocks skipped, such as '2024-03-31 2:00'" in traffic.report.describe()


def test_duplicate_in_repeated_hour_is_deduplicated(read):
    rows = "".join(f"2024-10-27 02:00,{value}\n" for value in (4, 4, 5))
    assert read("time,value\n" + rows, timezone="Europe/Rome").value.tolist() == [4, 5]


def test_zone_abbreviation_requires_matching_timezone(read):
    times = [datetime(2024, 10, 26, 20, tzinfo=UTC) + timedelta(hours=hour) for hour in range(12)]
    rows = "".join(
        f"{timestamp.astimezone(ROME):%F %T %Z},{timestamp.hour}\n" for timestamp in reversed(times)
    )
    traffic = read("time,value\n" + rows, timezone="Europe/Rome")
    assert traffic.to_frame()["timestamp"].to_list() == times
    assert traffic.value.tolist() == [timestamp.hour for timestamp in times]
    with pytest.raises(InputError, match=r"in CEST, which UTC does not use.*timezone"):
        read("time,value\n" + rows)
