"""Fault injection on three workers and six partitions, under continuous input."""

import json
import random
import signal
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from confluent_kafka import KafkaException

from tests.support.broker import KafkaClients, make_unique_name, wait_until
from tests.support.kafka_harness import (
    KafkaHarness,
    format_hour,
    group_values_by_key,
    make_message,
    simulate_messages,
    write_groups_file,
)

FAULTS = ("kill_worker", "suspend_worker", "add_worker", "stop_worker", "restart_broker")
CLUSTER_FAULTS = ("suspend_broker", "elect_leaders", *reversed(FAULTS))
CELLS = 60
CELLS_PER_SITE = 4
SESSION_SECONDS = 2


class ChaosRun:
    def __init__(self, broker, client, seed=0):
        self._broker, self._random = broker, random.Random(seed)
        self._harness = KafkaHarness(
            broker,
            client,
            partitions=6,
            session_seconds=SESSION_SECONDS,
            transaction_seconds=3,
            snapshot_records=1000,
            batch_records=500,
            incident_timeout_seconds=3600,  # a timeout would be a difference from the reference
        )
        self._workers, self._client_ids = [], {}
        self._produced_hours = 0

    def run(self, faults, on_fault=lambda text: None):
        """Inject `faults` in order, and return output counts and differences from a reference run.

        `on_fault` is called with the name of each fault before it is injected.
        """
        with tempfile.TemporaryDirectory() as directory:
            names = [name for name, _ in simulate_messages(CELLS, 0, 1)]
            self._groups = write_groups_file(Path(directory), names, CELLS_PER_SITE)
            return self._inject_faults(faults, on_fault)

    def _inject_faults(self, faults, on_fault):
        harness, done = self._harness, threading.Event()
        with ExitStack() as self._stack, ThreadPoolExecutor(1) as pool:
            self._producer_future = pool.submit(self._produce_traffic, done)
            try:
                for _ in range(3):
                    self.add_worker()
                self._wait_until_recovered()
                for fault in faults:
                    self._wait_for_input(self._random.randrange(6))
                    on_fault(fault)
                    getattr(self, fault)()
                    # Half of the faults occur while the group is recovering from the previous one.
                    if self._random.random() < 0.5:
                        self._wait_until_recovered()
                self._wait_until_recovered()
            finally:
                done.set()
            self._producer_future.result()
            for worker in self._workers:
                worker.process.terminate()
            for worker in self._workers:
                assert worker.process.wait(60) == 0, worker.log
        harness.run(groups=self._groups)
        reference = harness.clone_with_new_output(snapshot_records=10**9, batch_records=20_000)
        record_count = int(reference.run(groups=self._groups).read_metric("records_total"))
        return {"faults": len(faults), "records": record_count, **self._compare_outputs(reference)}

    def add_worker(self):
        client_id = make_unique_name("worker")
        worker = self._harness.spawn_worker("--groups", self._groups, options__client_id=client_id)
        self._stack.enter_context(worker)
        self._workers.append(worker)
        self._client_ids[worker] = client_id
        if len(self._workers) > 4:
            self.stop_worker()

    def stop_worker(self):
        worker = self._pop_random_worker()
        worker.wait_until(lambda: worker.http_get("/healthz")[0])
        worker.process.terminate()
        assert worker.process.wait(60) == 0, worker.log
        self._ensure_worker_count(2)

    def kill_worker(self):
        self._pop_random_worker().kill_process()
        self._ensure_worker_count(3)

    def suspend_worker(self):
        """Suspend a worker until the group evicts it, so that it resumes as a zombie."""
        worker = self._random.choice(self._workers)
        self._wait_for_membership(worker, True)
        worker.process.send_signal(signal.SIGSTOP)
        self._wait_for_membership(worker, False)
        # Vary whether it resumes during or after the rebalance and its transaction's timeout.
        self._wait_for_input(self._random.randrange(10, 30))
        worker.process.send_signal(signal.SIGCONT)

    def restart_broker(self):
        self._wait_until_connected()
        self._broker.stop(cleanly=self._random.random() < 0.5)
        self._broker.start()

    def _wait_for_input(self, hour_count):
        target = self._produced_hours + hour_count
        wait_until(lambda: self._produced_hours >= target or self._producer_future.done())

    def _wait_for_membership(self, worker, expected):
        def has_expected_membership():
            client_ids = self._broker.list_client_ids(self._harness.kafka.group_id)
            prefix = self._client_ids[worker]
            return client_ids is not None and expected == any(
                name.startswith(prefix) for name in client_ids
            )

        wait_until(has_expected_membership)

    def _wait_until_connected(self):
        """Wait for every worker's first connection: a worker exits if that one fails."""
        for worker in self._workers:
            worker.wait_until(lambda worker=worker: worker.find_log_events("connected"))

    def _pop_random_worker(self):
        worker = self._workers.pop(self._random.randrange(len(self._workers)))
        assert worker.process.poll() is None, worker.log
        return worker

    def _ensure_worker_count(self, count):
        while len(self._workers) < count:
            self.add_worker()

    def _wait_until_recovered(self):
        """Wait until every worker commits again."""
        for worker in self._workers:
            before = worker.read_metric("records_total")
            worker.wait_until(
                lambda w=worker, before=before: w.read_metric("records_total") > before
            )
            assert not self._producer_future.done(), self._producer_future.exception()

    def _produce_traffic(self, done):
        """Produce 10 hours a second, with duplicates, corrections, capacities and clock errors."""
        producer, rng, hour = self._broker.create_producer(), random.Random(1), 0
        while not done.wait(0.1):
            messages = simulate_messages(CELLS, hour, 1)
            name = rng.choice(messages)[0]
            if hour % 30 < 4:  # each site in turn has an outage
                first_cell = hour // 30 * CELLS_PER_SITE % CELLS
                for _, message in messages[first_cell : first_cell + CELLS_PER_SITE]:
                    message["value"] = 0.0
            del messages[hour // 12 % CELLS]  # each cell in turn stops reporting
            batched = [
                {"timestamp": format_hour(hour - 1), "value": value} for value in (5.0, "junk")
            ]
            messages += [
                rng.choice(messages),
                make_message(name, hour - rng.randrange(3), 7.0, capacity=rng.randrange(200)),
                rng.choice(
                    [(name, {"timestamp": format_hour(hour)}), make_message(name, hour + 9000, 1.0)]
                ),
                (name, {"series_id": name, "metrics": batched}),
            ]
            for key, value in messages:
                producer.produce(self._harness.topic, json.dumps(value), key)
            if producer.flush(5):  # a broker restart can stall librdkafka permanently
                producer.purge()
                producer = self._broker.create_producer()
            hour += 1
            self._produced_hours = hour

    def _read_output_by_key(self, harness):
        """Return the forecast, alarm and incident messages of `harness` by (topic suffix, key)."""
        return {
            (suffix, key): values
            for suffix in ("", ".alarms", ".incidents")
            for key, values in group_values_by_key(
                self._broker.read(harness.output + suffix)
            ).items()
        }

    def _compare_outputs(self, reference):
        actual = self._read_output_by_key(self._harness)
        expected = self._read_output_by_key(reference)
        actual_counts = Counter(chain.from_iterable(actual.values()))
        expected_counts = Counter(chain.from_iterable(expected.values()))
        dead_letters = [
            sorted(map(repr, harness.read_dead_letters())) for harness in (self._harness, reference)
        ]
        counts = Counter(suffix for (suffix, _), values in actual.items() for _ in values)
        incidents = [harness.read_incidents() for harness in (self._harness, reference)]
        return {
            "forecasts": counts[""],
            "alarms": counts[".alarms"],
            "incidents": counts[".incidents"],
            "dead_letters": len(dead_letters[0]),
            "lost": (expected_counts - actual_counts).total(),
            "doubled_or_changed": (actual_counts - expected_counts).total(),
            "series_out_of_order": sum(actual.get(key) != expected[key] for key in expected),
            "incidents_out_of_order": int(incidents[0] != incidents[1]),
            "dead_letters_differ": int(dead_letters[0] != dead_letters[1]),
        }


class ClusterChaosRun(ChaosRun):
    """A run on three brokers. The workers must keep committing while any one is unavailable."""

    def run(self, *arguments):
        self._leaders, self._leader_change_count = {}, 0
        return super().run(*arguments) | {"leader_changes": self._leader_change_count}

    def restart_broker(self):
        broker = self._choose_leader_broker()
        broker.stop(cleanly=self._random.random() < 0.5)
        self._wait_until_recovered()
        broker.start()
        self._count_leader_changes()

    def suspend_broker(self):
        """Suspend a broker until the controller fences it, so that it resumes as a stale leader."""
        broker = self._choose_leader_broker()
        live_broker = next(other for other in self._broker.brokers.values() if other is not broker)

        def is_fenced():
            # A new client each time: an existing one may send the request to the suspended broker.
            with suppress(KafkaException):
                metadata = KafkaClients(live_broker.address).admin.list_topics(timeout=2)
                return broker.port not in {node.port for node in metadata.brokers.values()}

        with broker.suspend_process():
            wait_until(is_fenced)
            self._wait_for_input(self._random.randrange(1, 4))
        self._count_leader_changes()

    def elect_leaders(self):
        self._broker.wait_until_in_sync()
        self._broker.elect_preferred_leaders()
        self._count_leader_changes()

    def _choose_leader_broker(self):
        self._wait_until_connected()
        self._broker.wait_until_in_sync()
        self._count_leader_changes()
        return self._broker.brokers[self._random.choice(sorted(self._leaders.values()))]

    def _count_leader_changes(self):
        current_leaders = {
            partition: p.leader
            for partition, p in self._broker.get_partition_metadata().items()
            if p.leader > 0
        }
        self._leader_change_count += sum(
            self._leaders.get(partition, leader) != leader
            for partition, leader in current_leaders.items()
        )
        self._leaders |= current_leaders


def count_differences(result):
    names = "lost", "doubled_or_changed", "series_out_of_order", "dead_letters_differ"
    return sum(result[name] for name in (*names, "incidents_out_of_order"))
