"""The tuned constants of the series stage.

A rate is the weight of each new hour in a moving average. A clip bound is in residual scales. "Of
the level" means a fraction of the series' mean cube root.
"""

import numpy as np

from busyhour.stream.series.state.state import make_lane_array
from busyhour.stream.time.hours import HOURS_PER_WEEK

# The level, the residual scale and its hourly noise factors.
LEVEL_RATE = 0.01
SCALE_RATE = 0.015
SCALE_CLIP = 6.5
NOISE_RATE = 0.05
NOISE_CLIP = 5.0
RESIDUAL_CLIP = 3.0  # in the statistics
MIN_RESIDUAL_SCALE = 0.03  # of the residual, so that a low-noise series can adapt to a jump
INITIAL_SCALE = 0.08  # of the first cube root
NOISE_SHRINKAGE = 0.7  # the weight of an hour's own noise factor
DEVIATION_WEIGHT = 0.05  # of two earlier days' squared deviations, in the alarms' residual scale

# Candidates' errors, which give their weights in the base.
ERROR_RATE = 0.004
ERROR_CLIP = 10.0
WARMUP_HOURS = 2.0  # above 1, a new series' error averages favour its newest hours
NEW_DAY_TYPE_WEIGHT = 0.3  # the update weight of a day type's first occurrence

# Level offsets, by candidate: three from the history, three profile variants, and the flat one.
OFFSET_RATE = make_lane_array(0.05, 0.02, 0.01, *[0] * 3, *[0.06] * 3, 0.03, 0.12)
OFFSET_CLIP = 2.0
MAX_HOURLY_GROWTH = 0.05  # per hour, of a multiplicative offset
MAX_GROWTH_FACTOR = 10.0  # the maximum factor of a multiplicative offset
ORDINARY_RATE = 0.02  # of the offset that holidays are measured against

# Profiles, as (variant, tier). Variants: no offset, a fast multiplicative offset, and a slow
# additive offset. A new cell's prior is the previous tier, with the weight of PARENT_PRIOR_COUNT
# observations.
PROFILE_RATE = np.array([[0.25, 0.15, 0.2], [0.2, 0.25, 0.1], [0.1, 0.1, 0.1]], np.float32)
PARENT_PRIOR_COUNT = np.array([[0, 0.2, 0.3], [0, 0.2, 0.3], [0, 0.25, 1.2]], np.float32)
PROFILE_CLIP = np.array([3.5, 2.0, 2.0])  # by variant

# Residual statistics. The trackers are a quick and a slow mean.
TRACKER_RATE = make_lane_array(0.3, 0.012)
STATISTIC_RATE = 0.004  # of autocorrelations and the daily shape
TAIL_STEP = 0.03  # residual scales per hour, for the running quantiles
PRIOR_COUNT = 2.0  # the weight, in series, of a series' own evidence in the shard's mean

# Outliers, in cube roots.
OUTLIER_PEAK_MULTIPLE = 2.0  # times the recent peak, which is 8 times its traffic
FIRST_DAY_QUARTILE_MULTIPLE = 3.0  # times the upper quartile, before a peak is known
MAX_PEAK_MULTIPLE = 4.0  # times the recent peak: higher hours are excluded from holidays and scores

# Growth.
GROWTH_RATE = 0.012
GROWTH_CLIP = 0.3  # of the level, in a week

# Unscheduled days off. The first five constants are in log-odds.
DAY_OFF_PRIOR = -3.6
IN_SEASON_LOG_ODDS = 2.0  # added on days when they are likely, such as at year end
DAYS_OFF_LOG_ODDS = 6.0  # added in proportion to the recent share of days off
SERIES_EVIDENCE_WEIGHT = 0.55
COMMON_EVIDENCE_WEIGHT = 0.6
EVIDENCE_CLIP = 2.5  # of one hour
EVIDENCE_DECAY = 0.8  # from one hour to the next
# squared residual scales: a much larger residual is evidence for neither day type
EVIDENCE_TAIL = 4.0
DAY_OFF_MIN_SCALE = 0.03  # of the level
PROBABILITY_MARGIN = 0.15  # a probability this near 0 or 1 gives a weight of exactly 0 or 1
DAY_OFF_RATE = 0.5  # per hour that distinguishes the two types of day, of the day's mean weight
DAYS_OFF_RATE = 0.6  # per working day
UNLEARNED_SHARE = 0.7  # of an isolated day off's effect
MASK_THRESHOLD = 0.28  # a day with a larger unlearned share is masked from the candidates

# Level shifts.
SHIFT_START_THRESHOLD = 4.0  # residual scales
SHIFT_END_THRESHOLD = 2.5  # residual scales: a smaller shift has ended
SHIFT_MIN_SCALE = 0.04  # of the level: prevents false shifts in series with very low noise
MIN_AGE_FOR_SHIFT = 150.0  # hours: a newer series has no reliable baseline
PRECEDENT_TOLERANCE = 0.4  # of the residual: a match with yesterday or last week is not a shift
SHIFT_RATE = 0.5
ADDITIVE_SHARE = 0.15  # of the level: the part of a rise that is not in proportion to traffic
ADDITIVE_SCALES = 4.0  # residual scales, added to that part
CONFIRMATION_HOURS = 4.5  # until a shift is forecast in full
MASKED_HOURS = 4.0  # until its hours are masked as outliers
PERMANENT_HOURS = 36.0  # until it becomes the level
RETURN_HOURS = 6.0  # replaces PERMANENT_HOURS for a shift that reverses the last permanent one
RETURN_TOLERANCE = 0.35  # of that shift, in logarithms
LARGE_SHIFT_RATIO = 2.0  # up or down: every hour of a larger shift is masked and not learned
NEW_SERIES_RATIO = 100.0  # a larger permanent shift reinitializes the series
# Peak over level. Above it, a permanent shift beyond LARGE_SHIFT_RATIO reinitializes the series.
SPIKE_PEAK_RATIO = 4.0
NEAR_ZERO_RATIO = 0.3  # a shift below this ratio is treated as an outage
NEAR_ZERO_HOURS = 2 * HOURS_PER_WEEK  # until such an outage becomes the level

# Holiday effects. Soft thresholds, in residual scales, suppress a single day's noise.
HOLIDAY_RATE = 0.35  # per occurrence of the holiday
DETAIL_THRESHOLD = 1.0  # for one hour's difference from the mean of adjacent hours
SMOOTH_THRESHOLD = 0.3  # for the mean of five hours
MINOR_SPECIAL_WEIGHT = 0.3  # the SPECIAL value of a special day that is not a one-off
