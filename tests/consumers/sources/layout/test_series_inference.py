"""Columns that look like an id or a series, and are neither."""

from datetime import timedelta

import pytest

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import build_csv, get_hourly_load, group_values_by_series


@pytest.mark.parametrize("name", ["", "interface"])
@pytest.mark.parametrize("poll_delay", [0, 7])
def test_empty_or_constant_id_column_is_skipped(read, name, poll_delay):
    def format_rows(timestamp, n):
        return "\n".join(
            f"{name},{router},{timestamp + timedelta(seconds=poll_delay * index)},{n + index}"
            for index, router in enumerate("abc")
        )

    traffic = read(build_csv("name,router,time,value", format_rows))
    assert (traffic.names, len(traffic.value)) == (["a", "b", "c"], 144)


def test_constant_id_column_is_skipped_in_table_sorted_by_series(read, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.sources.formats.table._CELLS_IN_SAMPLE", 1)
    first, second = (build_csv("", lambda t, n, r=r: f"x,{r},{t},{n}") for r in "ab")
    assert read("name,router,time,value" + first + second).names == ["a", "b"]


def test_constant_id_column_names_the_only_series(read):
    content = build_csv("cell,sky,time,value", lambda t, n: f"A17,{'xyz'[n % 3]},{t},{n}")
    assert read(content).names == ["A17"]


def test_empty_id_column_of_wide_table_is_skipped(read):
    traffic = read(build_csv("id,time,a,b", lambda t, n: f",{t},{n},7"))
    assert (traffic.names, traffic.report.format_problems()) == (["a", "b"], [])


@pytest.mark.parametrize("name", ["Total", "Gesamt", "network"])
def test_column_that_sums_its_row_is_not_read(read, name):
    def format_row(timestamp, n):
        north, south = get_hourly_load(n) + 0.14, 900.14 - 7 * n
        return f"{timestamp},{north:.1f},{north + south:.1f},{south:.1f}"

    content = build_csv(f"time,north,{name},south", format_row)
    traffic = read(content)
    assert traffic.names == ["north", "south"]
    assert f"the sum of the other columns: {name!r}" in traffic.report.describe()
    assert read(content, value_column=name).names == [name]


def test_total_that_is_not_the_row_sum_requires_a_setting(read):
    content = build_csv("time,a,b,Total", lambda t, n: f"{t},{n},5,{2 * n + 50}")
    with pytest.raises(InputError, match="'Total' may be the sum"):
        read(content)
    assert read(content, layout="series").names == ["Total", "a", "b"]


@pytest.mark.parametrize(("name", "base"), [("T2M", 15), ("x1", 60), ("PS", 1005)])
def test_weather_column_with_opaque_name_requires_a_setting(read, name, base):
    content = build_csv(
        f"time,calls,{name}", lambda t, n: f"{t},{get_hourly_load(n)},{base + n / 4}"
    )
    with pytest.raises(InputError, match=f"'{name}' may not be traffic"):
        read(content)


@pytest.mark.parametrize("header", ["A17,A18", "Milano,Smalltown", "DL (GB),UL (GB)"])
def test_small_series_is_not_taken_for_weather(read, header):
    content = build_csv(f"time,{header}", lambda t, n: f"{t},{get_hourly_load(n)},{n}")
    assert [*group_values_by_series(read(content))] == header.split(",")
