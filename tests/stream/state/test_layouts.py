"""A stored layout never changes without a new version, and a migration to it.

After giving a part a new version, record it: python -m tests.stream.state.test_layouts
A version that no release has stored yet may be recorded again, by deleting its file first.
"""

from pathlib import Path

import pytest

from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.state.versions import MIGRATIONS, VERSIONS

STORED = Shard(ModelSettings()).export_state()


def format_layout(part):
    arrays = sorted(STORED[part].items())
    return "".join(f"{name} {array.dtype.name} {list(array.shape)}\n" for name, array in arrays)


def get_layout_path(part):
    return Path(__file__).with_name("layouts") / f"{part}-{VERSIONS[part]}.txt"


@pytest.mark.parametrize("part", STORED)
def test_part_layout_matches_recorded_version(part):
    assert format_layout(part) == get_layout_path(part).read_text()


@pytest.mark.parametrize("part", STORED)
def test_every_part_version_has_migration(part):
    assert {(part, version) for version in range(2, VERSIONS[part] + 1)} <= MIGRATIONS.keys()


if __name__ == "__main__":
    for part_name in STORED:
        if not get_layout_path(part_name).exists():
            get_layout_path(part_name).write_text(format_layout(part_name))
