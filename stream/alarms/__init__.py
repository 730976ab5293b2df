"""Alarms: detection of drops, rises and silence in each series' hourly traffic."""
