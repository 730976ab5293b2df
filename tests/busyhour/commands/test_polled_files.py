"""What the reader finds in a file reaches the shard, with no flags."""

from datetime import timedelta

import polars as pl
import pytest

from tests.consumers.sources.samples import START, build_csv
from tests.support.cli import run_cli


@pytest.mark.parametrize(("minutes", "late"), [(60, 4), (15, 0), (5, 240), (1, 0)])
def test_volume_is_summed_and_a_percentage_averaged(tmp_path, minutes, late):
    polls = [
        START + timedelta(minutes=to_timestamp, seconds=late)
        for to_timestamp in range(0, 12 * 60, minutes)
    ]
    path, out = tmp_path / "polls.csv", tmp_path / "out.parquet"
    path.write_text(
        build_csv(
            "time,DL volume,PRB %", lambda to_timestamp, _: f"{to_timestamp},{minutes} K,58", polls
        )
    )
    run_cli("forecast", path, "--out", out, "--horizon", 1)
    rows = pl.read_parquet(out)
    assert dict(rows["series_id", "forecast"].rows()) == pytest.approx(
        {"DL volume": 60_000, "PRB %": 58}
    )
