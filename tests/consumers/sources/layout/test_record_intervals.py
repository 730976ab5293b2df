"""Each record counts for its own interval, under a type that is declared or evident."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from busyhour.analysis.history import roll_up_hourly
from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import START, group_values_by_series
from tests.support.traffic import make_daily_traffic


def format_records(records, name="value"):
    """Return CSV text of `records`, each a cell, the seconds since `START` and a value."""
    rows = (f"{cell},{START + timedelta(seconds=s):%F %T},{value}" for cell, s, value in records)
    return "\n".join([f"cell,time,{name}", *rows])


def build_polls(first_hour, stop_hour, step, value, cell="a"):
    return [(cell, time, value) for time in range(3600 * first_hour, 3600 * stop_hour, step)]


def get_hourly_values(traffic):
    return group_values_by_series(roll_up_hourly(traffic, traffic.model))


@pytest.mark.parametrize("first_hour", [None, 1])
@pytest.mark.parametrize(
    "segments",
    [
        [(48, 900), (4, 3600)],
        [(200, 3600), (6, 900)],
        [(24, 900), (24, 3600), (24, 300)],
        [(24, 900), (24, 600)],
    ],
)
@pytest.mark.parametrize("name", ["bytes", "bitrate"])
def test_change_of_step_keeps_hourly_values(read, segments, name, first_hour):
    files, start = [], 0
    for hour_count, step in segments:
        polls = build_polls(start, start + hour_count, step, step if name == "bytes" else 3600)
        shift = step * bool(first_hour)
        files.append(format_records([(c, time + shift, v) for c, time, v in polls], name))
        start += hour_count
    traffic = read(*files, first_hour=first_hour)
    assert get_hourly_values(traffic) == {"a": pytest.approx([3600] * start)}


def test_missing_hourly_records_beside_quarter_hours_stay_missing(read):
    hourly = [poll for n, poll in enumerate(build_polls(24, 48, 3600, 40)) if n not in (8, 10, 22)]
    traffic = read(format_records(build_polls(0, 24, 900, 10) + hourly))
    assert get_hourly_values(traffic) == {"a": [40] * 45}


def test_series_with_different_steps_are_read_together(read):
    polls = [build_polls(0, 2, 30, 4, cell) for cell in "bcd"]
    traffic = read(format_records(sum(polls, build_polls(0, 2, 15, 2))))
    assert (traffic.report.series_count, traffic.report.record_count) == (4, 1200)
    assert get_hourly_values(traffic) == {cell: [480, 480] for cell in "abcd"}
    assert "720 records have a longer interval" in traffic.report.describe()


def test_omitted_zero_counts_are_restored(read):
    counts = np.random.default_rng(0).poisson(0.5, (72, 12))
    counts[0, 0] = counts[-1, -1] = 1
    content = format_records([("a", 300 * n, c) for n, c in enumerate(counts.flat) if c], "calls")
    traffic = read(content)
    assert get_hourly_values(traffic) == {"a": counts.sum(axis=1).tolist()}
    assert "counts as zero" in traffic.report.describe()
    assert sum(get_hourly_values(read(content, missing="unknown"))["a"]) > 2 * counts.sum()


def test_unknown_type_is_required_only_for_subhourly_records(read):
    quarters = format_records(build_polls(0, 4, 900, 500), "load")
    with pytest.raises(InputError, match=r"'load' does not specify.*measure_type='rate'"):
        read(quarters, value_column="load")
    traffic = read(quarters, value_column="load", measure_type="rate")
    assert get_hourly_values(traffic) == {"a": [500] * 4}
    assert len(read(format_records(build_polls(0, 4, 3600, 500), "load"), value_column="load")) == 4


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("util_ratio", 0.6, ("utilisation", 1)),
        ("util_ratio", 60, ("utilisation", 100)),
        ("PRB usage", 250, ("rate", None)),
    ],
)
def test_inferred_maximum_fits_values(read, name, value, expected):
    traffic = read(format_records(build_polls(0, 4, 3600, value), name), value_column=name)
    measure = traffic.model.resolve_measure()
    assert (measure.measure_type, measure.maximum) == expected


def test_counter_above_its_width_is_rejected(read):
    polls = [("a", 900 * n, 8 * (n * 600_000_000 % 2**32)) for n in range(40)]
    with pytest.raises(InputError, match=r"exceed 2\^32"):
        read(format_records(polls), counter=32)


@pytest.mark.parametrize(
    ("factors", "is_incomplete"),
    [
        ([0.5] * 8, True),
        ([0.5], True),
        ([1] * 8, False),
        ([0] * 8, False),
        ([0.5] * 3 + [1] * 5, False),
    ],
)
def test_partly_filled_last_hour_is_rejected(read, factors, is_incomplete):
    matrix = make_daily_traffic(200, len(factors))[0]
    matrix[-1] *= factors
    records = [(f"c{cell}", 3600 * hour, value) for (hour, cell), value in np.ndenumerate(matrix)]
    traffic = read(format_records(records))
    assert len(traffic) == matrix.size - is_incomplete * len(factors)
    assert ("as incomplete" in traffic.report.describe()) == is_incomplete


@pytest.mark.parametrize("minutes", [15, 60])
def test_newest_first_local_times_match_oldest_first(read, minutes):
    utc_times = pl.datetime_range(
        datetime(2024, 10, 26, 20), datetime(2024, 10, 27, 5), f"{minutes}m", eager=True
    )
    local_times = utc_times.dt.convert_time_zone("Europe/Rome").dt.strftime("%F %T")
    rows = [f"{cell},{time},{n + 2}" for n, time in enumerate(local_times) for cell in "ab"]
    traffic = read("\n".join(["cell,time,value", *rows[::-1]]), timezone="Europe/Rome")
    assert group_values_by_series(traffic) == {
        cell: [*range(2, len(utc_times) + 2)] for cell in "ab"
    }
