"""A real Kafka broker for tests and benchmarks, with clients independent of the product's."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from filelock import FileLock

SCRIPT = Path(__file__).parents[2] / "deploy" / "local" / "kafka"
_NO_LOGGING = {"log_level": 0}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def make_unique_name(prefix):
    """Return a topic or group name that starts with `prefix` and is unique to the caller."""
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def wait_until(condition, timeout=90):
    """Poll `condition`, and return its first truthy value within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.05)
    return value


def require_java(version=None):
    if not (shutil.which("java") and shutil.which("mvn")):
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail("a real Kafka broker needs Java 25 and Maven 3.10")
    with FileLock(Path(tempfile.gettempdir(), f"busyhour-kafka-{os.getuid()}.lock")):
        # This downloads Kafka, which parallel test processes must not do concurrently.
        build_java_command(version=version)


def build_java_command(*arguments, version=None):
    """Return the `java` command for `arguments`, with the class path of Kafka `version`."""
    env = os.environ | ({"KAFKA_VERSION": version} if version else {})
    path = subprocess.check_output([SCRIPT, "--classpath"], text=True, env=env)
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", path.strip(), *map(str, arguments)]


class KafkaClients:
    """confluent-kafka clients for the cluster at `address`."""

    replicas = 1

    def __init__(self, address):
        self.address = address
        self._config = {"bootstrap.servers": self.address, **_NO_LOGGING}
        self._config |= {"reconnect.backoff.max.ms": 200, "retry.backoff.ms": 10}
        # After a restart of the broker, librdkafka can otherwise stall for minutes.
        self._config["metadata.recovery.strategy"] = "none"
        self._config["topic.metadata.refresh.interval.ms"] = 1000
        self.admin = AdminClient(self._config)

    def create_topic(self, partitions=1, name=None, **config):
        """Create a topic with `partitions` and `config`, and return its `name`."""
        name = name or make_unique_name("traffic")
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        topic = NewTopic(name, partitions, self.replicas, config=config)
        self.admin.create_topics([topic])[name].result(60)
        wait_until(lambda: len(self.list_topic_partitions(name)) == partitions)
        return name

    def list_topic_partitions(self, topic):
        metadata = self.admin.list_topics(timeout=60).topics.get(topic)
        return [TopicPartition(topic, n) for n in sorted(metadata.partitions)] if metadata else []

    def list_client_ids(self, group):
        """Return the client ids of the members of `group`, or None if the request fails."""
        with suppress(KafkaException):
            futures = self.admin.describe_consumer_groups([group], request_timeout=10)
            return [member.client_id for member in futures[group].result(60).members]

    def create_producer(self, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        defaults = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return Producer(self._config | defaults | config)

    def create_consumer(self, group="test-reader"):
        config = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        config |= {"isolation.level": "read_committed", "enable.partition.eof": True}
        return Consumer(self._config | config)

    def send(self, topic, messages, **config):
        """Send (key, value[, partition]) `messages` to `topic`. A dict value is sent as JSON."""
        producer = self.create_producer(**config)
        producer.list_topics(topic, 60)  # connect now, not on a 0.5 s timer
        for key, value, *partition in messages:
            value = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(topic, value, key, *partition)
        assert producer.flush(60) == 0

    def read(self, topic):
        return list(self.iter_committed_messages(topic))

    def iter_committed_messages(self, topic):
        """Yield every message that is currently committed in `topic`."""
        partitions = self.list_topic_partitions(topic)
        consumer = self.create_consumer()
        consumer.list_topics(topic, 60)
        consumer.assign(
            [TopicPartition(topic, topic_partition.partition, -2) for topic_partition in partitions]
        )
        eof_partitions = set()
        while len(eof_partitions) < len(partitions):
            for message in consumer.consume(10_000, 0.02):
                if (error := message.error()) is None:
                    yield message
                elif error.name() == "_PARTITION_EOF":
                    eof_partitions.add(message.partition())
                else:
                    raise KafkaException(error)
        consumer.close()

    def read_json(self, topic):
        return [json.loads(message.value()) for message in self.read(topic)]


class Broker(KafkaClients):
    def __init__(self, data_directory, *properties, port=None):
        self.port = port or find_free_port()
        self._data_directory, self._properties = Path(data_directory), properties
        super().__init__(f"127.0.0.1:{self.port}")

    def start(self):
        self.launch_process()
        self.wait_until_started()

    def launch_process(self):
        self._data_directory.mkdir(exist_ok=True)
        with (self._data_directory / "broker.log").open("w") as output:
            self._process = subprocess.Popen(
                [SCRIPT, str(self.port), self._data_directory, *self._properties],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | {"KAFKA_CONTROLLER_PORT": str(find_free_port())},
            )

    def wait_until_started(self):
        log = self._data_directory / "broker.log"
        try:
            wait_until(lambda: "Server started" in log.read_text() or self._process.poll(), 500)
            assert self._process.poll() is None, log.read_text()
        except BaseException:
            self.stop()
            raise

    def stop(self, cleanly=False):
        self._process.terminate() if cleanly else self._process.kill()
        self._process.wait()

    def get_log_bytes(self, topic):
        """Return the size on disk of the log segments of `topic`."""
        return sum(path.stat().st_size for path in self._data_directory.rglob(f"{topic}-*/*.log"))

    def read_cpu_seconds(self):
        ticks = Path(f"/proc/{self._process.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def suspend_process(self):
        """Suspend the broker with SIGSTOP: connections stay open, but requests get no response."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
