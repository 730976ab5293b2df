"""The migration to version 2 of the `ingest` part: per-series event time, and stored parts."""

import numpy as np

from busyhour.stream.ingest.cursor import CURSOR
from busyhour.stream.ingest.rollup import EXACT_HOURS
from busyhour.stream.ingest.tables import PENDING_SERIES
from busyhour.stream.ingest.times.quarantine import Quarantine
from busyhour.stream.tables import (
    StoredState,
    add_prefix,
    get_field_views,
    pack_bytes,
    select_prefix,
)
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR


def migrate_ingest(stored: StoredState) -> None:
    """Migrate the `ingest` part of `stored` from version 1 to 2, in place."""
    old_arrays = stored["ingest"]
    old_cursors = select_prefix("cursors", old_arrays)
    series_count = len(old_arrays["cursors.hour"])
    cursors = np.zeros(series_count, CURSOR)
    for field in "hour", "open_hour", "observed", "revision", "phase", "round", "report", "value":
        cursors[field] = old_cursors[field]
    cursors["last_time"] = old_cursors["last_time"] - EPOCH
    cursors["last_value"] = old_cursors["value"]
    cursors["rising_since"] = cursors["last_time"]
    cursors["last_max_event_hour"] = np.minimum(
        cursors["last_time"] // SECONDS_PER_HOUR, old_arrays["watermark.hour"]
    )
    cursors["last_seen_at"] = (
        old_arrays["watermark.elapsed"]
        - old_arrays["watermark.hour"]
        + cursors["last_max_event_hour"]
    )
    cursors["first_hour"] = old_cursors["hour"]

    # Use the maximum number of parts. Restoring drops those that the interval does not have.
    exact = np.full(
        (series_count, EXACT_HOURS + 1, old_cursors["open_parts"].shape[1]), np.nan, np.float32
    )
    newest = np.maximum(old_cursors["hour"], old_cursors["open_hour"])
    for hour, parts in (
        (old_cursors["hour"], old_cursors["closed_parts"]),
        (old_cursors["open_hour"], old_cursors["open_parts"]),
    ):
        (slots,) = np.nonzero((hour > 0) & (hour > newest - EXACT_HOURS))
        exact[slots, hour[slots] % EXACT_HOURS] = parts[slots]

    quarantined = select_prefix("quarantine", old_arrays)
    quarantined |= {
        "sent": np.zeros_like(quarantined["time"]),
        "hourly": np.zeros_like(quarantined["time"], np.bool_),
    }
    dropped_prefixes = (
        "cursors.",
        "quarantine.",
        "watermark.today_began",
        "watermark.yesterday_began",
    )
    stored["ingest"] = {
        **{
            name: array
            for name, array in old_arrays.items()
            if not name.startswith(dropped_prefixes)
        },
        **{
            f"counts.{name}": np.zeros(1, np.int64)
            for name in ("single_record", "pending_series", "unassigned")
        },
        **get_field_views(cursors=cursors, pending_series=np.zeros(0, PENDING_SERIES)),
        **pack_bytes("unassigned", []),
        **add_prefix("quarantine", Quarantine().export_state()),
        **add_prefix("unvalidated", quarantined),
        "watermark.max_event_hour": old_arrays["watermark.hour"].copy(),
        "parts.exact": exact,
    }
