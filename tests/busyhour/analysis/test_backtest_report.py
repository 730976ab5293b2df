from pathlib import Path

import numpy as np
import polars as pl

from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame


def test_large_errors_are_flagged_even_if_naive_methods_are_worse(capsys):
    rows = simulate_frame(6, 15)
    noise = np.random.default_rng(0).lognormal(0, 1.5, 15 * 24)
    noisy = rows.filter(series_id="home-0000").with_columns(series_id=pl.lit("noisy"), value=noise)
    pl.concat([rows, noisy]).write_parquet("in.parquet")
    run_cli("backtest", "in.parquet", "--out", "scores.csv")
    scores = pl.read_csv("scores.csv").filter(method="busyhour", series_id="noisy")
    assert scores["relative_error"].item() < 1
    assert "The error is large on 1: the largest is noisy" in capsys.readouterr().out
    page = Path("in.backtest.html").read_text()
    assert ">noisy<" in page.partition("<h2>Large errors")[2].partition("</section>")[0]
    assert ">noisy<" not in page.partition("<h2>Best series")[2]
