import json

import pytest

from busyhour.consumers.kafka.input.partition_decoder import PartitionDecoder
from tests.support.kafka_harness import make_message

OLD_TIMESTAMP_MS = 1_600_000_000_000  # older than the retention of the rekeyed topic


@pytest.mark.parametrize("rekey", [False, True])
def test_decoder_receives_original_message_timestamps(make_harness, broker, monkeypatch, rekey):
    harness = make_harness(topic=broker.create_topic(retention_ms=-1), rekey=rekey)
    timestamps, decode_batch = [], PartitionDecoder.decode_batch

    def record_timestamps(decoder, batch):
        timestamps.extend(batch.timestamps)
        return decode_batch(decoder, batch)

    monkeypatch.setattr(PartitionDecoder, "decode_batch", record_timestamps)
    producer = broker.create_producer()
    for hour in range(3):
        message = json.dumps(make_message("a", hour, 1.0)[1])
        producer.produce(harness.topic, message, timestamp=OLD_TIMESTAMP_MS + hour)
    assert producer.flush(60) == 0
    harness.run()
    assert timestamps == [OLD_TIMESTAMP_MS, OLD_TIMESTAMP_MS + 1, OLD_TIMESTAMP_MS + 2]
    copies = broker.read(harness.kafka.get_rekeyed_topic(harness.topic)) if rekey else []
    assert all(copy.timestamp()[1] > OLD_TIMESTAMP_MS + 3 for copy in copies)
