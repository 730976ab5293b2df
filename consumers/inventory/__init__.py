"""Readers of the inventory: capacities, groups and events."""
