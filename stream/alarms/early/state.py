"""The state of early alarms, and their calibration on each series' own records.

An *episode* is a run of low or missing records that the hourly detector did not confirm. The more
episodes a series has had recently, the longer a run must be to raise an alarm, so a bursty or
irregular series is left to the hourly detector.

Times are seconds since `EPOCH`, without the series' phase.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.state import ALARM
from busyhour.stream.time.hours import SECONDS_PER_HOUR

LOW_RUNS, GAPS = range(2)  # the kinds of episode

# A row for each slot. A feed of hourly records has no rows.
EARLY_STATE = np.dtype(
    [
        ("alarm", ALARM),  # a drop that the hourly detector has not confirmed yet
        ("last_time", "i8"),  # the start of the latest record's interval; 0 before the first
        ("delay", "i4"),  # of that record, as in SHORT_RECORD
        ("episode_counts", "f4", 2),  # decaying, by kind
        ("age", "f4"),  # the hours behind those counts, with the same decay
        # Traffic, per hour.
        ("hour", "i4"),  # of the next two fields
        ("expected", "f4"),
        ("reference", "f4"),  # the lower of that and the next hour's; 0 if it is not busy
        ("min_busy_traffic", "f4"),
        ("previous_traffic", "f4"),  # of the last hour that closed before the current run
        # The current run of low records.
        ("run_length", "i4"),
        ("run_expected", "f4"),
        ("run_actual", "f4"),
        ("is_alarmed", "?"),  # the run is part of an alarm
        ("recovered_at", "i8"),  # the end of the last such run
        # Liveness, in ticks of the record clock.
        ("last_seen_tick", "i4"),
        ("timeout", "i4"),  # 0 during warm-up
        ("due", "i4"),  # 0 if no timeout is set
    ],
    align=True,
)

# The shard's clock. It ticks when half of the active series have reported a later time.
RECORD_CLOCK = np.dtype(
    [
        (name, "i8")
        for name in (
            "ticks",
            "time",
            "next_time",  # the earliest time of the series that are ahead of `time`
            "ahead_count",
            "active_count",
            "watermark",
        )
    ]
)


@jit_helper
def get_record_time(record: StructuredRow) -> int:
    """Return the start of the interval of the SHORT_RECORD `record`."""
    return int(np.int64(record.hour) * SECONDS_PER_HOUR + record.offset)


@jit_helper
def update_age(state: StructuredRow, is_restart: bool) -> None:
    """Add an hour to `state`'s calibration, after clearing it if `is_restart`."""
    retention = 0.0 if is_restart else 1 - 1 / tuning.EPISODE_HOURS
    state.age = retention * state.age + (state.last_time > 0)
    for kind in LOW_RUNS, GAPS:
        state.episode_counts[kind] *= retention


@jit_helper
def count_episode(state: StructuredRow, kind: int, is_short: bool, is_alarmed: bool) -> None:
    """Count an episode of `kind` in `state`. It weighs less if it `is_short` or `is_alarmed`."""
    weight = tuning.SHORT_EPISODE_WEIGHT if is_short else 1.0
    state.episode_counts[kind] += tuning.ALARMED_EPISODE_WEIGHT if is_alarmed else weight


@jit_helper
def compute_required_length(state: StructuredRow, kind: int, min_length: int) -> int:
    """Return `min_length` plus a margin for `state`'s episodes of `kind`; 0 during warm-up."""
    if state.age < tuning.MIN_EARLY_AGE:
        return 0
    episode_count = state.episode_counts[kind] * tuning.EPISODE_HOURS / state.age
    return min_length + int(min(episode_count / tuning.EPISODE_ALLOWANCE, 1e3) ** 2)
