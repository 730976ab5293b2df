import polars as pl
import pytest

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.forecast.explanation import CALENDAR
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from tests.support.datasets import DATASETS, REAL_DATA_DIRECTORY, needs_real_traffic
from tests.support.forecast_evaluation import MAX_ERROR_RATIO, compute_error_ratios


@needs_real_traffic
@pytest.mark.parametrize(
    ("dataset", "series_id"),
    [
        pytest.param("cesnet_flows", "ip_1367", id="thousandfold surge"),
        pytest.param("geant", "pl1.pl>lu1.lu", id="noisy return from zero"),
        pytest.param("geant", "pl1.pl>cz1.cz", id="zero with rare spikes"),
    ],
)
def test_weekly_error_is_bounded(tmp_path, dataset, series_id):
    table = pl.read_parquet(REAL_DATA_DIRECTORY / f"{dataset}.parquet")
    table.filter(pl.col("series_id") == series_id).write_parquet(path := tmp_path / "one.parquet")
    error_ratios = compute_error_ratios(
        read_traffic([path], FileSettings(), ModelSettings(**DATASETS[dataset]))
    )
    assert 0 < error_ratios.max() < MAX_ERROR_RATIO / 2


@needs_real_traffic
def test_detected_days_off_do_not_sustain_themselves():
    traffic = read_traffic([REAL_DATA_DIRECTORY / "ficix.parquet"], FileSettings(), ModelSettings())
    shard, records = Shard(traffic.model), next(traffic.iter_batches(len(traffic)))
    last_eight_weeks = shard.process_records(records).forecasts.busy_parts[-8 * 168 :]
    assert 0 < (last_eight_weeks[:, CALENDAR] != 0).mean() < 0.1
