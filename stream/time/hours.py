"""Time constants, and the epoch of the hour numbers that a shard uses."""

from datetime import UTC, datetime

SECONDS_PER_HOUR = 3600
HOURS_PER_DAY, HOURS_PER_WEEK = 24, 168
HISTORY_HOURS = 4 * HOURS_PER_WEEK  # hours retained per series
# Hour 0 is a Monday, early enough for every lag from the earliest accepted time.
EPOCH_DATE = datetime(1899, 1, 2, tzinfo=UTC)
EPOCH = int(EPOCH_DATE.timestamp())
SECONDS_PER_DAY = HOURS_PER_DAY * SECONDS_PER_HOUR
