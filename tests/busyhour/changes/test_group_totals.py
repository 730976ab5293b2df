"""Totals count no traffic twice, and average what is not additive, also in the viewer."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from busyhour import Forecaster
from busyhour.commands.serve import _load_files
from busyhour.consumers.viewer.view import View
from busyhour.settings import Settings
from tests.support.changes import make_changes, make_frame, rename_cell, scale_hours, select_hours


def get_totals(traffic, **model):
    """Return the network's total of the next day from Python and the viewer, and of the last."""
    traffic.write_csv("traffic.csv")
    settings = Settings(model=model)
    view = View(settings.viewer)
    _load_files(view, [Path("traffic.csv")], settings, state=None, relearn=False)
    with view.read(fresh=True) as status:
        hours = range(status.hour - 23, status.hour + 25)
        timelines = view.get_group_timelines((0,)).get_timelines(
            ["actual", "mean"], hours, status.origin
        )
    totals = Forecaster(**model).update(traffic).totals()["mean"].to_numpy()
    return totals.sum(), timelines["mean"][24:].sum(), timelines["actual"][:24].sum()


@pytest.mark.parametrize("age_days", [3, 6])
def test_undeclared_renames_are_counted_once(age_days):
    renamed = original = make_frame(24)
    for number in range(4):
        renamed = rename_cell(renamed, f"c{number}", f"new{number}", 24 - age_days)
    assert get_totals(renamed) == pytest.approx(get_totals(original), rel=0.06)


def test_silent_cell_is_filled_in_if_its_traffic_is_missing():
    original = make_frame(24, 3)
    assert get_totals(original.filter(~select_hours("c0", 22))) == pytest.approx(
        get_totals(original), rel=0.05
    )


def test_traffic_that_a_neighbour_took_over_is_counted_once():
    original = make_frame(31, 2)
    ratio = original["dl_gb"].sum() / original.filter(series_id="c1")["dl_gb"].sum()
    moved = scale_hours(original.filter(~select_hours("c0", 28)), select_hours("c1", 28), ratio)
    assert get_totals(moved) == pytest.approx(get_totals(original), rel=0.08)


def test_retired_cell_leaves_the_totals():
    original, changes = make_frame(24, 4), make_changes((22, "retire", "c0", None)).to_dicts()
    expected = get_totals(original.filter(pl.col("series_id") != "c0"))
    assert get_totals(original, changes=changes) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("column", ["PRB (%)", "success_rate", "latency"])
def test_measures_that_are_not_additive_are_averaged(column):
    traffic = make_frame(10, 9).with_columns(pl.col("dl_gb") / 100 + 90).rename({"dl_gb": column})
    np.testing.assert_allclose(get_totals(traffic), 24 * traffic[column].mean(), rtol=0.01)
    totals = Forecaster().update(traffic).totals()
    assert 89 < totals["lower"].min() < totals["upper"].max() < 93
