"""The migration from version 1 of the `alarms` part, which had no weekly profile or feed alarms."""

import numpy as np

from busyhour.stream.alarms.feed import FEED_STATE
from busyhour.stream.alarms.profile import CODES_PER_LOG_UNIT, UNKNOWN_CODE, ZERO_CODE
from busyhour.stream.alarms.silence import LIVENESS_STATE
from busyhour.stream.alarms.state import DETECTOR_STATE
from busyhour.stream.series.state.state import TINY
from busyhour.stream.tables import NamedArrays, StoredState, select_prefix
from busyhour.stream.time.hours import HOURS_PER_WEEK

_CHUNK_ROWS = 4096


def migrate_alarms(stored: StoredState) -> None:
    """Replace each series' mean traffic in `stored` with the median week of its history."""
    part, cube_roots = stored["alarms"], stored["history"]["histories.cube_roots"]
    profiles = np.full((len(cube_roots), HOURS_PER_WEEK), UNKNOWN_CODE, np.uint16)
    for start in range(0, len(cube_roots), _CHUNK_ROWS):
        chunk = cube_roots[start : start + _CHUNK_ROWS]
        weeks = np.ma.masked_invalid(chunk.reshape(len(chunk), -1, HOURS_PER_WEEK))
        offsets = CODES_PER_LOG_UNIT * np.log(np.ma.median(weeks, axis=1).clip(TINY, None))
        codes = (ZERO_CODE + offsets).round().clip(1, 2 * ZERO_CODE - 1)
        profiles[start : start + _CHUNK_ROWS] = np.ma.filled(codes, UNKNOWN_CODE)
    del part["liveness_states.traffic"]
    for name in [name for name in part if "incident" in name]:  # the monitor assigns incidents
        del part[name]
    part["liveness_states.profile"] = profiles
    part["liveness_states.log_level"] = np.zeros(len(profiles), np.float32)
    _add_new_fields(part, len(profiles))


def _add_new_fields(part: NamedArrays, series_count: int) -> None:
    """Add the fields that version 1 lacks to `part`: zeros, except for the counts of hours."""
    for name, dtype in (
        ("detector_states", DETECTOR_STATE),
        ("previous_states", DETECTOR_STATE),
        ("liveness_states", LIVENESS_STATE),
        ("feed_states", FEED_STATE),
    ):
        for prefix, fields in (name, dtype), (f"{name}.alarm", dtype["alarm"]):
            for field in fields.names or ():
                if field != "alarm" and f"{prefix}.{field}" not in part:
                    part[f"{prefix}.{field}"] = np.zeros(series_count, fields[field])
    for name in "detector_states", "previous_states":
        state = select_prefix(name, part)
        stop_hour = state["hour"] + 1
        state["run_hours"][:] = stop_hour[:, None] - state["run_start"]
        state["recovery_hours"][:] = (stop_hour - state["recovery_start"]) * (state["recovery"] > 0)
        state["alarm.hour_count"][:] = stop_hour - state["alarm.start"] - state["recovery_hours"]
