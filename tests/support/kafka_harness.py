"""Runs workers on the real broker, as processes or threads, and generates their input."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

from busyhour.commands.shared.terminal import format_flag
from busyhour.consumers.kafka.input.dead_letters import REASONS
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.worker.job import prepare_job
from busyhour.consumers.kafka.worker.loop import Worker
from busyhour.consumers.kafka.worker.partition.history import History
from busyhour.consumers.kafka.worker.status import Status
from busyhour.consumers.sources.settings import FileSettings
from busyhour.simulator import DEFAULT_START, Network
from busyhour.stream.errors import InputError, format_message
from busyhour.stream.settings import ModelSettings
from tests.support.broker import find_free_port, make_unique_name, wait_until

ROOT = Path(__file__).parents[2]
CLIENTS = ["kafka-python", "librdkafka"]


def format_hour(hour):
    """Return the ISO 8601 timestamp of `hour`, counted from the simulator's start."""
    return f"{datetime.fromtimestamp(DEFAULT_START + round(3600 * hour), UTC):%Y-%m-%dT%H:%M:%SZ}"


def make_message(name, hour, value, **extra_fields):
    return name, {"series_id": name, "timestamp": format_hour(hour), "value": value, **extra_fields}


def simulate_messages(cell_count, first_hour, hour_count):
    network = Network(cell_count)
    return [
        make_message(name, first_hour + row, value)
        for row, values in enumerate(network.generate_traffic(first_hour, hour_count).tolist())
        for name, value in zip(network.names, values, strict=True)
    ]


def write_groups_file(directory, names, cells_per_site):
    """Write a file to `directory` that puts consecutive `names` on sites, and return its path."""
    rows = (f"{name},S{index // cells_per_site}\n" for index, name in enumerate(names))
    (path := directory / f"groups-{cells_per_site}.csv").write_text(
        "series_id,site\n" + "".join(rows)
    )
    return path


def group_values_by_key(messages):
    """Return the values of `messages` by key. Kafka guarantees order only within a key."""
    values = {}
    for message in messages:
        values.setdefault(message.key(), []).append(message.value())
    return values


def start_command(*arguments, env=None, **options):
    command = [sys.executable, "-m", "busyhour", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | (env or {}), text=True, **options)


def run_command(*arguments, env=None):
    """Run `busyhour` with `arguments` and `env`, and return its exit code and standard error."""
    process = start_command(*arguments, env=env, stderr=subprocess.PIPE)
    try:
        stderr = process.communicate()[1]
    finally:
        process.kill()
    return process.returncode, stderr


def raises_input_error(pattern):
    """Expect an InputError that matches `pattern` as the command line prints it."""

    def check_message(error):
        message = format_message(error, format_flag)
        assert re.search(pattern, message), f"{pattern!r} does not match {message!r}"
        return True

    return pytest.raises(InputError, check=check_message)


class KafkaHarness:
    """An input topic, a unique output topic and the worker settings that connect them."""

    def __init__(self, broker, client, partitions=1, topic=None, **settings):
        self.broker, self.client = broker, client
        self.topic = topic or broker.create_topic(partitions)
        self.output = settings.get("output_topic") or make_unique_name("forecasts")
        self.settings = {"brokers": broker.address, "client": client, "topics": [self.topic]}
        self.settings |= {"output_topic": self.output, **settings}
        self.kafka = KafkaSettings(**self.settings)

    def clone_with_new_output(self, **settings):
        """Return a harness with the same input, a new group and output, and updated `settings`."""
        inherited = {name: value for name, value in self.settings.items() if name != "output_topic"}
        del inherited["brokers"], inherited["client"]
        return KafkaHarness(self.broker, self.client, topic=self.topic, **inherited | settings)

    def send(self, messages, **config):
        self.broker.send(self.topic, messages, **config)

    def read_forecast_messages(self):
        return self.broker.read_json(self.output)

    def read_incidents(self):
        return self.broker.read_json(self.kafka.incidents_topic)

    def read_alarms(self):
        return self.broker.read_json(self.kafka.alarms_topic)

    def read_dead_letters(self):
        return [
            {"key": message.key(), "value": message.value()}
            | {name: text.decode() for name, text in message.headers()}
            for message in self.broker.read(self.kafka.dead_letter_topic)
        ]

    def assert_matches_reference_run(self, **worker_settings):
        """Assert that the output equals that of one uninterrupted worker on the same input."""
        reference = self.clone_with_new_output()
        reference.run(**worker_settings)
        actual = group_values_by_key(self.broker.read(self.output))
        assert actual
        assert actual == group_values_by_key(self.broker.read(reference.output))

    def run(self, **settings):
        """Run a worker in this process until it is idle."""
        worker = ThreadWorker(self, **settings)
        worker.run(until_idle=True)
        return worker

    @contextmanager
    def run_in_thread(self, **settings):
        worker = ThreadWorker(self, **settings)
        with ThreadPoolExecutor(1) as pool:
            worker.ended = pool.submit(worker.run)
            try:
                yield worker
            finally:
                worker.stop.set()
            worker.ended.result()

    def spawn_worker(self, *flags, **settings):
        variables = {
            f"BUSYHOUR_KAFKA__{name.upper()}": value if type(value) is str else json.dumps(value)
            for name, value in (self.settings | settings).items()
        }
        return WorkerProcess(flags, variables)


class ThreadWorker:
    def __init__(self, harness, model=None, history=None, groups=None, **settings):
        job = prepare_job(
            KafkaSettings(**harness.settings | settings),
            ModelSettings(**model or {}),
            FileSettings(),
            groups,
        )
        self.metrics, self.status, self.stop = WorkerMetrics(REASONS), Status(), threading.Event()
        self._worker = Worker(job, self.metrics, self.status, history and History(job, history))

    def run(self, until_idle=False):
        self._worker.run(self.stop, until_idle)

    def inject_fatal_error(self, error):
        """Raise `error` in the worker's next loop iteration, and wait for its thread to exit."""

        def raise_error():
            raise error

        self._worker._run_iteration = raise_error
        self.ended.exception(60)

    def read_metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"busyhour_{name}", labels)

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.ended.done())
        if self.ended.done():
            self.ended.result()

    def wait_for_records(self, count):
        self.wait_until(lambda: self.read_metric("records_total") >= count)


class WorkerProcess:
    def __init__(self, flags, variables):
        self._address = f"127.0.0.1:{find_free_port()}"
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        listen = "--listen", self._address
        self.process = start_command("run", *listen, *flags, env=variables, stderr=self._log)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def find_log_events(self, message):
        lines = map(json.loads, self.log.splitlines())
        return [line for line in lines if line["message"] == message]

    def http_get(self, path):
        """Return the status code and body for `path`, or (None, "") if the connection fails."""
        try:
            with urllib.request.urlopen(f"http://{self._address}{path}", timeout=2) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def read_metric(self, name):
        """Return the sum of the metric `name` over all label values."""
        samples = (line.rpartition(" ") for line in self.http_get("/metrics")[1].splitlines())
        return sum(float(n) for s, _, n in samples if s.partition("{")[0] == f"busyhour_{name}")

    def wait_until(self, condition, timeout=120):
        try:
            wait_until(lambda: self.process.poll() is not None or condition(), timeout)
        except AssertionError as error:
            state = f"{self.http_get('/readyz')}, lag {self.read_metric('lag_records')}"
            raise AssertionError(f"{error}; {state}\n{self.log}") from None
        assert self.process.poll() is None, self.log

    def wait_until_ready(self):
        self.wait_until(lambda: self.http_get("/readyz")[0] == 200)

    def kill_process(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_process()
