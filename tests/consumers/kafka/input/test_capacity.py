import numpy as np
import pytest

from busyhour.consumers.inventory.capacities import read_capacities
from busyhour.consumers.kafka.input.capacity import Capacities
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from tests.support.kafka_harness import raises_input_error


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_forecast_capacity_is_independent_of_batch_size(batch_size):
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    series, time = np.tile(np.arange(3, dtype=np.int32), 40), 3600 * (480_000 + np.arange(120) // 3)
    message_capacities = np.where(rng.random(120) < 0.3, rng.integers(1, 5, 120), np.nan)
    current, expected = {0: 9.0, 1: np.nan, 2: np.nan}, []
    for number, limit in zip(series, message_capacities, strict=True):
        current[number] = current[number] if np.isnan(limit) else limit
        expected.append(current[number])

    shard, capacities, actual = Shard(ModelSettings()), Capacities({"t/a": 9}, "t/", 10, {}), []
    for start in range(0, 120, batch_size):
        part = slice(start, start + batch_size)
        records = Records(names, series[part], time[part], np.ones(120)[part])
        for records_slice in capacities.split_on_changes(records, message_capacities[part]):
            actual.extend(capacities.get_capacities(shard.process_records(records_slice).forecasts))
    np.testing.assert_array_equal(actual, expected)


def test_capacity_file_with_bom_preamble_and_semicolons_is_parsed(tmp_path):
    path = tmp_path / "capacity.csv"
    path.write_text("Planning, May\r\n\r\nCell ID;Capacity\r\n007;12,5\r\nb;\r\n", "utf-8-sig")
    assert read_capacities(path, FileSettings()) == {"007": 12.5}


def test_ambiguous_capacity_follows_decimal_setting(tmp_path):
    (path := tmp_path / "capacity.csv").write_text("Cell Name;Capacity\na;1.500\n")
    assert read_capacities(path, FileSettings(decimal="comma")) == {"a": 1500}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("series_id,limit\na,1\n", "needs the columns"),
        ("series_id,capacity\na,1\nb,lots\n", "capacity of b is 'lots'"),
        ("series_id,capacity\na,1\na,2\n", "two capacities"),
        ("Cell Name;Capacity\na;1.500\n", r"capacity\.csv: .*--decimal"),
    ],
)
def test_invalid_capacity_file_error_names_cause(tmp_path, text, cause):
    (path := tmp_path / "capacity.csv").write_text(text)
    with raises_input_error(cause):
        read_capacities(path, FileSettings())
