"""One bit per history hour that is excluded from the candidates, such as an outage hour."""

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.time.hours import HISTORY_HOURS


@jit_helper
def is_masked(state: StructuredRow, hour: int) -> bool:
    """Return whether `hour` is set in the outlier mask of `state`."""
    bit_index = hour % HISTORY_HOURS
    return bool(state.outlier_mask[bit_index // 8] >> bit_index % 8 & 1)


@jit_helper
def set_masked(state: StructuredRow, hour: int, masked: bool) -> None:
    """Set the bit of `hour` in the outlier mask of `state` to `masked`."""
    bit_index = hour % HISTORY_HOURS
    other_bits = state.outlier_mask[bit_index // 8] & ~(1 << bit_index % 8)
    state.outlier_mask[bit_index // 8] = other_bits | masked << bit_index % 8
