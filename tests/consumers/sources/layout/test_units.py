import polars as pl
import pytest

from busyhour.consumers.inventory.capacities import read_capacities
from busyhour.consumers.schema.values import parse_value
from busyhour.consumers.sources.layout.parsing.numbers import parse_numbers
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from tests.consumers.sources.samples import HOURS, build_csv, group_values_by_series


def build_value_csv(header, *cells, times=HOURS):
    return build_csv(
        f"time;{header}", lambda timestamp, n: f"{timestamp};{cells[n]}", times[: len(cells)]
    )


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (build_value_csv("a", "950", "2.49 K", "1.5M"), {}, [950, 2490, 1.5e6]),
        (build_value_csv("a", "633 Mb/s", "1.25 Gb/s", "0", "500 kbit/s"), {}, [633, 1250, 0, 0.5]),
        (build_value_csv("a", "633 Mb/s", "1.273 Gb/s"), {}, [633, 1273]),
        (build_value_csv("a", "1,25 GB", "1.234,5 MB"), {}, [1250, 1234.5]),
        (build_value_csv("a", "500 Mb/s", "125 MB/s", "2"), {"unit": "Gbit/s"}, [0.5, 1, 2]),
        (build_value_csv("a (GB)", "500 MB", "2", "1.5 K"), {}, [0.5, 2, 1500]),
        (build_value_csv("a (GB)", "2"), {"measures": {"a": {"unit": "MB"}}}, [2000]),
        (build_value_csv("a (KBPS)", "2000", "1 MBps"), {"unit": "Mb/s"}, [2, 8]),
        (build_value_csv("a;Unit", "900;MB", "1.5;GB"), {}, [900, 1500]),
        (build_value_csv("a;Unit", "900;Bytes", "800;Bytes"), {}, [900, 800]),
    ],
)
def test_measure_is_converted_to_one_unit(read, content, options, expected):
    assert read(content, **options).value.tolist() == pytest.approx(expected)


def test_differing_header_units_convert_to_first(read):
    later = build_value_csv("cell;Volume (MB)", "a;500", times=HOURS[1:])
    traffic = read(build_value_csv("cell;Volume (GB)", "a;2"), later)
    assert group_values_by_series(traffic) == {"a": [2, 0.5]}
    assert "Values are in GB" in traffic.report.describe()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["5 Mb/s", "7"], "no unit.*unit"), (["5 Mb/s", "7 MB"], "in 'Mb/s', 'MB'")],
)
def test_incompatible_units_are_rejected(read, cells, cause):
    with pytest.raises(InputError, match=cause):
        read(build_value_csv("a", *cells))


def test_volume_with_configured_rate_unit_is_rejected(read):
    content = build_value_csv("DL (GB);speed (Mb/s)", "2;500")
    with pytest.raises(InputError, match=r"DL.*in GB.*MEASURE=UNIT"):
        read(content, unit="Gb/s")
    traffic = read(content, measures={"speed": {"unit": "Gb/s"}})
    assert group_values_by_series(traffic) == {"speed (Mb/s)": [0.5], "DL (GB)": [2]}


@pytest.mark.parametrize("text", ["41.5", "2.49 K", "1.27 Gb/s", "3 MiB", "45%", "250 mErl"])
def test_file_cell_matches_parse_value(read, text):
    assert read(build_value_csv("a", text)).value.tolist() == [parse_value(text)]
    assert parse_numbers(pl.DataFrame({"a": [text]})).item() == parse_value(text)


def test_capacity_with_unit_requires_traffic_unit():
    table = pl.DataFrame({"series_id": ["a/DL", "b/DL"], "capacity": ["10 Gb/s", "1.5 K"]})
    model = ModelSettings(measures={"kpi.dl": {"unit": "Mb/s"}})
    assert read_capacities(table, FileSettings(), model) == {"a/DL": 10_000, "b/DL": 1500}
    with pytest.raises(InputError, match=r"a/DL is in Gb/s.*unit"):
        read_capacities(table, FileSettings())


def test_volume_and_rate_in_separate_files_are_rejected(read):
    files = (
        f"cell,time,Traffic ({unit})\na,2025-0{month}-01 00:00,1\na,2025-0{month}-01 01:00,2"
        for month, unit in ((1, "GB"), (2, "Mb/s"))
    )
    with pytest.raises(InputError, match="a volume and a rate do not convert"):
        read(*files)


def test_bracketed_qualifiers_distinguish_measures(read):
    text = "cell,time,Traffic (DL)\na,2025-01-01 00:00,1\na,2025-01-01 01:00,2"
    with pytest.raises(InputError, match="the columns are"):
        read(text, value_column=["Traffic (UL)"])


@pytest.mark.parametrize(
    ("name", "rollup"), [("RRC users", "mean"), ("Users traffic", "sum"), ("Max Users", "max")]
)
def test_concurrent_user_counts_are_not_summed(read, name, rollup):
    rows = "".join(f"a,2025-01-01 00:{minute:02},{200 + minute}\n" for minute in (0, 15, 30, 45))
    assert read(f"cell,time,{name}\n{rows}").model.resolve_measure().rollup == rollup
