"""Series id prefixes, which separate input topics in the output topic across runs and groups.

Each input topic appends a claim for a prefix to the inputs topic, and its first claim wins. A
topic's series ids therefore do not change when another topic is added.
"""

from contextlib import closing

from busyhour.consumers.kafka.clients.interface import Client, Partition
from busyhour.consumers.kafka.clients.scan import read_full_log
from busyhour.consumers.kafka.settings import KafkaSettings


def register_prefixes(client: Client, settings: KafkaSettings) -> dict[str, str]:
    """Return the id prefix of each topic in `settings.topics`, writing new claims with `client`.

    A first topic that is the only input gets no prefix. Any other gets its name and a slash.
    """
    claims_partition = Partition(settings.inputs_topic, 0)
    while True:
        claims = _read_registered_prefixes(client, claims_partition)
        unclaimed = [topic for topic in settings.topics if topic not in claims]
        if not unclaimed:
            return {topic: settings.prefixes.get(topic, claims[topic]) for topic in settings.topics}
        is_only_topic = not claims and len(unclaimed) == 1
        with closing(client.open_writer()) as writer:
            for topic in unclaimed:
                prefix = "" if is_only_topic else f"{topic}/"
                writer.send(claims_partition, topic.encode(), prefix.encode())
            writer.flush()


def _read_registered_prefixes(client: Client, claims_partition: Partition) -> dict[str, str]:
    claims: dict[str, str] = {}
    for topic, value in read_full_log(client, claims_partition):
        prefix = value.decode(errors="replace")
        if topic and prefix not in claims.values():
            claims.setdefault(topic.decode(errors="replace"), prefix)
    return claims
