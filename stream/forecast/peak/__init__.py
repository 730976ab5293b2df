"""The distribution of the highest of the next 24 hours."""
