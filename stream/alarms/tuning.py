"""The tuned constants of the alarm stage.

A rate is the smoothing factor of an hourly exponential moving average. A share is a fraction of
the expected cube root, so the corresponding fraction of traffic is about three times as large.
"""

import numpy as np

from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

# Evidence is a running mean of the residual, in residual scales, at each of these rates.
WINDOW_RATES = np.array([1, 0.45, 0.28, 0.03])
FAST_WINDOW_COUNT = 3  # these use the blend and the baseline; the last uses the baseline alone
BASELINE_SHARE = 0.35
RESIDUAL_CLIP = 8.0  # bound on one hour's scaled residual, in every window but the first
LEVEL_RATE = 0.01  # of the baseline's own level
COOLDOWN_LEVEL_RATE = 0.05

# Residual scales and weights.
MIN_SCALE = 0.035  # a share: smooth series deviate by many residual scales without a fault
SPECIAL_SHARE = 0.2  # a holiday deviates by this share
QUANTUM_WEIGHT = 0.8  # of a series' smallest step, such as one call, which is added to its scale
DEPTH_WEIGHT = 0.45  # extra weight of a total loss over a shallow drop of the same size
HIGH_WEIGHT = 0.55  # extra weight of the part of a rise above the series' high quantile
HIGH_TAIL = 0.03  # the fraction of hours above that quantile
HIGH_STEP = 0.05  # levels
LOW_LOAD_LEVELS = 1.1  # for each level that the expected cube root is under this,
LOW_LOAD_WEIGHTS = np.array([0.9, 4.0])  # a drop or a rise must be this much larger

# A window's threshold is a multiple of its running quantile, plus a margin. Drops, then rises.
TAIL_PROBABILITY = 0.015  # the share of hours beyond each quantile
QUANTILE_STEP = 0.028
WARMUP_HOURS = 25.0  # divided by a series' age, it replaces QUANTILE_STEP while larger
INITIAL_QUANTILES = 2 * np.sqrt(WINDOW_RATES)
THRESHOLD_MULTIPLES = np.array([[2.65, 1.65, 1.33, 0.854], [2.2, 1.5, 1.0, 1.95]])
THRESHOLD_MARGINS = np.array([[0.78, 0.72, 0.37, 0.12], [2.4, 1.65, 1.05, 0.5]])
RUN_START_RATIO = 0.4  # of the quantile: an alarm starts where its evidence passed this
MAX_DROP_RATIO = 0.85  # actual over expected traffic, since the start
# By window: the hours of expected traffic that a drop must have lost. Traffic wanders, so a shallow
# drop must also last.
MIN_LOST_HOURS = np.array([0, 0.45, 0.75, 6.0])
DEEP_LOSS = 0.4  # a loss of this fraction of the traffic is enough at any duration
MIN_RISE_RATIO = 1.4

# A series' recent alarms raise its thresholds. Near-zero hours neither count nor need more.
RECENT_ALARM_DECAYS = np.array([1 / 72, 1 / 500])  # of drops and of rises, per hour with no alarm
UNIT_ALARM_SIZE = 0.3  # an alarm of this share,
UNIT_ALARM_NOISE = 0.15  # in a series with this scale over its level, counts as 1
MAX_ALARM_SIZE, MAX_ALARM_NOISE = 3.0, 2.0  # in those units
OPPOSITE_ALARM_WEIGHT = 0.3
RECENT_ALARM_ALLOWANCE = 0.7
RECENT_ALARM_PENALTY = 0.6  # added to the thresholds' factor for each alarm over the allowance
MAX_ALARM_PENALTY = 10.0

# A bursty series' short rise must exceed its typical burst.
BURST_RATE = 0.5
BURST_DECAY = 0.0013
SPIKE_MULTIPLE = 1.7  # of that burst, in one hour,
SUSTAINED_MULTIPLE = 0.9  # or in each of two consecutive hours

# Near-zero hours: almost no traffic in an hour with a high expectation.
NEAR_ZERO_RATIO = 0.2  # a share, which is under 1% of the traffic
BUSY_LEVELS = 0.57  # the expected cube root is over this many levels,
BUSY_SCALES = 2.5  # and over this many scales
MIN_WEEKLY_RATIO = 0.3  # a share that the same hour of earlier weeks must have reached
NEAR_ZERO_DECAY = 0.006
NEAR_ZERO_ALLOWANCE = 2.0  # recent near-zero hours that lengthen the required run by an hour
NEAR_ZERO_COUNTED_HOURS = 3.0  # hours of each run

# Peers.
MAX_PEER_EFFECT = 0.11  # a share, which is 30% of the traffic
SHARD_PRIOR = 6.0  # weight, in series, of the shard's mean as the prior of a regime's mean
LAST_HOUR_PRIOR = 16.0  # weight, in series, of the previous hour's mean as a prior
PERSISTENCE = 0.8  # of the hour before
LOADING_RATE = 0.004
LOADING_PRIOR = 4e-5  # added to the covariance and the variance, so that a loading starts at 1
TYPICAL_SIZE = 0.8  # residual scales
SIZE_CLIP = 4.0
DISPERSION_WEIGHT = 2.5  # how far the peers' extra size of residual widens a scale,
MAX_DISPERSION = 0.055  # up to this share
MAX_ALARM_HOURS_AS_PEER = 2 * HOURS_PER_DAY  # a longer alarm excludes a series from the peers

# The alarm life cycle.
MIN_AGE_HOURS = 2 * HOURS_PER_DAY  # hours of age before any alarm
# Below this age, thresholds are higher and special days raise no alarm.
MIN_AGE_FULL_SENSITIVITY = 6 * HOURS_PER_DAY
RECOVERY_THRESHOLD = 2.0  # log-likelihood ratio that closes a new alarm
RECOVERY_GROWTH = 0.2  # for each hour that it has lasted,
MAX_RECOVERY_THRESHOLD = 8.0  # up to this
RECOVERY_DRIFT = 0.1  # per hour; closes an alarm that is indistinguishable from normal
MAX_RECOVERY_GAP = 0.45  # a share: a half-recovered deep fault stays open
DEPTH_RATE = 0.1
MIN_ESCALATION_RATIO = 0.4  # an alarm above this share escalates if traffic falls to near zero
WEEKS_RATE = 0.02  # of the ratio of the baseline to the earlier weeks
MAX_UNCONFIRMED_GROWTH = 1.3  # that ratio's bound in an hour whose baseline does not confirm it
MAX_HIGH_RATIO = 2.0  # of an earlier week's cube root to the high quantile; 8 times the traffic
MAX_COOLDOWN_HOURS = HOURS_PER_WEEK
NEW_NORMAL_HOURS = 2 * HOURS_PER_WEEK
PLANNED_MARGIN = 0.5  # an event's hour is scored only below this fraction of its planned traffic

RESCALED_HOURS = HOURS_PER_DAY  # for which a change of unit stays open, once it is raised

# Quality and error measures. Shares are of the expected merit.
RATIO_HOURS = 3  # the hours whose mean residual is the first window's evidence
RATIO_THRESHOLD = 0.35  # times that window's threshold for a drop
ERROR_PAIR_MULTIPLE = 1.7  # of that threshold, for an error's alarm after two hours
RATIO_SCALE_RATE = 0.01
MIN_RATIO_SCALE = 0.025  # a share
MIN_RATIO_HOURS = 4 * HOURS_PER_DAY  # scored before any alarm
# Those hours must be worse than normal by one of these shares on average, and each by half of it.
MIN_FAILURE_RISE = 0.22  # 1.8 times the failures with their offset, or 2.6 times the errors
MIN_QUALITY_DROP = 0.1  # 27% of a throughput
FAILURE_OFFSET = 0.01  # added to the share of failures, so that a few after none are no fault
ERROR_OFFSET = 1.0  # times its typical value, added to an error for the same reason
MIN_SUCCESS_FRACTION = 0.6  # a quality that is typically between this and 1 is a success rate,
MIN_SUCCESS_PERCENTAGE = 90.0  # and so is one between this and 100

# Silence, in hours of the watermark.
SILENCE_TIMEOUT_FACTOR = 1.5  # times one more than a series' longest recent gap
MAINTENANCE_GRACE = 2  # hours after maintenance, before a series can time out
GAP_DECAY = 0.001

# The weekly profile that gives a silent series' expected traffic.
PROFILE_LEVEL_RATE = 0.1
PROFILE_RATE = 0.25  # the minimum weight of an hour's residual in its entry
PROFILE_CLIP = 3.0  # bound on that residual, in residual scales

# Early alarms, from records shorter than an hour.
LOW_RECORD_RATIO = 0.1  # of the expected traffic, and of the previous hour's
MAX_RESCALED_RATIO = 1 / 300  # less traffic, but not none, may be a change of unit
MIN_LOW_RECORDS = 2
MIN_SILENT_TICKS = 3
MIN_TICK_SECONDS = 60  # shorter records count by the minute
MIN_EARLY_AGE = 64.0  # decayed hours, which is three days
EPISODE_HOURS = 2 * HOURS_PER_WEEK  # the time constant of the counts of episodes
EPISODE_ALLOWANCE = 3.0  # a run must be longer by the square of the count over this
SHORT_EPISODE_WEIGHT = 0.15  # of a run that is too short for any alarm
ALARMED_EPISODE_WEIGHT = 0.5  # so that a fault that recurs every few days is still raised
