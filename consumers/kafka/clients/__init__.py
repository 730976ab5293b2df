"""Kafka client libraries, behind one interface."""

from importlib.util import find_spec

from busyhour.consumers.kafka.clients.interface import Client
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.errors import InputError


def connect_client(settings: KafkaSettings) -> Client:
    """Return a connected client of the library that `settings.client` selects."""
    if settings.client == "kafka-python":
        from busyhour.consumers.kafka.clients.kafka_python.client import KafkaPythonClient

        return KafkaPythonClient(settings)
    if find_spec("confluent_kafka") is None:
        raise InputError(
            "the librdkafka client requires an optional dependency: pip install confluent-kafka"
        )
    from busyhour.consumers.kafka.clients.librdkafka.client import LibrdkafkaClient

    return LibrdkafkaClient(settings)
