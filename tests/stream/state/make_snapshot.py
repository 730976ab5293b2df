"""Writes the committed snapshot: python -m tests.stream.state.make_snapshot

Run it only for a new format, and keep the files of earlier formats: every release must open them.
"""

from pathlib import Path

import numpy as np

from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.snapshot import dump_shard
from busyhour.stream.state.container import FORMAT_VERSION

CELLS, HOURS = 2, 24 * 7 + 2
SETTINGS = ModelSettings(timezone="Europe/Rome", max_regimes=1)


def make_snapshot_records(first_hour, hour_count):
    """Return a sinusoidal series. It must not change: the stored snapshots were trained on it."""
    hour, series = np.divmod(
        np.arange(first_hour * CELLS, (first_hour + hour_count) * CELLS), CELLS
    )
    value = (series + 1) * (100 + 60 * np.sin(hour * np.pi / 12) + 3 * np.sin(hour * 1.7))
    return Records(["small", "large"], series.astype(np.int32), 3600 * (484_440 + hour), value)


def get_snapshot_path(version):
    return Path(__file__).with_name(f"format-{version}.snapshot")


if __name__ == "__main__":
    shard = Shard(SETTINGS)
    shard.process_records(make_snapshot_records(0, HOURS))
    get_snapshot_path(FORMAT_VERSION).write_bytes(
        b"".join(dump_shard(shard, {"made_by": "make_snapshot"}))
    )
