"""The detector's per-series state. Sums are in traffic units; other values are cube roots."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.alarms import tuning
from busyhour.stream.records import ALARM_KINDS

WINDOW_COUNT = len(tuning.WINDOW_RATES)
DROP, RISE, SILENT, STUCK, RESCALED = range(len(ALARM_KINDS))
OPEN, RECOVERY, NEW_NORMAL, ESCALATION, CORRECTION, RETIREMENT = range(6)
CLOSE_REASONS = (None, "recovery", "new_normal", "escalation", "correction", "retirement")
# Columns of a peer contribution: two relative residuals, the first one's excess size, a count.
FAST, SLOW, SIZE, COUNT = range(4)
PEER_COLUMN_COUNT = COUNT + 1

# Times are hour numbers.
ALARM = np.dtype(
    [
        ("expected", "f8"),
        ("actual", "f8"),
        ("kind", "i4"),
        ("start", "i4"),
        ("raised", "i4"),  # 0 while there is no alarm
        ("hour_count", "f4"),  # of the hours in the sums
        # Seconds to add to the two hours above, for an alarm that a short record raised.
        ("start_offset", "i4"),
        ("raised_offset", "i4"),
    ],
    align=True,
)

DETECTOR_STATE = np.dtype(
    [
        ("alarm", ALARM),
        ("hour", "i4"),  # the newest scored hour
        ("regime", "i4"),
        ("anomaly", "f4"),  # of that hour
        ("expected", "f4"),  # of that hour, in traffic; NaN unless an alarm is open
        # Evidence, by window.
        ("evidence", "f4", WINDOW_COUNT),
        ("quantiles", "f4", (2, WINDOW_COUNT)),  # of its size, for drops and for rises
        ("run_start", "i4", WINDOW_COUNT),
        ("run_hours", "i4", WINDOW_COUNT),
        ("run_expected", "f4", WINDOW_COUNT),
        ("run_actual", "f4", WINDOW_COUNT),
        ("run_weeks", "f4", WINDOW_COUNT),  # traffic of the same hours in earlier weeks
        ("level_factor", "f4"),  # of the baseline
        ("burst", "f4"),
        ("last_excess", "f4"),  # of the previous scored hour over its expectation
        ("high", "f4"),
        ("quantum", "f4"),  # the smallest change from one hour to the next; 0 before any
        ("last_traffic", "f4"),
        ("near_zero_run", "f4"),
        ("near_zero_hours", "f4"),
        ("recent_alarms", "f4", 2),  # decaying weighted counts of drops and of rises
        # A quality or error measure.
        ("ceiling", "f4"),  # of a success rate; otherwise 0
        ("ratio_scale", "f4"),  # the mean residual magnitude of the merit
        ("ratio_hours", "i4"),  # the number of hours scored
        # Its last hours, newest first. A degradation of 1 is just material.
        ("ratio_residuals", "f4", tuning.RATIO_HOURS),  # in residual scales
        ("degradations", "f4", (2, tuning.RATIO_HOURS)),  # from the model, and from earlier weeks
        # Peers.
        ("peer_contribution", "f4", PEER_COLUMN_COUNT),
        ("covariance", "f4"),  # of its residual with the peers' mean residual
        ("variance", "f4"),  # of the peers' mean residual
        # Levels from before the fault. They are frozen until `cooldown_end`.
        ("normal_level", "f4"),
        ("weeks_level", "f4"),
        ("fault_start", "i4"),
        ("cooldown_end", "i4"),
        # An open alarm.
        ("depth", "f4"),  # actual over expected; for a quality or error measure, the merit's gap
        ("is_deferred", "?"),  # `alarm` is not raised yet, because the unit may have changed
        ("recovery", "f4"),  # log-likelihood ratio
        ("recovery_start", "i4"),
        ("recovery_expected", "f4"),  # sums since then, not yet added to the alarm
        ("recovery_actual", "f4"),
        ("recovery_hours", "i4"),
    ],
    align=True,
)

# An alarm's opening or closing, before its conversion to an `Alarm`.
ALARM_EVENT = np.dtype(
    [
        ("alarm", ALARM),
        ("slot", "i4"),
        ("end", "i4"),
        ("end_offset", "i4"),  # seconds
        ("close_reason", "i4"),
        ("row_index", "i4"),  # this and `hour` are its AlarmPosition
        ("hour", "i4"),
    ],
    align=True,
)


class AlarmTables(NamedTuple):
    """The settings and arrays that the alarm kernels read and update."""

    threshold_multiplier: float
    interval: int
    """The duration of one record, in seconds."""
    peer_group: int
    progress: StructuredArray
    bad_kinds: NDArray[np.int32]
    """By measure index: DROP for a quality, RISE for an error, and EITHER_KIND for traffic."""
    peers: StructuredArray
    """PEER_HOURS rows for each measure index."""
    calendar: StructuredArray
    clustering: StructuredArray
    scratch: StructuredArray
    record_clock: StructuredArray
    # These have a row for each slot.
    detector_states: StructuredArray
    previous_states: StructuredArray
    """Each detector state before its newest hour, so that a correction can undo that hour."""
    liveness_states: StructuredArray
    feed_states: StructuredArray
    early_states: StructuredArray
    """Empty if the records are hourly."""
    overdue: NDArray[np.int32]
