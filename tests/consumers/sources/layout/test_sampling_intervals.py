"""Inference of the sampling interval, and rejection of irregular input."""

import random
from datetime import timedelta

import pytest

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import HOURS, START, build_csv, get_timestamps


def generate_poll_times(step, count=200, jitter=0, phase=0, missed=0.0):
    chance = random.Random(step)
    seconds = (phase + step * n + round(chance.uniform(0, jitter)) for n in range(count))
    return [START + timedelta(seconds=offset) for offset in seconds if chance.random() >= missed]


def build_poll_csv(times, header="time,value", cells="5"):
    return build_csv(header, lambda timestamp, _: f"{timestamp:%F %T},{cells}", times)


@pytest.mark.parametrize(
    ("step", "jitter", "phase", "missed"),
    [
        (3600, 4, 0, 0),
        (3600, 600, 0, 0.2),
        (3600, 0, 1800, 0),
        (3600, 0, 0, 0.85),
        (900, 0, 0, 0.5),
        (300, 0, 240, 0),
        (300, 90, 0, 0.1),
        (420, 2, 0, 0),
        (60, 0, 0, 0),
        (10, 1, 3, 0.1),
    ],
)
def test_step_is_inferred_and_all_polls_are_retained(read, step, jitter, phase, missed):
    times = generate_poll_times(step, jitter=jitter, phase=phase, missed=missed)
    traffic = read(build_poll_csv(times))
    assert (traffic.model.interval_seconds, get_timestamps(traffic)) == (step, times)


def test_configured_step_mismatch_is_rejected(read):
    with pytest.raises(InputError, match=r"every 5 minutes, not every 60.*interval_minutes=5,"):
        read(build_poll_csv(generate_poll_times(300)), interval_minutes=60)


def test_interval_end_labels_shift_by_inferred_step(read):
    assert get_timestamps(
        read(build_poll_csv(generate_poll_times(900, phase=900)), first_hour=1)
    ) == generate_poll_times(900)


def test_step_over_one_hour_is_rejected(read):
    with pytest.raises(InputError, match="a record every 2 hours"):
        read(build_poll_csv(generate_poll_times(7200)))


@pytest.mark.parametrize(
    ("header", "cells"),
    [("time,queue", "Billing"), ("time,talk time", "{n}"), ("time,id,value", "call {n},{n}")],
)
def test_call_log_is_rejected(read, header, cells):
    chance = random.Random(1)
    times = sorted(START + timedelta(seconds=chance.randrange(86_400)) for _ in range(300))
    with pytest.raises(InputError, match="each row is one call"):
        read(
            build_csv(header, lambda timestamp, n: f"{timestamp:%F %T},{cells.format(n=n)}", times)
        )


def test_series_with_step_over_one_hour_is_rejected(read):
    files = (
        build_poll_csv(generate_poll_times(300), "time,cell,value", "a,5"),
        build_poll_csv(generate_poll_times(7200, 20), "time,cell,value", "b,5"),
    )
    with pytest.raises(InputError, match="every 5 minutes, and 'b' has one every 2 hours"):
        read(*files)


def test_daily_records_require_daily_parameter(read):
    content = build_poll_csv(generate_poll_times(86_400, 20))
    assert read(content, daily=True).report.interval_minutes == 1440
    with pytest.raises(InputError, match="one timestamp a day"):
        read(content)


def test_subhourly_feed_accepts_hourly_history(read):
    traffic = read(build_poll_csv(HOURS), interval_minutes=15, measures_of_feed=["value"])
    assert traffic.model.interval_minutes == 15
    assert all(batch.hourly for batch in traffic.iter_batches())
    assert not read(
        build_poll_csv(generate_poll_times(900)), interval_minutes=15, measures_of_feed=["value"]
    ).hourly


def get_rollups(traffic):
    model = traffic.model
    return {name: model.resolve_measure(model.split_id(name)[1]).rollup for name in traffic.names}


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("time,PRB (%)", "58", {}, {"PRB (%)": "mean"}),
        ("time,cell,value", "a,58%", {}, {"a": "mean"}),
        ("time,a,b", "5 Mb/s,1 Gb/s", {}, {"a": "mean", "b": "mean"}),
        ("time,bytes,PRB %", "900,58", {}, {"bytes": "sum", "PRB %": "mean"}),
        (
            "time,cell,bytes,prb",
            "a,900,58%",
            {"value_column": ["bytes", "prb"]},
            {"a/bytes": "sum", "a/prb": "mean"},
        ),
        (
            "time,cell,kpi,value",
            "a,prb_util,58",
            {"id_column": ["cell", "kpi"]},
            {"a/prb_util": "mean"},
        ),
        ("time,cell,Max Users", "a,58", {"value_column": ["Max Users"]}, {"a": "max"}),
    ],
)
def test_only_additive_measures_are_summed(read, header, cells, options, expected):
    assert (
        get_rollups(read(build_poll_csv(generate_poll_times(900, 12), header, cells), **options))
        == expected
    )


@pytest.mark.parametrize("ids", ["", "a,"])
def test_possible_percentage_requires_rollup(read, ids):
    content = build_poll_csv(
        generate_poll_times(900, 12), f"time,{ids and 'cell,'}bytes,PRB", f"{ids}900,58"
    )
    options = {"value_column": ["bytes", "PRB"]}
    with pytest.raises(InputError, match=r"'PRB' does not specify.*measure_type='PRB=rate'"):
        read(content, **options)
    traffic = read(content, **options, measures={"prb": {"rollup": "mean"}})
    assert [*get_rollups(traffic).values()] == ["mean", "sum"]  # PRB sorts first
    assert "the mean for 'PRB' and the sum for 'bytes'" in traffic.report.describe()
