"""A restarted worker takes each measure's description from its state."""

from tests.support.kafka_harness import make_message, raises_input_error


def get_actuals(harness):
    return [message["actual"] for message in harness.read_forecast_messages()]


def test_omitted_counter_and_unit_take_stored_values(harness):
    readings = [make_message("a", hour, f"{5000 + 2 * hour} GB") for hour in range(8)]
    harness.send(readings[:4])
    harness.run(model={"counter": 64, "unit": "GB"})
    harness.send(readings[4:])
    with raises_input_error("in GB, and this run in MB"):
        harness.run(model={"unit": "MB"})
    harness.run()
    assert get_actuals(harness) == [2] * 7


def test_hourly_records_after_quarter_hours_count_once(harness):
    harness.send([make_message("a", quarter / 4, 10) for quarter in range(12)])
    harness.run(model={"interval_minutes": 15})
    harness.send([make_message("a", hour, 40) for hour in range(3, 8)])
    harness.run()
    assert get_actuals(harness) == [40] * 7


def test_field_of_unknown_type_requires_measure_type(make_harness):
    harness = make_harness(fields={"value": "load"})
    harness.send([make_message("a", quarter / 4, 0, load=10) for quarter in range(4)])
    with raises_input_error("'load' does not specify.*--measure-type rate"):
        harness.run(model={"interval_minutes": 15})
    harness.run(model={"interval_minutes": 15, "measure_type": "rate"})
    assert get_actuals(harness) == [10]
