"""After any fault between a read and its commit, the output equals that of a fault-free run."""

from itertools import count
from threading import Event

import pytest

from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.clients.kafka_python import writer as kafka_python
from busyhour.consumers.kafka.clients.librdkafka import writer as librdkafka
from busyhour.consumers.kafka.worker.group import committer
from busyhour.consumers.kafka.worker.partition.task import Task
from tests.support.broker import wait_until
from tests.support.kafka_harness import make_message, simulate_messages


class Killed(BaseException):
    """Terminates a worker thread immediately, without a final commit or snapshot."""


@pytest.fixture
def wrap_commits(client, monkeypatch):
    """Return a function that replaces each commit with `wrapper(commit_index, commit)`."""
    writer = (kafka_python if client == "kafka-python" else librdkafka).Writer
    original_commit = writer.commit

    def install_wrapper(wrapper):
        numbers = count()
        monkeypatch.setattr(
            writer, "commit", lambda *a: wrapper(next(numbers), lambda: original_commit(*a))
        )

    return install_wrapper


@pytest.mark.each_client
def test_failed_or_unacknowledged_commits_lose_and_duplicate_nothing(harness, wrap_commits):
    def commit_with_faults(number, commit):
        if number % 3 != 0 or number >= 12:
            commit()
        if number % 3 != 2 and number < 12:
            raise KafkaFault("the connection broke")

    wrap_commits(commit_with_faults)
    harness.send([*simulate_messages(5, 0, 40), ("a", b"junk"), *simulate_messages(5, 40, 40)])
    worker = harness.run(batch_records=60, snapshot_records=100)
    assert worker.read_metric("transaction_aborts_total") == 8
    assert (worker.read_metric("records_total"), len(harness.read_dead_letters())) == (401, 1)
    assert worker.read_metric("restore_seconds_count") == 1
    harness.assert_matches_reference_run()


def test_persistent_faults_reconnect_or_end_an_until_idle_run(harness, wrap_commits, monkeypatch):
    def fail_first_five_commits(number, commit):
        if number < 5:
            raise KafkaFault("injected fault")
        commit()

    monkeypatch.setattr("busyhour.consumers.kafka.worker.loop._RETRY_TIMEOUT_SECONDS", 0)
    wrap_commits(fail_first_five_commits)
    harness.send(simulate_messages(5, 0, 4))
    with pytest.raises(KafkaFault, match="injected fault"):
        harness.run(transaction_seconds=3)
    with harness.run_in_thread() as worker:
        worker.wait_for_records(20)
    assert len(harness.read_forecast_messages()) == 20


def test_stalled_reader_is_replaced(harness, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.kafka.worker.loop._READ_TIMEOUT_SECONDS", 2)
    harness.send(simulate_messages(5, 0, 4))
    with harness.run_in_thread() as worker:
        worker.wait_for_records(20)
        stalled = Event()
        worker._worker._session.reader.poll = lambda *_: stalled.set() or {}
        worker.wait_until(stalled.is_set)
        harness.send(simulate_messages(5, 4, 4))
        worker.wait_for_records(40)
    assert len(harness.read_forecast_messages()) == 40


@pytest.mark.each_client
def test_kill_during_snapshot_leaves_previous_snapshot_valid(harness, wrap_commits, monkeypatch):
    def kill_after_fourth_commit(number, commit):
        commit()
        if number == 3:
            raise Killed

    harness.send(simulate_messages(5, 0, 40))
    harness.run()
    harness.send(simulate_messages(5, 40, 40))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(committer, "_CHUNKS_PER_TRANSACTION", 1)
        wrap_commits(kill_after_fourth_commit)
        harness.run(snapshot_records=10)
    wrap_commits(lambda _, commit: commit())
    harness.send(simulate_messages(5, 80, 10))
    harness.run()
    harness.assert_matches_reference_run()


def test_replay_uses_decoding_rules_stored_in_snapshot(harness, make_harness):
    def rename_value_field(messages):
        return [
            (key, message | {"value": None, "load": message["value"]}) for key, message in messages
        ]

    harness.send(simulate_messages(3, 0, 30))
    with pytest.raises(Killed), harness.run_in_thread() as worker:
        worker.wait_for_records(90)
        worker.inject_fatal_error(Killed)
    harness.send(rename_value_field(simulate_messages(3, 30, 5)))
    harness.run(fields={"value": "load"})
    reference = make_harness()
    reference.send(simulate_messages(3, 0, 35))
    reference.run()
    actual = [message["forecast"] for message in harness.read_forecast_messages()]
    assert actual == [message["forecast"] for message in reference.read_forecast_messages()]


def test_more_workers_than_partitions_can_join_during_restore(make_harness, monkeypatch):
    harness = make_harness(2, session_seconds=2)
    harness.send(simulate_messages(10, 0, 40))
    with pytest.raises(Killed), harness.run_in_thread() as first:
        first.wait_for_records(400)
        first.inject_fatal_error(Killed)
    process_batch, all_joined = Task.process_batch, Event()

    def block_replay(task, batch, replaying=False):
        assert not replaying or all_joined.wait(90)
        process_batch(task, batch, replaying)

    monkeypatch.setattr(Task, "process_batch", block_replay)
    with harness.run_in_thread() as a:
        a.wait_until(lambda: "restoring" in (a.status.get_not_ready_reason() or ""))
        assert a.status.get_unhealthy_reason() is None
        with harness.run_in_thread() as b, harness.run_in_thread() as c:
            a.wait_until(
                lambda: len(harness.broker.list_client_ids(harness.kafka.group_id) or ()) >= 3
            )
            all_joined.set()
            harness.send(simulate_messages(10, 40, 10))
            a.wait_until(lambda: sum(w.read_metric("records_total") for w in (a, b, c)) == 100)
            a.wait_until(lambda: all(w.status.get_not_ready_reason() is None for w in (a, b, c)))
    harness.assert_matches_reference_run()


def test_batch_exceeding_poll_interval_is_committed_once(harness, monkeypatch):
    process_batch, batch_indices = Task.process_batch, count()

    def block_second_batch_until_evicted(task, batch, replaying=False):
        if next(batch_indices) == 1:
            wait_until(lambda: harness.broker.list_client_ids(harness.kafka.group_id) == [])
        process_batch(task, batch, replaying)

    monkeypatch.setattr(Task, "process_batch", block_second_batch_until_evicted)
    harness.send(simulate_messages(5, 0, 30))
    worker = harness.run(
        batch_records=50, session_seconds=1, options={"max.poll.interval.ms": 1000}
    )
    assert worker.read_metric("transaction_aborts_total") >= 1
    assert worker.read_metric("records_total") == 150
    harness.assert_matches_reference_run()


def test_burst_after_idle_period_longer_than_all_timeouts_is_processed(make_harness):
    harness = make_harness(session_seconds=1, transaction_seconds=2)
    with harness.run_in_thread(options={"max.poll.interval.ms": 2000}) as worker:
        harness.send([make_message("a", 0, 1.0)])
        worker.wait_for_records(1)
        # Periodic checks are at least 1 s apart, so four of them span more than every timeout.
        check_deadlines = set()
        worker.wait_until(
            lambda: check_deadlines.add(worker._worker._next_check_at) or len(check_deadlines) > 4
        )
        harness.send(simulate_messages(50, 1, 60))
        worker.wait_for_records(3001)
    assert worker.read_metric("records_total") == 3001
    harness.assert_matches_reference_run()


@pytest.mark.parametrize("during_a_commit", [False, True])
def test_deleted_snapshot_topic_is_logged_and_rewritten(
    make_harness, broker, caplog, monkeypatch, during_a_commit
):
    harness, process = make_harness(transaction_seconds=3), Task.process_batch
    topic = harness.kafka.get_snapshot_topic(harness.topic)

    def delete_topic(*arguments):
        monkeypatch.setattr(Task, "process_batch", process)
        broker.admin.delete_topics([topic])[topic].result(60)
        return arguments and process(*arguments)

    harness.send(simulate_messages(5, 0, 30))
    with pytest.raises(Killed), harness.run_in_thread(session_seconds=2) as worker:
        worker.wait_for_records(150)
        monkeypatch.setattr(
            Task, "process_batch", delete_topic
        ) if during_a_commit else delete_topic()
        harness.send(simulate_messages(5, 30, 5))
        worker.wait_for_records(175)
        worker.wait_until(lambda: worker.read_metric("snapshot_seconds_count") == 2)
        worker.inject_fatal_error(Killed)
    assert f"the topic {topic} was deleted" in caplog.text
    harness.send(simulate_messages(5, 35, 5))
    harness.run()
    harness.assert_matches_reference_run()
