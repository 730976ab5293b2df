"""The tuned constants of the regime stage."""

# The CF-tree.
MAX_LEAVES = 400
INSERT_INTERVAL_HOURS = 5  # for each series; coprime with 24, so that all hours of day are covered
TREE_HALF_LIFE = 14.0  # days; shorter in a new shard, whose descriptors have not converged
MIN_SAMPLE_WEIGHT = 0.01  # of a descriptor; the weight reaches 1 when its series is a week old

# When to recluster, in days.
RECLUSTER_INTERVAL_DAYS = 7
WARMUP_DAYS = 7  # daily until this age, while descriptors converge
STEADY_STATE_DAYS = 56  # half as often from then on
MIN_REFRESHES = 6  # between reclusterings, in a shard that is not refreshed daily

# Drift, in residual scales.
DRIFT_ALLOWANCE = 0.15  # per hour: a smaller increase does not accumulate
DRIFT_THRESHOLD = 5.0
MIN_DRIFT_HOURS = 12  # the minimum sample size

# Weighted fuzzy c-means.
MEMBERSHIP_EXPONENT = 3  # 1 / (m - 1)
FUZZIFIER = 1 + 1 / MEMBERSHIP_EXPONENT
MIN_FEATURE_WEIGHT = 0.5
MIN_LEAVES_PER_REGIME = 8  # limits the number of regimes in a small tree
MIN_REGIME_SHARE = 0.1  # of an equal share: a regime with less weight is reinitialized
MIN_RELATIVE_MEMBERSHIP = 0.15  # of the highest membership: a lower one is set to 0

RBF_GAMMA_SCALE = 1.0  # gamma, times the squared spread of a regime's sub-clusters
