"""The result of checking one closed hour for a fault of its feed."""

from enum import IntEnum

import numpy as np


class FeedStatus(IntEnum):
    """What a closed hour shows about its feed."""

    NORMAL = 0
    MAYBE_STUCK = 1
    """The value repeats, which is rare for the series. It is stored, but not learned."""
    STUCK = 2
    """The value has repeated for too long to be chance. It is neither stored nor learned."""
    MAYBE_RESCALED = 3
    """The latest hours fit a change of unit, but are too few to confirm it."""
    RESCALED = 4
    """This hour confirms a change of unit, and the series' state has been converted."""


FEED_CHECK = np.dtype(
    [
        ("status", "i4"),  # a FeedStatus
        ("start", "i4"),  # the fault's first hour
        ("repeat_count", "i4"),  # consecutive records, up to this one, that equal the one before
        ("root_factor", "f4"),  # the cube root of a value in the new unit over that in the old
        ("run_traffic", "f4"),  # in the new unit, from `start` to the hour before this one
    ]
)
