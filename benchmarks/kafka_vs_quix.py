"""The worker on librdkafka, against Quix Streams with a river HoltWinters for each key."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.kafka_comparison import (
    RECORDS,
    Seconds,
    compare_runners,
    create_backlog,
    time_worker,
)
from tests.support.broker import Broker
from tests.support.kafka_harness import ROOT, KafkaHarness


def install_quix() -> Path:
    """Install Quix Streams into build/quix once, and return that environment's interpreter."""
    venv_directory = ROOT / "build" / "quix"
    python = venv_directory / "bin" / "python"
    if not (venv_directory / "ready").exists():
        print(f"Installing Quix Streams into {venv_directory}")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv_directory], check=True)
        pip = sys.executable, "-m", "pip", "--python", python
        subprocess.run([*pip, "install", "--quiet", "--group", "quix"], cwd=ROOT, check=True)
        (venv_directory / "ready").touch()
    return python


def time_quix(python: Path, broker: Broker, topic: str, target: str) -> Seconds:
    """Time the Quix application from `topic` to `target` on `broker`, run by `python`."""
    with TemporaryDirectory() as state:
        app = "-m", "benchmarks.kafka_quix_app", broker.address, topic, target, state, str(RECORDS)
        wall, cpu = subprocess.check_output([python, *app], cwd=ROOT).split()[-2:]
    return float(wall), float(cpu)


def run_benchmark() -> dict[str, float]:
    """Return the worker's throughput relative to Quix Streams'."""
    python = install_quix()
    with create_backlog() as (broker, topic):

        def run_worker(target: str) -> Seconds:
            return time_worker(KafkaHarness(broker, "librdkafka", topic=topic, output_topic=target))

        run_quix = partial(time_quix, python, broker, topic)
        runners = {"busyhour": run_worker, "Quix Streams": run_quix}
        return compare_runners(broker, "kafka_vs_quix", runners)


if __name__ == "__main__":
    print(run_benchmark())
