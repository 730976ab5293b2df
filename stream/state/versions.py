"""The version of each part of a stored shard, and the migrations between versions.

A part whose layout or meaning changes after a release needs a new version and a migration. Version
0 is a part that an earlier release did not have.
"""

from collections.abc import Callable, Mapping
from functools import partial

from busyhour.stream.state import ingest_2
from busyhour.stream.state.alarms_2 import migrate_alarms
from busyhour.stream.state.container import SnapshotError
from busyhour.stream.state.relearning import drop_state_part
from busyhour.stream.state.series_2 import migrate_series
from busyhour.stream.state.series_3 import prune_series
from busyhour.stream.state.weeks_1 import init_weekly_loads
from busyhour.stream.tables import StoredState

Migration = Callable[[StoredState], None]
"""Updates its part in place, or calls `drop_state_part`. Earlier parts are already migrated."""

VERSIONS = {
    "ingest": 2,
    "history": 1,
    "weeks": 1,
    "holidays": 1,
    "series": 3,
    "regimes": 3,
    "forecast": 3,
    "alarms": 2,
}

MIGRATIONS: dict[tuple[str, int], Migration] = {
    ("ingest", 2): ingest_2.migrate_ingest,
    ("weeks", 1): init_weekly_loads,
    ("series", 2): migrate_series,
    ("series", 3): prune_series,
    # Version 1 clustered other features, in three ways, and had SVRs for each.
    ("regimes", 2): partial(drop_state_part, part="regimes"),
    ("forecast", 2): partial(drop_state_part, part="forecast"),
    # Version 2's SVRs had other inputs, and the regimes are learned together with them.
    ("regimes", 3): partial(drop_state_part, part="regimes"),
    ("forecast", 3): partial(drop_state_part, part="forecast"),
    ("alarms", 1): lambda _: None,  # `Shard.restore_state` learns it from the history
    ("alarms", 2): migrate_alarms,
}
"""Keyed by part and target version."""


def upgrade_state(stored: StoredState, versions: Mapping[str, int]) -> None:
    """Migrate each part of `stored` in place, from its entry in `versions` to `VERSIONS`."""
    if newer_parts := [part for part in versions if versions[part] > VERSIONS.get(part, 0)]:
        raise SnapshotError(
            f"the snapshot's {newer_parts[0]} state is from a later release: "
            "upgrade Busyhour to the release that wrote it"
        )
    for part, current_version in VERSIONS.items():
        for version in range(versions.get(part, 0) + 1, current_version + 1):
            if part in stored or version == 1:  # a dropped part needs no further migration
                MIGRATIONS[part, version](stored)
