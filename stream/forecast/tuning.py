"""The tuned constants of the forecast stage. Errors and inputs are in residual scales."""

# Inputs.
CLIP = 8.0  # the clip bound of most inputs
TIGHT_CLIP = 3.0  # for the smoothing inputs and the regime's weekday effect
SHIFT_CLIP = 40.0
PAST_DAY_CLIP = 0.5  # of one past day's gap from the base

# Extrapolation.
MAX_BASE_PEAK_RATIO = 1.1  # times the learned peak, before extrapolation
MAX_PEAK_RATIO = 1.3  # times the past week's highest hour, after extrapolation
GROWTH_NOISE_FLOOR = 0.02  # per week, as a share of the level: full confidence at twice this
GROWTH_NOISE = 0.1  # times the relative noise, added to GROWTH_NOISE_FLOOR
GROWTH_DAMPING = 0.7  # the share of confident growth that is extrapolated
LAG_DAMPING = 0.8  # the share of the accompanying slow mean residual
SHIFT_DURATION_RATIO = 1.3  # a shift's median remaining duration, divided by SHIFT_EXPOSURE
SHIFT_DAMPING = 0.9

# The training sample.
MAX_SAMPLES_PER_DAY = 1000  # regardless of the number of series
MIN_SAMPLES_PER_DAY = 64
STRIDE_INCREMENT_DAYS = 20.0  # the sampling stride increases by 1 in this many days
MAX_SAMPLING_STRIDE = 4.0  # up to one sample in this many origins

# The SVRs' loss.
EPSILON = 0.05  # smaller errors have no loss
LOSS_FLOOR = 0.8  # smaller errors get the same IRLS weight

# Half-lives, in days.
SVR_HALF_LIFE = 90.0  # of every regression
ERRORS_HALF_LIFE = 10.0  # of the histogram that calibrates the band
SCORES_HALF_LIFE = 7.0  # of the error and coverage in the metrics
WEEKS_HALF_LIFE = 28.0  # of the regimes' typical weeks

# L2 penalties. The shared SVR is shrunk toward 0, and a regime's toward the shared one.
SHARED_PENALTY = 200.0
REGIME_PENALTY = 200.0
RBF_PENALTY = 30.0
WIDTH_PENALTY = 150.0
STACKING_PENALTY = 100.0
PRIOR_STACKING_WEIGHT = 0.3  # of a regime's terms, before there is evidence
PRIOR_SHARED_WEIGHT = 0.7
SMOOTHING = 0.25  # of weights across horizons, in the logarithm of hours ahead
MIN_SAMPLES_PER_SOLVE = 800  # new samples, before the regimes' own SVRs are solved again

# The band.
MIN_WIDTH = 0.15  # the minimum width of a side
WIDTH_CLIP = 5.0  # widths: the clip bound of one error
PRIOR_ERRORS = 200.0  # pseudo-observations, which stabilize a sparse histogram
TAIL_MARGIN = 36.0  # errors: a side with this many has half of its nominal tail outside the band

# The mean.
NARROW_BAND = 0.25  # the relative half-width, in cube roots, at which skew has a weight of 0.5
SKEW_ALLOWANCE = 0.1  # the relative excess of a day's mean over its medians that is always allowed

# The next day's peak.
MIN_PEAK_HOURS = 20  # the minimum number of known hours for a day's peak to be learned
PEAK_PENALTY = 170.0
PRIOR_PEAK_ERRORS = 100.0
PAST_PEAK_CLIP = 15.0  # half-widths: the clip bound of a past peak
UNCERTAIN_PEAK_WIDTH = 0.08  # the relative lower half-width at which a rise is discounted by half
DROPPED_SHARE = 0.5  # below this share of its traffic, a series is capped at its past week's peak
DOWN_SHARE = 0.1  # below this share, a series is reported as down

# A series' first day.
TYPICAL_MISFIT = 0.01  # the squared relative error of a series that belongs to the regime
FIRST_DAY_SPREAD = 0.12  # the typical error, relative to the level
UNSEEN_PEAK_RATIO = 1.15  # times the recent peak: the 0.9 quantile of a never observed hour of day
OBSERVED_HOUR_WEIGHT = 0.6  # the weight of an observed hour, relative to the regime's shape
MIN_TRAINING_DAYS = 2  # days, until a shard's forecasts come from its SVRs
