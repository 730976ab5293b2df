"""Each stage in isolation, with hand-built input."""

import weakref

import numpy as np
import pytest

from busyhour.stream.forecast.stage import ForecastStage
from busyhour.stream.ingest.closed_hours import CLOSED_HOUR, Change, ClosedHours
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.regimes.clustering import MEMBERSHIP
from busyhour.stream.regimes.stage import RegimeStage
from busyhour.stream.series.features import FEATURE_ROW, Features
from busyhour.stream.series.learning.common_stats import COMMON_HOUR
from busyhour.stream.series.stage import SeriesStage
from busyhour.stream.series.state import state as s
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.time.calendar import get_calendar
from busyhour.stream.time.hours import EPOCH
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    make_daily_traffic,
    records_from_matrix,
    records_from_tuples,
)

SETTINGS = ModelSettings()
CALENDAR = get_calendar(SETTINGS)
FIRST_HOUR = (MONDAY - EPOCH) // SECONDS_PER_HOUR


def make_closed_hours(values):
    """Return consecutive new hours of one series, with `values`."""
    hours = np.zeros(len(values), CLOSED_HOUR)
    hours["value"], hours["hour"] = values, FIRST_HOUR + np.arange(len(values))
    hours["observed"], hours["change"] = 1 + np.arange(len(values)), Change.NEW_HOUR
    hours["counts"], hours["maximum"] = True, np.inf
    CALENDAR.ensure_hours(hours["hour"])
    return ClosedHours(["a"], hours)


def make_zero_features(count):
    return Features(np.zeros(count, FEATURE_ROW), np.zeros((count, 1, *s.WINDOW_SHAPE), np.float32))


def test_ingest_stage_classifies_change_of_each_hour():
    records = records_from_tuples(("a", 0, 1), ("a", 2, 2), ("a", 2, 2), ("a", 2, 3), ("a", 1, 4))
    (hours,) = IngestStage(SETTINGS, CALENDAR).close_hours(records)
    assert hours.rows[["value", "change"]].tolist() == [
        (1, Change.NEW_HOUR),
        (2, Change.NEW_HOUR),
        (3, Change.CORRECTION),
        (4, Change.LATE),
    ]
    assert ((hours.times - MONDAY) // SECONDS_PER_HOUR).tolist() == [0, 2, 2, 1]


def test_ingest_stage_ends_batch_when_watermark_advances_one_day():
    batches = IngestStage(SETTINGS, CALENDAR).close_hours(
        records_from_matrix(make_daily_traffic(3 * HOURS_PER_DAY, 5)[0])
    )
    ends = [
        (hours.times[-1] - MONDAY) // SECONDS_PER_HOUR for hours in batches if hours.days_passed
    ]
    assert ends == [HOURS_PER_DAY, 2 * HOURS_PER_DAY]


@pytest.mark.parametrize(("series", "longest"), [(5, 7), (30, 3), (70, 1)])
def test_small_mature_shard_is_refreshed_less_often(series, longest):
    traffic = records_from_matrix(np.ones((40 * HOURS_PER_WEEK, series)))
    batches = IngestStage(SETTINGS, CALENDAR).close_hours(traffic)
    spans = [hours.days_passed for hours in batches if hours.days_passed]
    assert spans == sorted(spans)
    assert (spans[50], spans[-1]) == (1, longest)
    assert 40 * 7 - longest <= sum(spans) < 40 * 7


def test_series_stage_outputs_yesterday_and_last_week_candidates():
    values = make_daily_traffic(2 * HOURS_PER_WEEK)[0][:, 0]
    stage = SeriesStage(SETTINGS, CALENDAR)
    stage.reserve_rows(1)
    day_masks, skip_mask = np.ones(len(values), np.uint8), np.zeros(len(values), bool)
    features = stage.update(make_closed_hours(values), day_masks, skip_mask)
    candidates = features.windows[-1, 0, :, 1:] ** 3
    np.testing.assert_allclose(candidates[s.YESTERDAY], values[-HOURS_PER_DAY:], rtol=1e-5)
    np.testing.assert_allclose(
        candidates[s.LAST_WEEK], values[-HOURS_PER_WEEK:][:HOURS_PER_DAY], rtol=1e-5
    )


def test_regime_stage_separates_dissimilar_descriptors():
    stage, features, group = RegimeStage(SETTINGS), make_zero_features(200), np.arange(200) % 2
    noise = np.random.default_rng(0).normal(0, 0.1, features.rows["descriptor"].shape)
    features.rows["descriptor"], features.rows["age"] = 3 * group[:, None] + noise, HOURS_PER_WEEK
    arguments = make_closed_hours(np.ones(200)), features, np.ones(200, np.uint8)
    stage.assign_regimes(*arguments)
    assert stage.refresh_clustering(np.zeros(1, COMMON_HOUR), FIRST_HOUR, elapsed_days=1)
    top_regimes = stage.assign_regimes(*arguments)["regime"][:, 0]
    assert set(top_regimes[group == 0]).isdisjoint(top_regimes[group == 1])


def test_forecast_stage_returns_value_of_identical_candidates():
    stage = ForecastStage(SETTINGS, CALENDAR, RegimeStage(SETTINGS).clustering)
    hours, features, memberships = (
        make_closed_hours([8.0]),
        make_zero_features(1),
        np.zeros(1, MEMBERSHIP),
    )
    features.windows[0, 0, : s.FLAT], features.windows[0, 0, s.NOISE] = 2, 1
    running = features.rows["running"][0]
    running[s.OFFSET, s.FLAT] = running[s.SCALARS, s.LEVEL] = 2
    running[s.TRACKED, s.PEAK] = features.rows["past_peaks"] = features.rows["past_days"] = 2
    running[s.SCALARS, s.SCALE], features.rows["age"] = 0.1, HOURS_PER_WEEK
    requests, scores = stage.build_requests(hours, np.ones(1, bool)), np.zeros((1, 2), np.float32)
    forecasts = stage.compute_forecasts(hours, features, memberships, requests, scores)
    assert forecasts.forecast == pytest.approx(8, rel=1e-4)
    assert (forecasts.lower < 8).all()
    assert (forecasts.upper > 8).all()


def test_deleted_shard_is_freed_without_cycle_collector():
    shard = Shard(SETTINGS)
    shard.process_records(records_from_matrix(make_daily_traffic(3 * HOURS_PER_DAY, 5)[0]))
    histories = weakref.ref(shard.export_state()["history"]["histories.hour"].base)
    del shard
    assert histories() is None
