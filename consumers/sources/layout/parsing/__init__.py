"""Column-level parsing of dates, times and numbers."""
