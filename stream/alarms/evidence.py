"""Evidence of a fault: scaled residuals, their running means, and adaptive thresholds.

Throughout, `state` is a DETECTOR_STATE row, `expectation` is the hour's EXPECTATION row, and
`age` is the series' age in hours. `traffic` and the sums are in traffic units; other values are
cube roots.
"""

import math

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.reference import compute_weekly_median
from busyhour.stream.alarms.state import DROP, RISE, WINDOW_COUNT
from busyhour.stream.series.state.state import TINY, clip_scalar


@jit_helper
def compute_residual_scale(
    state: StructuredRow, expectation: StructuredRow, expected: float
) -> float:
    """Return the residual scale at the cube root `expected`, from `state` and `expectation`."""
    variance = (
        float(expectation.residual_scale) ** 2
        + compute_resolution(state, expectation, expected) ** 2
    )
    variance += (
        tuning.MIN_SCALE**2 + (tuning.SPECIAL_SHARE * expectation.special) ** 2
    ) * expected**2
    return float(math.sqrt(variance) + TINY)


@jit_helper
def compute_resolution(state: StructuredRow, expectation: StructuredRow, expected: float) -> float:
    """Return `state`'s smallest traffic step, such as one call, as a cube root difference.

    It is evaluated at the lower of `expected` and `expectation.level`.
    """
    quantum, root = float(state.quantum), min(expected, float(expectation.level))
    return tuning.QUANTUM_WEIGHT * quantum**3 / (3 * root * root + quantum * quantum + TINY)


@jit_helper
def weight_residual(
    state: StructuredRow,
    expectation: StructuredRow,
    residual: float,
    expected: float,
    denominator: float,
) -> float:
    """Return `residual`, weighted up for a deep drop or a new high, and down at low load.

    Args:
        state: Holds the series' high quantile.
        expectation: Holds the actual value and the level.
        residual: The actual cube root minus `expected` and the peer effect.
        expected: The expected cube root.
        denominator: The divisor that makes `residual` relative.
    """
    low_load = max(tuning.LOW_LOAD_LEVELS - expected / (expectation.level + TINY), 0.0)
    if residual > 0:
        above = min(max(expectation.actual - state.high, 0.0), residual)
        below = (residual - above) / (1 + tuning.LOW_LOAD_WEIGHTS[RISE] * low_load)
        return float(below + (1 + tuning.HIGH_WEIGHT) * above)
    residual *= 1 + tuning.DEPTH_WEIGHT * min(-residual / denominator, 1.0)
    return float(residual / (1 + tuning.LOW_LOAD_WEIGHTS[DROP] * low_load))


@jit_helper
def accumulate_evidence(
    state: StructuredRow,
    window: int,
    residual: float,
    expected: float,
    weekly_median: float,
    actual: float,
) -> float:
    """Add an hour to a window, and return its evidence divided by its threshold.

    The result is 0 if `residual` and the evidence have opposite signs.

    Args:
        state: The detector state to update.
        window: The window's index.
        residual: The hour's residual, in residual scales.
        expected: Its expected traffic.
        weekly_median: Its median traffic in the earlier weeks.
        actual: Its actual traffic.
    """
    if window:
        residual = clip_scalar(residual, tuning.RESIDUAL_CLIP)
    previous = state.evidence[window]
    evidence = previous + tuning.WINDOW_RATES[window] * (residual - previous)
    kind = RISE if evidence > 0 else DROP
    run_started = abs(previous) > tuning.RUN_START_RATIO * state.quantiles[kind, window]
    if not (window and run_started and evidence * previous > 0):
        state.run_start[window], state.run_hours[window] = state.hour, 0
        state.run_expected[window] = state.run_weeks[window] = state.run_actual[window] = 0
    state.run_hours[window] += 1
    state.run_weeks[window] += weekly_median
    state.run_expected[window] += expected
    state.run_actual[window] += actual
    state.evidence[window] = evidence
    return (
        float(evidence / compute_threshold(state, kind, window)) if evidence * residual > 0 else 0.0
    )


@jit_helper
def compute_threshold(state: StructuredRow, kind: int, window: int) -> float:
    """Return `state`'s evidence threshold in `window` for `kind`, which is DROP or RISE."""
    multiple = tuning.THRESHOLD_MULTIPLES[kind, window]
    margin = tuning.THRESHOLD_MARGINS[kind, window]
    return float(multiple * state.quantiles[kind, window] + margin)


@jit_helper
def count_alarm(state: StructuredRow, expectation: StructuredRow) -> None:
    """Add `state`'s new alarm to its recent ones, weighted by its size and `expectation`'s noise.

    A large excursion of an erratic series is likely to be its nature, and to recur. The fault of a
    steady series counts for almost nothing.
    """
    size = min(abs(state.depth - 1) / tuning.UNIT_ALARM_SIZE, tuning.MAX_ALARM_SIZE)
    noise = expectation.scale / (tuning.UNIT_ALARM_NOISE * expectation.level + TINY)
    state.recent_alarms[state.alarm.kind] += size**1.5 * min(noise, tuning.MAX_ALARM_NOISE) ** 3


@jit_helper
def compute_alarm_penalty(state: StructuredRow, kind: int) -> float:
    """Return the factor by which `state`'s recent alarms raise its thresholds for `kind`."""
    count = state.recent_alarms[kind] + tuning.OPPOSITE_ALARM_WEIGHT * state.recent_alarms[1 - kind]
    excess = max(count - tuning.RECENT_ALARM_ALLOWANCE, 0.0)
    return float(min(1 + tuning.RECENT_ALARM_PENALTY * excess, tuning.MAX_ALARM_PENALTY))


@jit_helper
def is_material(state: StructuredRow, window: int) -> bool:
    """Return whether the traffic of `state`'s run in `window` deviates enough, ignoring peers."""
    expected, actual = state.run_expected[window], state.run_actual[window]
    if state.evidence[window] > 0:
        return bool(actual > tuning.MIN_RISE_RATIO * expected)
    # A return from elevated traffic to that of the earlier weeks is not a drop.
    normal = min(expected, state.run_weeks[window])
    min_loss = min(tuning.MIN_LOST_HOURS[window] / state.run_hours[window], tuning.DEEP_LOSS)
    return bool(actual < min(tuning.MAX_DROP_RATIO, 1 - min_loss) * normal)


@jit_helper
def is_above_bursts(state: StructuredRow, excess: float) -> bool:
    """Return whether `excess`, the actual less the expected cube root, is no burst of `state`.

    Bursts are short, so a rise that is in its second hour need not be as high.
    """
    is_sustained = min(excess, state.last_excess) > tuning.SUSTAINED_MULTIPLE * state.burst
    return bool(is_sustained or excess > tuning.SPIKE_MULTIPLE * state.burst)


@jit_helper
def detect_near_zero(state: StructuredRow, expectation: StructuredRow, expected: float) -> bool:
    """Update `state`'s near-zero run, and return whether it is unusually long for the series.

    An hour is near zero if `expected` is high and `expectation.actual` is a small fraction of it.
    """
    scale = max(expectation.scale, compute_resolution(state, expectation, expected))
    busy_threshold = max(tuning.BUSY_LEVELS * expectation.level, tuning.BUSY_SCALES * scale)
    near_zero = expectation.actual < tuning.NEAR_ZERO_RATIO * expected and expected > busy_threshold
    if near_zero and not state.alarm.raised:
        near_zero = not compute_weekly_median(expectation, 0) < tuning.MIN_WEEKLY_RATIO * expected
    state.near_zero_run = state.near_zero_run + 1 if near_zero else 0
    state.near_zero_hours *= 1 - tuning.NEAR_ZERO_DECAY
    state.near_zero_hours += 0 < state.near_zero_run <= tuning.NEAR_ZERO_COUNTED_HOURS
    return bool(
        near_zero and state.near_zero_run * tuning.NEAR_ZERO_ALLOWANCE >= state.near_zero_hours
    )


@jit_helper
def update_evidence_quantiles(state: StructuredRow, age: float) -> None:
    """Update `state`'s evidence quantiles.

    The step depends only on `age`, so that a fault cannot raise the thresholds much.
    """
    step_size = max(tuning.QUANTILE_STEP, min(tuning.WARMUP_HOURS / (age + 2), 0.3))
    for window in range(WINDOW_COUNT):
        evidence = state.evidence[window]
        for kind, signed_evidence in ((DROP, -evidence), (RISE, evidence)):
            exceeds = signed_evidence > state.quantiles[kind, window]
            state.quantiles[kind, window] *= 1 + step_size * (exceeds - tuning.TAIL_PROBABILITY)


@jit_helper
def track_burst(state: StructuredRow, expectation: StructuredRow, expected: float) -> None:
    """Update `state`'s burst size from `expectation` and the cube root `expected`."""
    state.last_excess = expectation.actual - expected
    burst_excess = min(state.last_excess - state.burst, 3 * state.burst + 2 * expectation.level)
    state.burst += tuning.BURST_RATE * max(burst_excess, 0) - tuning.BURST_DECAY * state.burst


@jit_helper
def track_high_quantile(state: StructuredRow, expectation: StructuredRow, age: float) -> None:
    """Update `state`'s high quantile of `expectation.actual`, by a step that shrinks with `age`."""
    gap = expectation.actual - state.high
    step_size = max(tuning.HIGH_STEP, 10 / (age + 10)) * expectation.level
    state.high += min(step_size, 2 * abs(gap)) * ((gap > 0) - tuning.HIGH_TAIL)


@jit_helper
def track_quantum(state: StructuredRow, traffic: float) -> None:
    """Update `state`'s smallest change between consecutive hours with `traffic`."""
    change = abs(traffic - state.last_traffic)
    if change > 0 and (change < 0.99 * state.quantum**3 or not state.quantum):
        state.quantum = change ** (1 / 3)
    state.last_traffic = traffic
