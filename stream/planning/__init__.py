"""Projection of weekly busy-hour loads up to two years ahead, and capacity exceedance."""
