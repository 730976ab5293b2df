"""The long chaos run. It checks correctness, not speed, so `make bench` excludes it."""

import argparse
import random
import sys
import time
from itertools import cycle, islice
from tempfile import TemporaryDirectory

from tests.support.broker import Broker
from tests.support.chaos import CLUSTER_FAULTS, FAULTS, ChaosRun, ClusterChaosRun, count_differences
from tests.support.cluster import Cluster
from tests.support.kafka_harness import CLIENTS

SETUP_BY_BROKER_COUNT = {
    1: (Broker, ChaosRun, FAULTS),
    3: (Cluster, ClusterChaosRun, CLUSTER_FAULTS),
}


def main() -> None:
    """Inject the faults, and exit with 1 if the output differs from a fault-free run's."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kafka_chaos", description=__doc__)
    parser.add_argument("client", nargs="?", choices=CLIENTS, default=CLIENTS[0])
    parser.add_argument("faults", nargs="?", type=int, default=50)
    parser.add_argument("seed", nargs="?", type=int, default=0)
    parser.add_argument("--brokers", type=int, choices=SETUP_BY_BROKER_COUNT, default=1)
    options = parser.parse_args()
    cluster_class, chaos_class, kinds = SETUP_BY_BROKER_COUNT[options.brokers]
    faults = list(islice(cycle(kinds), options.faults))
    random.Random(options.seed).shuffle(faults)
    start_time = time.monotonic()

    def print_fault(fault):
        print(f"{time.monotonic() - start_time:4.0f} s {fault}", flush=True)

    with TemporaryDirectory() as directory, cluster_class(directory) as cluster:
        result = chaos_class(cluster, options.client, options.seed).run(faults, print_fault)
    for name, value in result.items():
        print(f"{name:24}{value:10,}")
    sys.exit(1 if count_differences(result) or result.get("leader_changes") == 0 else 0)


if __name__ == "__main__":
    main()
