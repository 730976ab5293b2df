"""The constants of the incident tracker.

A *shift* is the relative change in the cube root of traffic: 0 as expected, -1 for a total loss.
A ratio is actual over expected traffic. Nothing here has the unit of a measure.
"""

# Pooled evidence.
WINDOW_HOURS = (1, 3, 6)
WINDOW_COUNT, HISTORY_HOURS = len(WINDOW_HOURS), WINDOW_HOURS[-1]
RESIDUAL_CLIP = 2.5  # residual scales that one series can contribute to a pool
MIN_CLIP_SHIFT = 0.15  # and the least shift, or a smooth series could never reach MIN_SHIFT
VARIANCE_RATE = 0.01  # of a series' mean squared residual, which corrects its scale
MAX_SQUARED_RESIDUAL = 9.0
MIN_VARIANCE, MAX_VARIANCE = 0.25, 16.0
NEAR_ZERO_RATIO = 0.01
RESCALED_RATIO = 4.0  # either way

# Calibration: a pool's z-scores are divided by their own running quantile.
TAIL_PROBABILITY = 0.05
TAIL_Z_SCORE = 1.645  # the same quantile of the standard normal distribution
MIN_QUANTILE_STEP, MAX_QUANTILE_STEP = 0.05, 0.3
WARMUP_HOURS = 15.0  # divided by a pool's age, it is the quantile's step
MIN_CALIBRATION_HOURS = 72
OUTAGE_DECAY = 0.004  # an hour, of a pool's count of hours near zero

# Which groups are tested.
OPEN_Z_SCORE = 2.8
WIDEN_Z_SCORE = 2.0  # for a group that contains a new alarm, or a group over OPEN_Z_SCORE
MIN_SHIFT = 1 - 0.85 ** (1 / 3)  # a loss of 15%
NETWORK_SHIFT = 1 - 0.67 ** (1 / 3)  # from which WIDEN_Z_SCORE is enough for `all`
MIN_SYMPTOM_SHARE = 0.9  # of a group's series, to widen an alarm without pooled evidence

# Whether a group's members share a shift. Losses and votes are log-likelihoods.
MAX_LOSS = 4.5  # of one part of a group
DISSENT_WEIGHT = 2.0
MIN_VOTES = 2.0
MIN_MEDIAN_RATIO = 0.7  # the parts' median shift over their mean shift
SERIES_PRECISION = (1.0, 0.6, 0.4)  # by window, because a series' residuals are autocorrelated

# Life cycle.
SPLIT_RATIO, SPLIT_MARGIN = 0.5, 0.1  # of cube roots: a loss this much deeper is another fault
RECOVERY_THRESHOLD = 2.0  # a log-likelihood ratio
MAX_RECOVERY_GAP = 0.45  # a shift: a deep fault has not ended when it is half repaired
REOPEN_Z_SCORE = 4.0  # for an alarm that outlives its incident
MAX_NEIGHBOURHOOD_SIZE = 12  # cells in a group whose members can take each other's traffic
