"""Faults of the feed itself: a value that repeats, and a change of unit."""
