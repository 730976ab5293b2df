"""The same raw rows, as a file, as JSON messages and from Python, give the same records."""

import csv
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from busyhour import Forecaster
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.settings import Fields
from busyhour.consumers.schema.times import from_wall_clock, from_wall_clocks
from busyhour.consumers.sources.reader import read_frame, read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings

COLUMNS = ["series_id", "timestamp", "value"]
# The variants of each id. The first is the normalized form.
NAMES = [
    ["a", "a ", " a", "a\xa0", "\ta"],
    ["Café 7", "Cafe\u0301 7", "Café\xa07 "],
    ["17", " 17"],
    ["x/y", "x/y "],
    ["007"],
]
TIME_FORMATTERS = [
    lambda local: local.isoformat(),
    lambda local: f"{local.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
    lambda local: f"{local:%Y-%m-%d %H:%M}",
    lambda local: f"{local:%Y%m%d%H}",
    lambda local: int(f"{local:%Y%m%d%H}"),
    lambda local: f"{local:%Y%m%d%H%M}",
    lambda local: int(f"{local:%Y%m%d%H%M%S}"),
    lambda local: local.timestamp() - 0.002,
    *(lambda local, n=n: int(local.timestamp()) * 1000**n for n in range(4)),
    lambda local: str(int(local.timestamp()) * 1000),
]


def to_sorted_rows(records):
    names = [records.names[number] for number in records.series]
    return sorted(zip(names, records.time.tolist(), records.value.tolist(), strict=True))


def capture_update_one_records(rows, zone):
    forecaster, seen = Forecaster(timezone=zone), []
    process = forecaster._engine.shard.process_records
    forecaster._engine.shard.process_records = lambda records, *rest: (
        seen.extend(to_sorted_rows(records)) or process(records, *rest)
    )
    for row in rows:
        forecaster.update_one(*row)
    return sorted(seen)


@settings(derandomize=True, max_examples=60, deadline=None, database=None, phases=[Phase.generate])
@given(
    data=st.data(),
    zone=st.sampled_from(["UTC", "Europe/Rome", "America/Vancouver", "Pacific/Auckland"]),
    # The second spans the start of daylight saving time in Europe.
    start=st.sampled_from(
        [datetime(2025, 4, 7, 11, tzinfo=UTC), datetime(2025, 3, 30, tzinfo=UTC)]
    ),
    format_time=st.sampled_from(TIME_FORMATTERS),
)
def test_file_kafka_frame_and_update_one_give_same_records(
    tmp_path_factory, data, zone, start, format_time
):
    rows, expected = [], []
    for hour in range(4):
        instant = start + timedelta(hours=hour)
        for variants in NAMES:
            value = data.draw(st.integers(0, 10**9)) / 16
            timestamp = format_time(instant.astimezone(ZoneInfo(zone)))
            rows.append((data.draw(st.sampled_from(variants)), timestamp, value))
            expected.append((variants[0], int(instant.timestamp()), value))
    expected.sort()
    model, path = ModelSettings(timezone=zone), tmp_path_factory.mktemp("rows") / "rows.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    messages = [json.dumps(dict(zip(COLUMNS, row, strict=True))).encode() for row in rows]
    frame = pl.DataFrame(rows, schema=COLUMNS, orient="row")

    assert to_sorted_rows(read_traffic([path], FileSettings(), model)) == expected
    assert to_sorted_rows(Decoder(Fields(), zone).decode(messages).records) == expected
    assert to_sorted_rows(read_frame(frame, FileSettings(), model)[0]) == expected
    assert capture_update_one_records(rows, zone) == expected


@pytest.mark.parametrize("zone", ["Europe/Rome", "America/Havana", "America/Santiago"])
def test_from_wall_clocks_matches_scalar_conversion(zone):
    wall_times = 1_704_067_200 + 1800 * np.arange(48 * 366)
    expected = [list(from_wall_clock(wall, ZoneInfo(zone))) for wall in wall_times.tolist()]
    assert from_wall_clocks(wall_times, ZoneInfo(zone)).T.tolist() == expected


SUMMER_INSTANT = int(datetime(2025, 7, 14, 8, tzinfo=UTC).timestamp())
VALID_TIMES = [
    "2025-07-14T08:00:00Z",
    "2025-07-14t08:00:00z",
    "2025-07-14 10:00:00",
    "2025-07-14 10:00:00.000000+02:00",
    "2025-07-14T13:30+0530",
    "2025-07-14 00:00:00 -0800",
    "20250714T080000Z",
    "2025-W29-1T10:00",
    "2025071410",
    "202507141000",
    "1752480000",
    "1752480000000",
    "2025-07-14 10:00 CEST",
    "2025-07-14 09:00 CET",
    "2025-07-14 10:00:00CEST",
    "2025-07-14 8:00 UTC",
    "2025-07-14 08:00 GMT",
    "2025-07-14 09:00 GMT+1",
    "2025-07-14T10:00:00+02:00[Europe/Rome]",
    "2025-07-14 10:00 DST",
    "2025/7/14 10:00",
    "2025.07.14 10.00",
    "2025-07-14  10h00",
    "2025-07-14_10:00",
    "2025年7月14日 10:00",
    "14-Jul-25 10:00",
    "14th July 2025 at 10am",
    "Monday, July 14, 2025 10:00:00 AM",
    "Mon, 14 Jul 2025 08:00:00 GMT",
    "2025-07-14 10:00 - 11:00",
    "2025-07-14 10:00 to 2025-07-14 11:00",
    "2025-07-14T08:00:00Z/PT1H",
]
INVALID_TIMES = [
    "2025-07-14 10:00 PDT",
    "2025-03-30 02:30",  # a nonexistent local time
    "2025-03-30 02:30:00",
    "30 Mar 2025 02:30",
    "2025-02-30 10:00:00",
    "2025-07-14 25:00",
    "2025-07-14 13:00 PM",
    "1825-07-14 10:00",
    "9999-12-31 23:59:59",
    "10:00",
    "soon",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [*((text, [SUMMER_INSTANT]) for text in VALID_TIMES), *((text, []) for text in INVALID_TIMES)],
)
def test_file_and_kafka_parse_or_reject_time_identically(tmp_path, text, expected):
    row, zone, path = ["a", text, 1], "Europe/Rome", tmp_path / "rows.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, row])
    files = FileSettings(time_column="timestamp", separator=",")
    decoded = Decoder(Fields(), zone).decode(
        [json.dumps(dict(zip(COLUMNS, row, strict=True))).encode()]
    )

    assert decoded.records.time.tolist() == expected
    if expected:
        assert read_traffic([path], files, ModelSettings(timezone=zone)).time.tolist() == expected
    else:
        assert [rejection.reason for rejection in decoded.rejections] == ["bad_time"]
        with pytest.raises(InputError, match=r"no readable time|clocks skipped"):
            read_traffic([path], files, ModelSettings(timezone=zone))


def test_frame_with_reused_layout_gives_same_records():
    first, second = (
        pl.DataFrame({"cell": ["b", "a"], "time": datetime(2025, 7, 14, hour), "load": [1.5, 2.5]})
        for hour in (7, 8)
    )
    _, layout = read_frame(first, FileSettings(), ModelSettings())
    traffic, _ = read_frame(second, FileSettings(), ModelSettings(), layout=layout)
    assert to_sorted_rows(traffic) == [("a", SUMMER_INSTANT, 2.5), ("b", SUMMER_INSTANT, 1.5)]
