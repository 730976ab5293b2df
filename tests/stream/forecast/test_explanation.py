import numpy as np

from busyhour.simulator import CellKind, Network
from busyhour.stream.forecast.explanation import CALENDAR, RECENT_LEVEL, TYPICAL_SHAPE
from busyhour.stream.records import NEVER
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK
from tests.support.traffic import make_shard


def test_busy_hour_parts_attribute_typical_shape_growth_and_holiday():
    network = Network(15, incident_day=50, recurring_faults=True)
    shard = make_shard(events=network.events)
    monday = 49 * HOURS_PER_DAY
    holiday = 53 * HOURS_PER_DAY
    shard.process_records(network.generate_records(0, monday), NEVER)
    forecasts = shard.forecast_latest()
    busy, parts = monday + forecasts.forecast.argmax(axis=1), forecasts.busy_parts
    past = network.generate_traffic(0, monday)[
        busy - HOURS_PER_WEEK * np.arange(1, 5)[:, None], np.arange(15)
    ]
    # Growth may be detected as a level shift, which rescales that cell's history.
    np.testing.assert_allclose(parts[1:, TYPICAL_SHAPE], np.median(past, axis=0)[1:], rtol=0.01)
    growth = parts[:, RECENT_LEVEL] / parts[:, TYPICAL_SHAPE]
    assert growth.argmax() == network.growing_cell
    assert not parts[:, CALENDAR].any()

    shard.process_records(network.generate_records(monday, holiday - monday), NEVER)
    forecasts = shard.forecast_latest()
    offices = forecasts.busy_parts[
        (network.kind == CellKind.BUSINESS) & (forecasts.origin == forecasts.origin.max())
    ]
    assert len(offices) == 5
    assert (offices[:, CALENDAR] < -0.5 * offices[:, TYPICAL_SHAPE]).all()
