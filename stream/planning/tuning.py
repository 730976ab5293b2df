"""The plan's tuned constants. Loads are logarithms, and growth is per year."""

OFFSET = 0.01  # fraction of the typical load that is added to keep the logarithm of 0 finite

# Level shifts
SHIFT_NOISE_MULTIPLE = 10.0  # in median weekly changes; smaller steps usually revert
MIN_SHIFT = 0.2
SHIFT_WEEKS = 5  # minimum duration of a step

# Regimes
MAX_REGIMES = 8
MAX_LEAVES = 200
FUZZIFIER = 1.5
SHAPE_CLIP = 0.7
WEIGHT_FLOOR = 0.5
REGIME_PRIOR = 3.0  # peer count at which a regime's deviation has weight 0.5
DEVIATION_CLIP = 8.0  # median deviations from the pool

# Growth from year to year
YEARLY_WEEKS = 30.0  # weeks after the first year until this estimate has weight 1
YEARLY_SHARE = 0.9
YEARLY_UNCERTAINTY = 0.7  # growth of this multiple of its volatility is shrunk by half
YEARLY_DECLINE = 3.0  # uncertainty multiplier for negative growth
YEARLY_SERIES_WEIGHT = 0.6  # minimum weight of a series' own estimate, relative to its regime's
DEVIATION_UNCERTAINTY = 4.0  # deviation / volatility at which it gains half of the remaining weight
RECENT_CAP = 1.3  # maximum multiple of the last quarter's year-over-year growth

# Growth in the first year
EARLY_DECLINE = 10.0
EARLY_AGREEMENT = 2.0  # exponent of the series' agreement on the slope's sign
UNOBSERVED_SEASON_AMPLITUDE = 0.2  # log change that an unobserved season could explain
DAMPING = 1.2  # time constant of the growth's decay, in history lengths

# Hindcasts of growth
HINDCAST_LAGS = (6, 13, 26)  # weeks from each origin to the end of the history
HINDCAST_MIN_WEEKS, HINDCAST_SERIES = 8, 500

# Season
SEASON_WEEKS = 38  # minimum history length for a seasonal estimate
SEASON_CLIP = 1.5
OUTLIER_WEEK_CLIP = 0.3
SEASON_MAX_RATIO, SEASON_MARGIN = 2.0, 0.1  # amplitude limit, relative to the smallest year's
SEASON_SMOOTHING = 0.25  # weight of the adjacent weeks
SEASON_PRIOR = 0.75  # prior repeatability
REPEAT_WEEKS = 30.0  # paired weeks at which the data and that prior have equal weight
SEASON_PEERS = 2.0  # peer count at which a season observed once has weight 0.5
SEASON_SHARE, SEASON_GAIN = 0.35, 0.75  # weight of the peer season: intercept and slope
SERIES_SEASON_LOW, SERIES_SEASON_HIGH = 0.6, 0.85  # repeatability range for the series' own season

# Level
WINDOWS = (1, 3, 6, 13, 26, 52, 104)  # weeks
WINDOW_GROWTH = 0.9  # the window of highest weight is the horizon to this power
WINDOW_SPREAD = 1.7
WINDOW_DECAY_SCALE = 1.0  # a window's weight halves when its weeks times the growth reach this
TYPICAL_PERSISTENCE = 1.7  # typical ratio of 8-week to weekly changes; higher favours short windows
NEWEST_CLIP = 4.0  # weekly changes
REVERSION_CLIP = 1.0

# Band: the parts of the error's scale
CHANGE_PRIOR = 4.0  # weight of the regime's changes, in weeks
RECENT_WEEKS, RECENT_SHARE = 10, 0.3
NOISE = 1.3  # weekly changes
DRIFT = 1.1  # eight-week changes, a quarter ahead
SHOCK_SCALE = 0.11  # scale of unpredictable shocks, a quarter ahead
GROWTH_ERROR = 0.3
LEVEL_ERROR = 0.6  # fraction of the difference between the recent and the half-year level
SHORT_HISTORY_WEEKS = 2.0  # with this many weeks of history, the band is twice as wide
UPPER_SCALE, LOWER_SCALE = 0.65, 0.7  # Student's scale on each side

# Exceedance probability
OTHER_WEEKS_WEIGHT = 0.23
SATURATION = 8.0
