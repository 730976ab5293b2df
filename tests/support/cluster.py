"""A cluster of three real brokers, with a default replication factor of 1."""

from contextlib import ExitStack, suppress
from pathlib import Path

from confluent_kafka import ElectionType, KafkaException

from tests.support.broker import Broker, KafkaClients, find_free_port, wait_until

_PROPERTIES = (
    "default.replication.factor=1",
    "offsets.topic.replication.factor=3",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.replication.factor=3",
    "transaction.state.log.min.isr=2",
    "transaction.state.log.num.partitions=3",
    "broker.heartbeat.interval.ms=500",
    "broker.session.timeout.ms=4000",
    "replica.lag.time.max.ms=10000",
)


class Cluster(KafkaClients):
    replicas = 3

    def __init__(self, data_directory):
        ports = {node: find_free_port() for node in (1, 2, 3)}
        voters = ",".join(f"{node}@127.0.0.1:{port}" for node, port in ports.items())
        self.brokers = {}
        for node, port in ports.items():
            (node_directory := Path(data_directory, str(node))).mkdir()
            (node_directory / "controller-port").write_text(str(port))
            identity = f"node.id={node}", f"controller.quorum.voters={voters}"
            self.brokers[node] = Broker(node_directory, *identity, *_PROPERTIES)
        super().__init__(",".join(broker.address for broker in self.brokers.values()))

    def __enter__(self):
        with ExitStack() as stack:
            for broker in self.brokers.values():
                broker.launch_process()  # startup blocks until there is a quorum
                stack.callback(broker.stop)
            for broker in self.brokers.values():
                broker.wait_until_started()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def create_topic(self, partitions=1, name=None, **config):
        return super().create_topic(partitions, name, **{"min_insync_replicas": 2} | config)

    def get_partition_metadata(self):
        """Return each partition's leader, replicas and ISR, keyed by (topic, partition)."""
        topics = self.admin.list_topics(timeout=60).topics
        return {
            (t, n): metadata
            for t, topic in topics.items()
            for n, metadata in topic.partitions.items()
        }

    def wait_until_in_sync(self):
        def is_in_sync():
            with suppress(KafkaException):
                return all(
                    len(metadata.isrs) == len(metadata.replicas)
                    for metadata in self.get_partition_metadata().values()
                )

        wait_until(is_in_sync, 300)

    def elect_preferred_leaders(self):
        self.admin.elect_leaders(ElectionType.PREFERRED).result(60)
