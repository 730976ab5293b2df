"""Workers with conflicting settings never write to the same output topic."""

import pytest

from busyhour.consumers.kafka.worker.group.config_validation import GroupConfigValidator
from tests.support.broker import make_unique_name
from tests.support.kafka_harness import (
    CLIENTS,
    KafkaHarness,
    raises_input_error,
    simulate_messages,
    write_groups_file,
)

MARGIN_SECONDS = "busyhour.consumers.kafka.worker.group.config_validation._MARGIN_SECONDS"


@pytest.fixture(autouse=True)
def disable_conflict_timeout(monkeypatch):
    monkeypatch.setattr(MARGIN_SECONDS, -20)


def test_conflicting_worker_is_rejected_without_affecting_running_worker(
    make_harness, broker, tmp_path
):
    harness, other_topic = make_harness(2), broker.create_topic(2)
    settings_by_error = {
        rf'kafka.topics is \["{other_topic}"\] in this worker, '
        rf'and \["{harness.topic}"\] in the group': {"topics": [other_topic]},
        rf"kafka.topics is \[.*{other_topic}.*\] in this worker": {
            "topics": [harness.topic, other_topic]
        },
        r'kafka.fields.value is \["ul"\] in this worker, and not set in the group': {
            "fields": {"value": "ul"}
        },
        "model.level is 95.0 in this worker": {"model": {"level": 95}},
        r"viewer.groups is a table of 2 ids \(\w+\) in this worker, and not set in the group": {
            "groups": write_groups_file(tmp_path, ["a", "b"], 2)
        },
        "kafka.output_topic": {
            "output_topic": make_unique_name("other"),
            "group": harness.kafka.group_id,
        },
        f"{harness.kafka.group_id} is already forecasting {harness.topic}": {
            "group": make_unique_name("second")
        },
    }
    harness.send(simulate_messages(10, 0, 3))
    with harness.run_in_thread() as first:
        first.wait_for_records(30)
        for cause, settings in settings_by_error.items():
            with raises_input_error(cause):
                harness.run(**settings)
        harness.send(simulate_messages(10, 3, 3))
        first.wait_for_records(60)
        assert first.read_metric("transaction_aborts_total") == 0
    harness.assert_matches_reference_run()


def test_separate_groups_with_disjoint_inputs_share_output_topic(broker):
    harness, other_topic = KafkaHarness(broker, CLIENTS[0]), broker.create_topic()
    harness.send(simulate_messages(2, 0, 1))
    broker.send(other_topic, simulate_messages(2, 0, 1))
    with harness.run_in_thread() as first:
        first.wait_for_records(2)
        harness.run(topics=[other_topic], group=make_unique_name("second"), model={"level": 95})
    assert len({message["series_id"] for message in harness.read_forecast_messages()}) == 4


def test_one_of_two_conflicting_workers_joining_concurrently_is_rejected(
    make_harness, broker, monkeypatch
):
    """The second worker's check before joining is skipped, as if it ran before the first joined."""
    harness, other_topic, validate_group = (
        make_harness(2),
        broker.create_topic(2),
        GroupConfigValidator.validate_group,
    )
    harness.send(simulate_messages(10, 0, 3))
    broker.send(other_topic, simulate_messages(10, 0, 3))
    with raises_input_error(r"kafka.topics"), harness.run_in_thread() as first:
        first.wait_for_records(30)
        checked_validators = {first._worker._session._config_validator}
        monkeypatch.setattr(
            GroupConfigValidator,
            "validate_group",
            lambda *a: (
                validate_group(*a) if a[0] in checked_validators else checked_validators.add(a[0])
            ),
        )
        monkeypatch.setattr(MARGIN_SECONDS, -14)
        with harness.run_in_thread(topics=[other_topic]) as second:
            second.wait_until(first.ended.done)


def test_new_settings_are_accepted_after_killed_worker_times_out(broker, monkeypatch):
    monkeypatch.setattr(MARGIN_SECONDS, 30)
    harness = KafkaHarness(broker, CLIENTS[1], session_seconds=3, transaction_seconds=3)
    harness.send(simulate_messages(2, 0, 3))
    with harness.spawn_worker() as first:
        first.wait_until(lambda: first.read_metric("records_total") == 6)
    harness.send(simulate_messages(2, 3, 1))
    harness.run(model={"level": 95})
    assert [message["level"] for message in harness.read_forecast_messages()] == [80] * 6 + [95] * 2
