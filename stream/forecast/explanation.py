"""Decomposes the busy hour's forecast into additive parts, in units of traffic.

Each part is the increment from one step of the model. The regimes' correction is the last step, so
it equals the forecast minus these parts.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import load, reduce_max, reduce_min
from busyhour.stream.series.state.state import EFFECT, MEDIAN_OF_WEEKS
from busyhour.stream.time.hours import HOURS_PER_DAY

PART_COUNT = 3
TYPICAL_SHAPE, RECENT_LEVEL, CALENDAR = range(PART_COUNT)
_HOURS = np.arange(HOURS_PER_DAY, dtype=np.float32)


@jit_helper
def _to_traffic(cube_root: float) -> float:
    return max(cube_root, 0.0) ** 3


@jit_helper
def explain_busy_hour(parts: Float32Array, sample: StructuredRow, window: Float32Array) -> None:
    """Write the decomposition of the hour with the highest median.

    Args:
        parts: The output, of shape (`PART_COUNT`,).
        sample: The forecast's `SAMPLE` row.
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
    """
    median = load(sample.median, 0)
    # The index of the first maximum.
    busy_hour = int(reduce_min(load(_HOURS, 0) + HOURS_PER_DAY * (median < reduce_max(median))))
    typical = _to_traffic(window[MEDIAN_OF_WEEKS, busy_hour + 1])
    ordinary_day = _to_traffic(sample.base[busy_hour] - window[EFFECT, busy_hour + 1])
    parts[TYPICAL_SHAPE] = typical
    parts[RECENT_LEVEL] = ordinary_day - typical
    parts[CALENDAR] = _to_traffic(sample.base[busy_hour]) - ordinary_day
