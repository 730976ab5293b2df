"""Formats 1 and 2 differ from format 3 in the names of some arrays."""

from busyhour.stream.tables import StoredState

RENAMED_FIELDS = {
    "ingest": {
        "behind_hours": "behind_hour_count",
        "frontier": "max_event_hour",
        "heard_at": "last_seen_at",
        "held_hours": "quarantined_hour_count",
        "held_records": "quarantined_record_count",
        "held_time": "quarantined_time",
        "last_frontier": "last_max_event_hour",
        "lone": "single_record",
        "refused_hour": "rejected_hour",
        "refused_hours": "rejected_hour_count",
        "seats": "pending_series",
        "taken_mark": "accepted_mark",
        "taken_time": "accepted_time",
        "unjudged": "unvalidated",
        "usual_gap": "typical_gap",
        "waiting": "unassigned",
        "waiting_ends": "unassigned_ends",
    },
    "holidays": {
        "memory": "holiday_effects",
        "memory_day": "holiday_day",
        "memory_name": "holiday_key",
    },
    "series": {"turn": "weekday_offset"},
    "regimes": {"watched": "drift_errors", "watched_until": "drift_checked_until"},
    "forecast": {"absurd": "max_valid_root", "made_on": "created_day", "spare": "padding"},
    "alarms": {
        "aftermath_end": "cooldown_end",
        "dark_hours": "near_zero_hours",
        "dark_run": "near_zero_run",
        "heard": "last_seen_step",
        "presences": "liveness_states",
        "told": "peer_contribution",
        "trouble_start": "fault_start",
        "watches": "detector_states",
        "watches_before": "previous_states",
    },
}
"""By part: the current name of each table or field that was renamed."""


def rename_arrays(stored: StoredState) -> None:
    """Give the arrays of `stored`, which are named `table.field`, their current names in place."""
    for part in stored.keys() & RENAMED_FIELDS:
        renamed = RENAMED_FIELDS[part]
        stored[part] = {
            ".".join(renamed.get(name, name) for name in key.split(".")): array
            for key, array in stored[part].items()
        }
