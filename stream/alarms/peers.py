"""The mean residual of a regime's series in each hour, which is discounted as a common effect."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.state import COUNT, FAST, PEER_COLUMN_COUNT, SIZE, SLOW
from busyhour.stream.series.state.state import clip_scalar
from busyhour.stream.settings import MAX_REGIMES

PEER_HOURS = 64
SHARD_ROW = MAX_REGIMES  # the row for all regimes together
PEER_HOUR = np.dtype([("hour", "i4"), ("sums", "f4", (SHARD_ROW + 1, PEER_COLUMN_COUNT))])


@jit_helper
def _estimate_peer_mean(
    peers: StructuredArray, state: StructuredRow, hour: int, column: int
) -> float:
    """Return the peers' mean of `column`. The previous hour is the prior for unreported peers."""
    previous, current = peers[(hour - 1) % PEER_HOURS], peers[hour % PEER_HOURS]
    shard_mean = regime_mean = 0.0
    if previous.hour == hour - 1:
        self_value = state.peer_contribution[column]
        self_count = state.peer_contribution[COUNT]
        shard_mean = (previous.sums[SHARD_ROW, column] - self_value) / (
            max(previous.sums[SHARD_ROW, COUNT] - self_count, 0) + 1
        )
        regime_mean = (
            previous.sums[state.regime, column] - self_value + tuning.SHARD_PRIOR * shard_mean
        ) / (max(previous.sums[state.regime, COUNT] - self_count, 0) + tuning.SHARD_PRIOR)
    if current.hour != hour:
        return float(tuning.PERSISTENCE * regime_mean)
    weight = tuning.LAST_HOUR_PRIOR
    prior = (current.sums[SHARD_ROW, column] + weight * tuning.PERSISTENCE * shard_mean) / (
        current.sums[SHARD_ROW, COUNT] + weight
    ) + tuning.PERSISTENCE * (regime_mean - shard_mean)
    weight += tuning.SHARD_PRIOR
    sums = current.sums[state.regime]
    return float((sums[column] + weight * prior) / (sums[COUNT] + weight))


@jit_helper
def estimate_peer_effect(
    peers: StructuredArray, state: StructuredRow, hour: int, fast_residual: float
) -> tuple[float, float, float]:
    """Return the peer effects on the fast and slow relative residuals, and the peer dispersion.

    The effects are bounded, so that a network-wide fault still raises alarms.

    Args:
        peers: The PEER_HOUR ring buffer.
        state: The detector state, whose loading on its peers is updated.
        hour: The hour number.
        fast_residual: The series' own relative residual.
    """
    loading = (state.covariance + tuning.LOADING_PRIOR) / (state.variance + tuning.LOADING_PRIOR)
    loading = max(loading, 0.0)
    peer_mean = _estimate_peer_mean(peers, state, hour, FAST)
    if not state.alarm.raised:
        state.covariance += tuning.LOADING_RATE * (fast_residual * peer_mean - state.covariance)
        state.variance += tuning.LOADING_RATE * (peer_mean * peer_mean - state.variance)
    return (
        clip_scalar(loading * peer_mean, tuning.MAX_PEER_EFFECT),
        clip_scalar(
            loading * _estimate_peer_mean(peers, state, hour, SLOW), tuning.MAX_PEER_EFFECT
        ),
        min(loading, 1.0) * max(_estimate_peer_mean(peers, state, hour, SIZE), 0.0),
    )


@jit_helper
def clear_peer_contribution(state: StructuredRow) -> None:
    """Set `state`'s contribution to the peer sums to zero."""
    for column in range(PEER_COLUMN_COUNT):
        state.peer_contribution[column] = 0


@jit_helper
def add_peer_residual(peers: StructuredArray, state: StructuredRow, row: StructuredRow) -> None:
    """Add `state`'s peer contribution to the sums in `peers` for the closed hour `row`."""
    entry = peers[row.hour % PEER_HOURS]
    if entry.hour != row.hour:
        if abs(row.hour - row.watermark) > abs(entry.hour - row.watermark):
            return  # a late record must not evict a current hour
        entry.hour = row.hour
        for regime in range(SHARD_ROW + 1):
            for column in range(PEER_COLUMN_COUNT):
                entry.sums[regime, column] = 0
    for column in range(PEER_COLUMN_COUNT):
        entry.sums[state.regime, column] += state.peer_contribution[column]
        entry.sums[SHARD_ROW, column] += state.peer_contribution[column]
