"""Send records to a topic, keyed by series."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from busyhour.consumers.inventory.capacities import to_capacity_array
from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.gc_tuning import raise_gc_threshold
from busyhour.consumers.kafka.messages import encode_records
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.sinks.tables import replace_atomically
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings


class Publisher:
    """A producer of input records, used as a context manager.

    Args:
        settings: Brokers, client library and client options.
        topic: The destination topic. It is created if it does not exist.
        partitions: The required partition count. None accepts an existing topic's count, and
            creates a new topic with one partition.
    """

    def __init__(self, settings: KafkaSettings, topic: str, partitions: int | None = None) -> None:
        self._topic = topic
        self._client = connect_client(settings)
        try:
            partition_count = self._client.fetch_partition_counts([topic]).get(topic)
            if partition_count is None:
                self._client.create_topic(topic, partitions or 1, {})
            elif partitions not in (None, partition_count):
                raise InputError(
                    t"topic {topic} exists, and its partition count is {partition_count}: "
                    t"omit {Setting('partitions')}, or choose another topic"
                )
            self._writer = self._client.open_writer()
        except BaseException:
            self._client.close()
            raise

    def send(self, records: Records, capacity: NDArray[np.float64] | None = None) -> None:
        """Send `records`, and block until the broker has acknowledged them.

        `capacity`, if given, has one element for each of `records.names`.
        """
        with raise_gc_threshold():
            self._writer.send_keyed(self._topic, *encode_records(records, capacity))
            self._writer.flush()

    def send_traffic(
        self, traffic: Traffic, on_progress: Callable[[float], None] = lambda _: None
    ) -> None:
        """Send `traffic` with its capacities, calling `on_progress` with each batch's size."""
        capacity = to_capacity_array(traffic.names, traffic.capacities)
        for records in traffic.iter_batches():
            self.send(records, capacity if traffic.capacities else None)
            on_progress(len(records))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
        self._client.close()


class _PublishState(BaseModel):
    checkpoint: dict[str, Any]
    model: dict[str, Any]
    """The step and the measures that the source has shown."""


class FollowingPublisher:
    """Sends a followed source's traffic. After a kill it may repeat records, which count once.

    Args:
        publisher: The producer.
        model: The configured settings.
        state_directory: Where to store the source's checkpoint, if anywhere.
        on_settings: Called with the settings that the traffic shows, whenever they change.
    """

    def __init__(
        self,
        publisher: Publisher,
        model: ModelSettings,
        state_directory: Path | None,
        on_settings: Callable[[ModelSettings], None],
    ) -> None:
        self._publisher, self._on_settings = publisher, on_settings
        self._path = state_directory and state_directory / "publish.json"
        self.settings = model
        self.checkpoint: dict[str, Any] | None = None
        if self._path and self._path.exists():
            try:
                stored = _PublishState.model_validate_json(self._path.read_bytes())
                configured = model.model_dump(exclude_unset=True)
                self.settings = ModelSettings.model_validate(stored.model | configured)
            except ValidationError:
                raise InputError(
                    f"{self._path} is corrupt: delete it to resend all records"
                ) from None
            self.checkpoint = stored.checkpoint

    def add_traffic(self, traffic: Traffic) -> None:
        """Send `traffic`, and wait for the broker's acknowledgement."""
        self._publisher.send_traffic(traffic)
        if traffic.model != self.settings:
            self.settings = traffic.model
            self._on_settings(traffic.model)

    def finish_poll(self, is_connected: bool) -> None:
        """Do nothing: the follower logs a change of `is_connected`."""

    def commit(self, checkpoint: dict[str, Any]) -> None:
        """Store `checkpoint`."""
        if self._path:
            model = self.settings.model_dump(mode="json", exclude_defaults=True)
            with replace_atomically(self._path) as temporary:
                state = _PublishState(checkpoint=checkpoint, model=model)
                temporary.write_text(state.model_dump_json(), "utf-8")
