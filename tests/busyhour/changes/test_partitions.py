"""A file of several partitions: its stored count, its lineages, and a measure that stops."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from busyhour.stream.sharding import partitioner
from tests.support.changes import (
    get_time,
    make_changes,
    make_frame,
    rename_cell,
    scale_hours,
    select_hours,
    split_cell,
)

NEW_ID = "c1-new"


def get_partition(cell):
    return partitioner.compute_java_hash(cell.encode()) % 4


def split_frame(frame, day):
    is_early = pl.col("timestamp") < get_time(day)
    return frame.filter(is_early), frame.filter(~is_early)


def restore_id(table):
    return table.with_columns(pl.col("series_id").replace(NEW_ID, "c1"))


@pytest.mark.parametrize(("first_cell_count", "partition_count"), [(3, 1), (16, 4)])
def test_partition_count_is_that_of_the_first_input(monkeypatch, first_cell_count, partition_count):
    monkeypatch.setattr(partitioner, "SERIES_PER_PARTITION", 4)
    early, late = split_frame(make_frame(6, 40), 3)
    early = early.filter(pl.col("series_id").is_in([f"c{n}" for n in range(first_cell_count)]))
    Forecaster().update(early).save("state")
    expected = Forecaster(partitions=partition_count).update(pl.concat([early, late]))
    assert_frame_equal(
        Forecaster.load("state").update(late).forecast(), expected.forecast(), check_exact=True
    )


def test_renamed_cell_stays_in_its_partition():
    assert get_partition(NEW_ID) != get_partition("c1")
    original = make_frame(16, 12)
    early, late = split_frame(rename_cell(original, "c1", NEW_ID, 12), 10)
    Forecaster(partitions=4).update(early).save("state")
    actual = Forecaster.load("state", changes=make_changes((12, "rename", "c1", NEW_ID)))
    expected = Forecaster(partitions=4).update(original)
    assert_frame_equal(restore_id(actual.update(late).forecast()), expected.forecast())


def test_rename_declared_late_joins_the_histories_of_two_partitions():
    original = make_frame(38, 12)
    Forecaster(partitions=4).update(rename_cell(original, "c1", NEW_ID, 35)).save("state")
    actual = Forecaster.load("state", changes=make_changes((35, "rename", "c1", NEW_ID)))
    expected = Forecaster(partitions=4).update(original)
    np.testing.assert_allclose(
        actual.forecast(NEW_ID)["forecast"], expected.forecast("c1")["forecast"], rtol=0.1
    )
    assert actual.forecast()["series_id"].n_unique() == 12
    assert actual.alarms()["end"].null_count() == 0


def test_successor_inherits_from_a_parent_whose_id_hashes_elsewhere():
    frame = split_cell(make_frame(28, 12), "c1", {NEW_ID: 0.5}, 25)
    changes = make_changes((25, "split", "c1", NEW_ID))
    actual, expected = (
        Forecaster(partitions=count, changes=changes).update(frame).forecast(NEW_ID, horizon=24)
        for count in (4, 1)
    )
    np.testing.assert_allclose(actual["forecast"], expected["forecast"], rtol=0.1)


def test_measure_that_stops_is_stale_and_does_not_hold_back_incidents():
    frame = make_frame(30, measures=("dl_gb", "ul_gb", "calls"))
    frame = scale_hours(frame, select_hours("c1", 25.4, 25.8), 0)
    forecaster = Forecaster().update(split_frame(frame, 20)[0], value_column=frame.columns[2:])
    for day in range(20, 30):
        rows = split_frame(split_frame(frame, day)[1], day + 1)[0]
        forecaster.update(rows.drop("calls"), value_column=["dl_gb", "ul_gb"])
    assert forecaster._engine.pending_time is None
    assert forecaster.incidents(get_time(20)).select("scope", "kind").rows() == [("c1", "drop")]
    with pytest.warns(UserWarning, match="calls"):
        assert not forecaster.forecast()["series_id"].str.ends_with("calls").any()
