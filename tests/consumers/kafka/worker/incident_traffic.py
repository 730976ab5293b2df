"""A small network whose faults cross partitions."""

from functools import cache

from busyhour.consumers.kafka.clients.partitioners import HASH_FUNCTIONS
from tests.support.kafka_harness import make_message, simulate_messages

CELL_COUNT, CELLS_PER_SITE, PARTITION_COUNT = 24, 4, 4
FAULT_HOUR = 24 * 12 + 11
END_HOUR = FAULT_HOUR + 34
NAMES = [name for name, _ in simulate_messages(CELL_COUNT, 0, 1)]
GROUPS = {name: (f"site=S{index // CELLS_PER_SITE}",) for index, name in enumerate(NAMES)}
# The cells of each outage, and its hours. The last one is open at the end.
OUTAGES = (
    (NAMES[4:8], range(FAULT_HOUR, FAULT_HOUR + 6)),
    (NAMES[17:18], range(FAULT_HOUR + 1, FAULT_HOUR + 8)),
    (NAMES[12:16], range(END_HOUR - 5, END_HOUR)),
)


def get_partition(name):
    return HASH_FUNCTIONS["murmur2"](name.encode()) % PARTITION_COUNT


@cache
def _simulate_outages():
    messages = simulate_messages(CELL_COUNT, 0, END_HOUR)
    for names, hours in OUTAGES:
        for name in names:
            for hour in hours:
                messages[hour * CELL_COUNT + NAMES.index(name)] = make_message(name, hour, 0.0)
    return messages


def simulate_outages(first_hour=0, end_hour=END_HOUR, partitions=range(PARTITION_COUNT)):
    """Return the messages of `partitions` from `first_hour` up to `end_hour`."""
    messages = _simulate_outages()[first_hour * CELL_COUNT : end_hour * CELL_COUNT]
    names = {name for name in NAMES if get_partition(name) in partitions}
    return [(name, message) for name, message in messages if name in names]
