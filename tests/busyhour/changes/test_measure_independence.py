"""Adding any measure to a file leaves every result of the first as it was."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from tests.support.changes import get_time, make_frame, scale_hours, select_hours

# The names sort before and after `dl_gb`.
OTHER_MEASURES = ["active_users", "calls", "drop_rate", "prb_util_pct", "rrc_success_rate"]
GROUPS = pl.DataFrame({"series_id": [f"c{n}" for n in range(8)], "site": ["A", "B"] * 4})


def make_other_measure(frame, rng):
    """Return an expression for a column of random shape and level, with a fault and gaps."""
    hours = frame["timestamp"].dt.epoch("s").to_numpy() // 3600
    wave = 1 + rng.uniform(0, 0.9) * np.sin(hours * np.pi / 12 + rng.uniform(0, 6))
    values = rng.uniform(0.1, 40) * wave * rng.lognormal(0, rng.uniform(0.01, 0.5), len(frame))
    values[rng.random(len(frame)) < rng.choice([0, 0.1])] = np.nan
    column = pl.lit(pl.Series(values.clip(0, 100), nan_to_null=True))
    is_faulty = select_hours(f"c{rng.integers(8)}", day := rng.uniform(20, 60), day + 1)
    is_reported = pl.col("timestamp") >= get_time(rng.choice([0.0, 30.0]))
    return pl.when(is_reported).then(column * pl.when(is_faulty).then(0.1).otherwise(1))


@cache
def get_forecasters(seed):
    """Return forecasters of `dl_gb` alone, and of `dl_gb` beside one to three other measures."""
    rng = np.random.default_rng(seed)
    frame = scale_hours(make_frame(63, seed=seed), select_hours("c1", 50.4, 50.8), 0.1)
    frame = frame.filter(~select_hours("c2", 55, 55.5))
    names = rng.choice(OTHER_MEASURES, rng.integers(1, 4), replace=False).tolist()
    wide = frame.with_columns(**{name: make_other_measure(frame, rng) for name in names})
    return Forecaster().update(frame), Forecaster().update(wide, value_column=["dl_gb", *names])


@pytest.mark.filterwarnings("ignore:.*(no value|empty)")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["forecast", "alarms", "totals", "plan"])
def test_another_measure_changes_no_result(seed, method):
    arguments = [GROUPS] * (method == "totals")
    expected, actual = (getattr(f, method)(*arguments) for f in get_forecasters(seed))
    actual = actual.filter(pl.first().str.ends_with("/dl_gb"))
    actual = actual.with_columns(pl.first().str.strip_suffix("/dl_gb"))
    assert len(expected)
    # Each measure's regimes have ids of their own, and an incident spans measures.
    columns = pl.exclude("regime", "incident")
    assert_frame_equal(actual.select(columns), expected.select(columns), check_exact=True)
