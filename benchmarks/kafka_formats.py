"""The same traffic as JSON, Avro and Protobuf, from topic to topic on librdkafka."""

from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.kafka_comparison import CELLS, HOURS, RECORDS, ROUNDS, time_worker
from tests.support.broker import Broker
from tests.support.kafka_harness import KafkaHarness, simulate_messages
from tests.support.schema_registry import FakeSchemaRegistry
from tests.support.serialisers import SERIALISERS


def run_benchmark() -> dict[str, float]:
    """Return the throughput with Avro and with Protobuf, relative to JSON."""
    with (
        TemporaryDirectory() as directory,
        Broker(directory) as broker,
        FakeSchemaRegistry() as registry,
    ):
        harnesses, seconds = {}, {kind: [] for kind in SERIALISERS}
        for kind, serialiser in SERIALISERS.items():
            harnesses[kind] = KafkaHarness(broker, "librdkafka", **registry.settings)
            serialise = serialiser(registry)
            for hour in range(0, HOURS, 50):
                messages = simulate_messages(CELLS, hour, 50)
                harnesses[kind].send((key, serialise(row)) for key, row in messages)
        for _ in range(ROUNDS):
            for kind, harness in harnesses.items():
                seconds[kind].append(time_worker(harness.clone_with_new_output())[0])
    rates = {kind: RECORDS / median(durations) for kind, durations in seconds.items()}
    for kind, rate in rates.items():
        print(f"{kind:10}{rate:10,.0f} records/s")
    return {f"{kind}_over_json": rates[kind] / rates["json"] for kind in ("avro", "protobuf")}


if __name__ == "__main__":
    print(run_benchmark())
