from contextlib import closing

from busyhour.consumers.kafka import tail
from tests.support.broker import wait_until


def test_tail_backfills_newest_first_and_follows_committed_messages(site, broker, monkeypatch):
    monkeypatch.setattr(tail, "_CHUNK_MESSAGES", 10)
    monkeypatch.setattr(tail, "_METADATA_REFRESH_SECONDS", 0.1)
    broker.create_topic(name=site.output)
    producer = broker.create_producer(transactional_id=site.output)
    producer.init_transactions(60)

    def write_transaction(numbers, end):
        producer.begin_transaction()
        for number in numbers:
            producer.produce(site.output, str(number))
        producer.flush(60)
        end(60)

    write_transaction(range(15), producer.commit_transaction)
    write_transaction([-1] * 12, producer.abort_transaction)
    write_transaction(range(15, 30), producer.commit_transaction)
    wait_until(lambda: len(broker.read(site.output)) == 30)
    chunks, new, summaries = [], [], []
    with closing(tail.Tail(site.kafka)) as reader:

        def poll_tail():
            batch = reader.poll(0.05)
            chunks.extend(batch.older.values())
            new.extend(batch.new)
            summaries.extend(batch.summaries)

        wait_until(lambda: poll_tail() or not reader.backfilling)
        assert len(chunks) > 2
        assert [int(value) for chunk in chunks[::-1] for value in chunk] == list(range(30))
        write_transaction([-2], producer.abort_transaction)
        write_transaction([30], producer.commit_transaction)
        broker.send(broker.create_topic(name=site.kafka.regimes_topic), [("shard", b"made later")])
        wait_until(lambda: poll_tail() or (new and summaries))
    assert (new, summaries) == ([b"30"], [b"made later"])
