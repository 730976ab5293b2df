"""Which shard gets the records of each renamed or split cell.

Each shard writes to the routes topic how many hours it holds of those cells. A cell is routed to
the shard with the most. The routes thus follow the stored state, whatever the producer's
partitioner is.
"""

import hashlib
from collections.abc import Callable, Mapping

import msgspec

from busyhour.consumers.kafka.clients.interface import Client, Partition, Reader
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.messages import KeyedMessages
from busyhour.stream.lineage import get_lineage
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings

_END_MARKER = ""  # in place of a cell id: the shard has written all of its claims


class _Claim(msgspec.Struct):
    """A message of the routes topic, whose key is [partition, cell]. Field names are stored."""

    digest: str
    """Identifies the changes that the cell's id is current under."""
    hour_count: int


class RouteTable:
    """The content of the routes `topic` for `partition_count` shards, under the changes in `model`.

    Attributes:
        partitions: By current cell id: the partition number. A route outlasts the row of the
            changes that caused it.
    """

    def __init__(self, topic: str, partition_count: int, model: ModelSettings) -> None:
        self.topic, self._partition_count = topic, partition_count
        self._lineage = get_lineage(model)
        self._related_cells = self._lineage.get_related_cells()
        rows = "".join(sorted(change.model_dump_json() for change in model.changes))
        self._digest = hashlib.sha256(rows.encode()).hexdigest()[:16]
        self.partitions: dict[str, int] = {}
        self._claims: dict[tuple[int, str], _Claim] = {}
        self._digest_offsets: dict[str, int] = {}
        self._new_routes: list[tuple[int, str]] = []
        self._position = 0

    def read_claims(self, client: Client, reader: Reader, on_progress: Callable[[], None]) -> None:
        """Read the new claims with `client` and `reader`, calling `on_progress` for each poll."""
        partition = Partition(self.topic, 0)
        start = max(self._position, client.fetch_offsets([partition], "earliest")[partition])
        end = client.fetch_offsets([partition], "latest")[partition]
        for batch in scan_partition(reader, partition, start, end, on_progress):
            for offset, key, value in zip(batch.offsets, batch.keys, batch.values, strict=True):
                claim = msgspec.json.decode(value or b"", type=_Claim)
                self._claims[msgspec.json.decode(key or b"", type=tuple[int, str])] = claim
                self._digest_offsets[claim.digest] = offset
        self._position = end
        recency = self._digest_offsets | {self._digest: NEVER}
        ranked = sorted(
            (recency[claim.digest], claim.hour_count, number, cell)
            for (number, cell), claim in self._claims.items()
            if cell != _END_MARKER
        )
        self.partitions = {cell: number for _, _, number, cell in ranked}

    def find_awaited_partitions(self) -> list[int]:
        """Return the partitions whose shards have not yet written claims under these changes."""
        markers = (self._claims.get((n, _END_MARKER)) for n in range(self._partition_count))
        return [
            n for n, marker in enumerate(markers) if not marker or marker.digest != self._digest
        ]

    def encode_claims(self, partition_number: int, hour_counts: Mapping[str, int]) -> KeyedMessages:
        """Return the messages in which `partition_number` claims its `hour_counts` by cell."""
        claims = {**hour_counts, _END_MARKER: 0}
        return self._encode_messages({(partition_number, c): n for c, n in claims.items()})

    def route_record(self, cell: str, timestamp: int, default_partition: int) -> int:
        """Return the partition for a record of `cell` at `timestamp`.

        A renamed or split cell that no shard holds gets a new route: its parent's, or else
        `default_partition`. Commit `pop_new_routes()` together with the record's copy.
        """
        cell = self._lineage.get_current_id(cell, timestamp)
        if cell in self._related_cells and cell not in self.partitions:
            parent = splits[-1].parent if (splits := self._lineage.splits.get(cell)) else cell
            self.partitions[cell] = self.partitions.get(parent, default_partition)
            self._new_routes.append((self.partitions[cell], cell))
        return self.partitions.get(cell, default_partition)

    def pop_new_routes(self) -> KeyedMessages:
        """Return the messages for the routes that `route_record` has added since the last call."""
        new_routes, self._new_routes = self._new_routes, []
        return self._encode_messages(dict.fromkeys(new_routes, 0))

    def _encode_messages(self, hour_counts: Mapping[tuple[int, str], int]) -> KeyedMessages:
        claims = (_Claim(self._digest, count) for count in hour_counts.values())
        return [*map(msgspec.json.encode, hour_counts)], [*map(msgspec.json.encode, claims)]
