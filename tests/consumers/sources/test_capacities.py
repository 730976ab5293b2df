"""Capacity tables: units, columns and formats."""

import polars as pl
import pytest

from busyhour.consumers.inventory.capacities import load_matched_capacities, read_capacities
from busyhour.consumers.schema.id_matching import match_ids
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings


@pytest.fixture
def capacities(tmp_path):
    def read_text(text, **model):
        (path := tmp_path / "capacity.csv").write_text(text)
        return read_capacities(path, FileSettings(), ModelSettings(**model))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "cell,capacity\na,10 Gb/s\nb,500 Mb/s",
        "cell,Capacity (Gb/s)\na,10\nb,0.5",
        "cell,Capacity (Gb/s)\na,10\nb,500 Mb/s",
        "cell,capacity,unit\na,10,Gb/s\nb,500,Mb/s",
        "cell,capacity\na,10G\nb,500M",
        "cell,Capacity (Mb/s)\na,10G\nb,0.5K",
        "cell,capacity,unit\na,10,G\nb,500,M",
        "cell,capacity_gbps\na,10\nb,0.5",
        "cell,Capacity in Gbit/s\na,10\nb,0.5",
        "cell,capacity\n,Gb/s\na,10\nb,0.5",
        "cell,capacity\n-,[Gb/s]\na,10\nb,0.5",
    ],
)
@pytest.mark.parametrize("model", [{"unit": "Mb/s"}, {"measures": {"dl": {"unit": "Mb/s"}}}])
def test_capacity_unit_is_read_from_cell_column_or_header(capacities, text, model):
    assert capacities(text, **model) == {"a": 10_000, "b": 500}


def test_unitless_traffic_accepts_only_one_capacity_unit(capacities):
    assert capacities("cell,Capacity (Gb/s)\na,10") == {"a": 10}
    with pytest.raises(InputError, match="specify the traffic's unit"):
        capacities("cell,capacity,unit\na,10,Gb/s\nb,500,Mb/s")


def test_two_capacity_columns_are_rejected(capacities):
    with pytest.raises(InputError, match="could each be the column capacity"):
        capacities("cell,Capacity (DL),Capacity (UL)\na,10,2")


def test_workbook_numbers_need_no_decimal_setting(tmp_path):
    pl.DataFrame({"cell": ["e1", "b"], "capacity": [2.048, 2.5]}).write_excel(tmp_path / "c.xlsx")
    actual = read_capacities(tmp_path / "c.xlsx", FileSettings(decimal="comma"))
    assert actual == {"e1": 2.048, "b": 2.5}


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [("1G", "bit/s", 1e9), ("2T", "GB", 2000), ("1.5M", "calls", 1.5e6), ("2K", None, 2000)],
)
def test_bare_prefix_is_converted_to_traffic_unit(capacities, text, unit, expected):
    assert capacities(f"cell,capacity\na,{text}", unit=unit) == {"a": pytest.approx(expected)}


@pytest.mark.parametrize(("text", "unit"), [("1G", None), ("1G", "MB/s")])
def test_ambiguous_bare_prefix_is_rejected(capacities, text, unit):
    with pytest.raises(InputError, match="and no unit: write its unit"):
        capacities(f"cell,capacity\na,{text}", unit=unit)


@pytest.mark.parametrize(
    "text",
    [
        "cell,time,value,capacity\na,2025-05-14 01:00,5,20\na,2025-05-14 00:00,5,10\n"
        "a,2025-05-14 02:00,5,\nb,2025-05-13 00:00,5,7",
        "cell,date,capacity\na,14.05.2025,30\na,01.06.2025,20\nb,14.05.2025,7",
        "cell,date,hour,capacity\na,2025-05-14,10,20\na,2025-05-14,9,10\nb,2025-05-14,0,7",
    ],
)
def test_latest_capacity_applies(capacities, text):
    assert capacities(text) == {"a": 20, "b": 7}


def test_two_capacities_at_the_latest_time_are_rejected(capacities):
    with pytest.raises(InputError, match="assigns a two capacities"):
        capacities("cell,date,capacity\na,2025-05-14,1\na,2025-05-14,2")


@pytest.mark.parametrize(("rows", "column"), [("a,\nb,", "capacity"), (",1\n,2", "cell")])
def test_empty_column_is_rejected(capacities, rows, column):
    with pytest.raises(InputError, match=f"'{column}' is empty in every row"):
        capacities(f"cell,capacity\n{rows}")


@pytest.mark.parametrize(
    "text",
    [
        "series_id,capacity\nr1/Gi0/1,10",
        "series_id,capacity\nr1/Gi0%2F1,10",
        "device,port,capacity\nr1,Gi0/1,10",
    ],
)
def test_id_with_slashes_matches_escaped_series_id(tmp_path, text):
    (path := tmp_path / "capacity.csv").write_text(text)
    files = FileSettings(id_column=["device", "port"])
    actual = load_matched_capacities(path, files, ModelSettings(), ["r1/Gi0%2F1"])
    assert actual == ({"r1/Gi0%2F1": 10}, "")


def test_id_that_matches_two_series_is_rejected():
    with pytest.raises(InputError, match="may be 'a%2Fb/c' or 'a/b%2Fc'"):
        match_ids({"a/b/c": 1}, ["a/b%2Fc", "a%2Fb/c"], [], "capacities")


def test_rate_capacity_of_summed_records_requires_traffic_unit(capacities):
    text = "cell,Capacity (Mb/s)\na,1000"
    with pytest.raises(InputError, match=r"summed to hours.*unit='Mb/s'"):
        capacities(text, interval_minutes=15)
    assert capacities(text, interval_minutes=15, unit="Mb/s") == capacities(text) == {"a": 1000}
