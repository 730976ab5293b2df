"""The descriptor: the feature vector that the CF-tree clusters. Each feature has a scale near 1."""

import math

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import get_padded_size
from busyhour.stream.series.patterns.residuals import COSINE, SINE
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.state import SCALARS, clip_scalar, get_scale
from busyhour.stream.time.hours import HOURS_PER_DAY

SHAPE_FEATURES = ("noise", "night against noon", "morning against evening", "weekend load")
"""Features of the long-term traffic shape, on which regimes are clustered."""
CURRENT_FEATURES = (
    "load now",
    "recent error",
    "recent bias",
    "last residual",
    "hour, cosine",
    "hour, sine",
)
"""Features of the current hour, which are the input of the RBF term."""
FEATURE_NAMES = SHAPE_FEATURES + CURRENT_FEATURES
DIMENSIONS = len(FEATURE_NAMES)
DESCRIPTOR_PADDED_SIZE = get_padded_size(DIMENSIONS)


@jit_helper
def write_descriptor(
    descriptor: Float32Array, state: StructuredRow, calendar_hour: StructuredRow
) -> None:
    """Write the series' features to `descriptor`, in the order of `FEATURE_NAMES`.

    Args:
        descriptor: Output of shape (`DESCRIPTOR_PADDED_SIZE`,).
        state: The series' `STATE` row.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
    """
    scalars, scale = state.running[SCALARS], get_scale(state)
    inverse_level, inverse_scale = 1 / (scalars[s.LEVEL] + scale), 1 / scale
    values = (
        8 * (math.sqrt(scale * inverse_level) - 0.3),
        10.0 * scalars[s.DAY_COSINE],
        10.0 * scalars[s.DAY_SINE],
        20.0 * scalars[s.WEEKEND],
        2 * clip_scalar(scalars[s.NEWEST_ROOT] * inverse_level - 1, 1.0),
        2 * (min(scalars[s.MAGNITUDE_RECENT] * inverse_scale, 2.5) - 1),
        clip_scalar(state.running[s.TRACKED, s.QUICK_MEAN] * inverse_scale, 2.5),
        0.5 * clip_scalar(scalars[s.RESIDUAL] * inverse_scale, 4.0),
        COSINE[calendar_hour.of_week % HOURS_PER_DAY],
        SINE[calendar_hour.of_week % HOURS_PER_DAY],
    )
    for k in range(DIMENSIONS):
        descriptor[k] = values[k]
